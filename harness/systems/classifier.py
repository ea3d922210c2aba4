"""Someone else's detector, whose scores become a task's probabilities."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from harness.config.models import ModelConfig
from harness.config.settings import RunSettings
from harness.config.strict import Strict
from harness.config.tasks import class_name
from harness.core.decisions import decide
from harness.core.items import Item
from harness.core.predictions import Details, Prediction
from harness.core.requests import Message, Reply, Request
from harness.core.systems import System, Transcript
from harness.core.tasks import NO, YES, Task
from harness.data.dataset import Dataset
from harness.data.labels import usual_values
from harness.data.rows import folded
from harness.engines.local.weights import Classifier
from harness.engines.session import Session
from harness.support.errors import InputError, listing, nearest
from harness.systems.prompted.concept import dataset_context
from harness.systems.prompted.reading.replies import failure
from harness.systems.saving import read_system, write_system


class _Saved(Strict):
    model: str
    task: Task
    inputs: tuple[str, ...]
    sources: dict[str, list[str]]  # for each class, the model's labels or else the hypothesis that stands for it
    asks: bool  # whether those are hypotheses
    independent: bool


class ClassifierSystem(System):
    def __init__(self, session: Session, state: _Saved) -> None:
        self._session, self._state, self.task, self.needs = session, state, state.task, frozenset(state.inputs)
        self._model = session.model(state.model)
        self._choices = [tuple(each) for each in state.sources.values()] if state.asks else [()]

    @classmethod
    def of(cls, session: Session, settings: RunSettings, dataset: Dataset) -> Self:
        model, task = session.model(settings.model), dataset.task()
        if (entry := model.config).on_a_server:
            what, inputs = Classifier("text", (), True), ("text", "image")[: 1 + (entry.vision and dataset.has_images)]
        else:
            model.backend.check()
            what = Classifier.of(entry.model, entry.revision)
            inputs = ("image",) if what.kind in ("image", "policy") else ("text",)
        asks = what.kind in ("entailment", "policy")
        sources = _claims(task, dataset.subject, entry) if asks else _labels(settings.model, task, what.labels, entry)
        state = _Saved(
            model=model.name, task=task, inputs=inputs, sources=sources, asks=asks, independent=what.independent
        )
        return cls(session, state)

    @classmethod
    def load(cls, session: Session, folder: Path) -> Self:
        return cls(session, read_system(folder, _Saved))

    def save(self, folder: Path) -> None:
        write_system(folder, "classifier", self._state, [self._model])

    def check(self, items: Sequence[Item]) -> None:
        if "text" not in self.needs and (bare := [item.id for item in items if item.image is None]):
            raise InputError(f"'{self._model.name}' needs images, and these items have none: {listing(bare)}.")
        if "image" in self.needs:
            self._session.gallery.require(items)

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        return {
            "model": {"name": self._model.name, **self._model.fingerprint},
            "inputs": self._state.inputs,
            "classes": self._state.sources,
            "images_hash": self._session.gallery.hash_of([*items, *validation] if "image" in self.needs else []),
        }

    def _message(self, item: Item) -> Message:
        picture = self._session.gallery.of(item) if "image" in self.needs else None
        return Message("user", (*[item.text] * ("text" in self.needs), *filter(None, [picture])))

    def rehearse(self, items: Sequence[Item]) -> None:
        self.predict(items)

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        self.check(items)
        requests = [Request((self._message(item),), 0, choices=each) for item in items for each in self._choices]
        replies = dict(self._session.ask(self._model, requests, self.task.name, lambda reply: bool(reply.scores)))
        step = len(self._choices)
        return [self._read(item, [replies[row * step + i] for i in range(step)]) for row, item in enumerate(items)]

    def _read(self, item: Item, replies: Sequence[Reply]) -> Prediction:
        if failed := next(filter(None, map(failure, replies)), None):
            return Prediction.of(item, self.task, failed.status, raw=failed.raw, details=failed.details)
        if any(reply.finish == "planned" for reply in replies):
            return Prediction.of(item, self.task, "unparsed")
        scores = {label: score for reply in replies for label, score in (reply.scores or {}).items()}
        if unknown := [label for labels in self._state.sources.values() for label in labels if label not in scores]:
            raise InputError(f"'{self._model.name}' gives no score for '{unknown[0]}'. {nearest(unknown[0], scores)}")
        pool = max if self._state.independent else sum
        probs = _probabilities(
            self.task,
            {name: min(1.0, pool(scores[label] for label in labels)) for name, labels in self._state.sources.items()},
            self._state.asks or self._state.independent,
        )
        details: Details = {"cut": True} if any(reply.finish == "length" for reply in replies) else {}
        return Prediction.of(item, self.task, "ok", decide(self.task, probs), probs, details=details)

    def transcript(self, item: Item) -> Transcript:
        claims = [Message("system", each).plain() for each in self._choices if each]
        return {"requests": [[self._message(item).plain(), *claims]]}


def _probabilities(task: Task, chances: Mapping[str, float], independent: bool) -> dict[str, float]:
    """Where YES is given beside the classes of a task that has a parent, they share it out."""
    own = {name: chances.get(name, 0.0) for name in task.positives}
    total = sum(own.values())
    found = 1.0 if not task.has_negative else chances.get(YES, max(own.values()) if independent else min(total, 1.0))
    if task.multi_label:
        classes = {name: chance * (found if YES in chances else 1) for name, chance in own.items()}
    else:
        classes = {name: found * (chance / total if total else 1 / len(own)) for name, chance in own.items()}
    return classes | ({NO: 1 - found} if task.has_negative else {})


def _claims(task: Task, subject: str, entry: ModelConfig) -> dict[str, list[str]]:
    def claim(name: str, of: Task) -> str:
        term, meaning = str(dataset_context(of, subject)["term"]) if of.binary else "", of.meanings.get(name, "")
        if term and not (meaning and term == "to be flagged"):
            return f"This {subject} is {term}."
        if of.binary and not meaning:
            raise InputError(
                f"A zero-shot classifier needs a meaning for YES in '{of.name}', or `sentences` in its entry."
            )
        return f"{meaning[0].upper()}{meaning[1:].rstrip('.')}." if meaning else f"This {subject} is about {name}."

    asked = dict.fromkeys(task.positives, task) | ({YES: task.root} if task.root.binary else {})
    return {name: [entry.sentences.get(name) or claim(name, of)] for name, of in asked.items()}


def _labels(name: str, task: Task, labels: Sequence[str], entry: ModelConfig) -> dict[str, list[str]]:
    """As its entry says; or else by their names, if those say it of every one."""
    sources = {class_name(key): own for key, own in entry.classes.items() if class_name(key) in task.positives and own}
    values = usual_values(task)
    meant = {label: values.get(folded(label).removeprefix("label ")) for label in labels}
    if not sources and all(meant.values()):
        sources = {key: own for key in task.positives if (own := [label for label in labels if meant[label] == key])}
    if lacking := [key for key in task.positives if key not in sources]:
        raise InputError(
            f"Say in the entry of '{name}' which of its labels ({listing(labels, 20) or 'such as hate'}) mean "
            f'{listing(lacking)}, as in: classes = {{ {lacking[0]} = ["..."] }}'
        )
    for label in (label for own in sources.values() for label in own if labels and label not in labels):
        raise InputError(f"'{name}' has no label '{label}'. It has: {listing(labels, 20)}.")
    return sources
