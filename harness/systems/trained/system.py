"""Classifying items with a trained model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self

from harness.config.models import ModelConfig
from harness.config.settings import RunSettings
from harness.config.strict import Strict
from harness.core.decisions import Decision
from harness.core.items import Item, Key
from harness.core.predictions import Prediction
from harness.core.systems import System, Transcript
from harness.core.tasks import NO, YES, Task
from harness.data.dataset import Dataset, content_hash
from harness.engines.local.weights import resolve_dtype
from harness.engines.session import Session
from harness.scoring.calibration import fit_decision
from harness.support.errors import InputError, listing
from harness.support.progress import say
from harness.systems.prompted.reading.replies import Reading
from harness.systems.prompted.rewriting import Rewriting, plan_rewriting
from harness.systems.saving import read_system, write_system
from harness.systems.trained.checkpoints import Checkpoint, backbone_of, keep_copy, open_checkpoint, parts_of
from harness.systems.trained.classifiers import Embedded, macro_f1_of, sentence_scorer
from harness.systems.trained.description import Description
from harness.systems.trained.embeddings import Embedder
from harness.systems.trained.memes import Meme, MemeSource

_ORDERS = 20
_CHECKPOINT = "checkpoint"


class _Saved(Strict):
    settings: RunSettings
    task: Task
    subject: str
    entry: ModelConfig
    rewriting: Rewriting
    decision: Decision = Decision()


class TrainedSystem(System):
    uses_validation = True

    def __init__(self, session: Session, state: _Saved, checkpoint: Checkpoint) -> None:
        self._session, self._state, self.checkpoint = session, state, checkpoint
        self.task, self.decision, settings = state.task, state.decision, state.settings
        self.spec = spec = checkpoint.spec
        self.embedder = Embedder(checkpoint.backbone, spec.with_tokens, state.entry.device, session.cache)
        self.fits_threshold = spec.architecture != "prompt-clip"
        self.learnt_from = spec.training.get("cut", {})
        self._scorer = checkpoint.scorer or sentence_scorer(
            self.embedder, list(spec.training["sentences"].values()), self.task.multi_label
        )
        self.batch_size = settings.batch_size or spec.batch_size
        self.order_seed = spec.order_seed if settings.order_seed is None else settings.order_seed
        with_images = spec.architecture != "text" and checkpoint.backbone.sees_images
        self._source = MemeSource(session, state.rewriting, self.task, state.subject, with_images, spec.clean_text)
        sees = with_images or self._source.rewriter.needs_images
        self.needs = frozenset(["text"] * self.fits_threshold + ["image"] * sees)
        self._failed: dict[Key, Reading] = {}
        self._texts: dict[Key, str] = {}
        self._findings: dict[str, object] = {}
        self._unfitted: Reading | None = None

    @classmethod
    def of(cls, session: Session, settings: RunSettings, dataset: Dataset) -> Self:
        entry, task = session.config.model(settings.model), dataset.task()
        checkpoint = _checkpoint(session, settings, entry, task)
        plan = plan_rewriting(settings, dataset, checkpoint.spec.captioned, checkpoint.spec.caption)
        state = _Saved(settings=settings, task=task, subject=dataset.subject, entry=entry, rewriting=plan)
        return cls(session, state, checkpoint)

    @classmethod
    def load(cls, session: Session, folder: Path) -> Self:
        state = read_system(folder, _Saved)
        own = session.config.models.get(state.settings.model)
        state = state.model_copy(
            update={"entry": state.entry.model_copy(update={"device": own.device if own else "auto"})}
        )
        kept = state.settings.model_copy(update={"checkpoint": state.settings.checkpoint and str(folder / _CHECKPOINT)})
        return cls(session, state, _checkpoint(session, kept, state.entry, state.task))

    def save(self, folder: Path) -> None:
        state, backbone, rewriter = self._state, self.checkpoint.backbone, self._source.rewriter
        settings = {"order_seed": self.order_seed, "backbone": "+".join(part.name for part in backbone.parts)}
        fitted = {
            "settings": state.settings.model_copy(update=settings),
            "entry": state.entry.model_copy(update={"dtype": backbone.dtype}),
            "rewriting": rewriter.saved,
            "decision": self.decision,
        }
        write_system(folder, "trained", state.model_copy(update=fitted), rewriter.models)
        if state.settings.checkpoint:
            keep_copy(self.checkpoint, folder / _CHECKPOINT)

    def check(self, items: Sequence[Item]) -> None:
        foreign = any(item.lang and item.lang[:2] != "en" for item in items)
        if self.spec.translated and foreign and not self._state.settings.translate_model:
            raise InputError(
                f"{self.checkpoint.folder} was trained on text translated to English. Give --translate-model."
            )
        if self.order_seed is None and self.spec.graph_layers and _sorted_by_class(items, self.task):
            say("The file is sorted by class, which batch mates would give away. Using --order-seed 0.")
            self.order_seed = 0
        self._source.check(items)

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        backbone = self.checkpoint.backbone
        return {
            "model": {
                "name": self._state.settings.model,
                "backend": "trained",
                "checkpoint": self.checkpoint.fingerprint,
                "revision": "+".join(part.revision for part in backbone.parts),
                "dtype": backbone.dtype,
                **self.spec.model_dump(include={"architecture", "fusion", "graph_layers", "captioned"}),
                "sentences": self.spec.training.get("sentences"),
            },
            "batch_size": self.batch_size,
            "order": "file" if self.order_seed is None else f"shuffled with seed {self.order_seed}",
            "validation_hash": content_hash(validation if self.fits_threshold else [], self.task.name),
            **self._source.record([*items, *validation]),
        }

    def findings(self) -> Mapping[str, object]:
        return self._findings | {"encoded": self.embedder.encoded}

    def prepare(self, items: Sequence[Item]) -> None:
        self._source.read(items)

    def score(self, memes: Embedded, batch_size: int, order_seed: int | None) -> float:
        return macro_f1_of(
            self.task, self.decision.apply(self.task, memes.predict(self._scorer, batch_size, order_seed))
        )

    def scores_over_orders(self, memes: Embedded) -> list[float]:
        return [self.score(memes, self.batch_size, seed) for seed in range(_ORDERS)]

    def embedded(self, items: Sequence[Item]) -> Embedded:
        outcomes = dict(zip((item.key for item in items), self._source.read(items), strict=True))
        self._failed = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, Reading)}
        memes = [outcome for outcome in outcomes.values() if isinstance(outcome, Meme)]
        self._texts = {meme.item.key: meme.text for meme in memes}
        self._session.unload()
        before, rows = self.embedder.seconds, self.embedder(memes)
        self._session.used.seconds += self.embedder.seconds - before
        return Embedded(self.task, [meme.item for meme in memes], rows)

    def fit(self, validation: Sequence[Item]) -> list[Prediction]:
        """The threshold never comes from the split that is reported."""
        held = self.embedded(validation)
        predictions = held.predict(self._scorer, self.batch_size, self.order_seed)
        if self.fits_threshold and predictions:
            self.decision, source = fit_decision(self.task, predictions), "validation"
        elif self.spec.cuts and self._state.settings.split not in ("validation", "all"):
            self.decision, source = Decision(self.spec.threshold, self.spec.cuts), "checkpoint"
        else:
            source = "default"
        self._findings, self._unfitted = {"threshold_from": source}, self._error
        return self._in_order(validation, held, predictions)

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        tested = self.embedded(items)
        if self.spec.graph_layers and any(item.gold(self.task.name).label for item in tested.items):
            self._findings["macro_f1_by_order"] = self.scores_over_orders(tested)
        return self._in_order(items, tested, tested.predict(self._scorer, self.batch_size, self.order_seed))

    @property
    def _error(self) -> Reading | None:
        return next((reading for reading in self._failed.values() if reading.status == "error"), None)

    def _in_order(self, items: Sequence[Item], memes: Embedded, predictions: Sequence[Prediction]) -> list[Prediction]:
        done = dict(zip((item.key for item in memes.items), self.decision.apply(self.task, predictions), strict=True))
        # An item that failed is missing from its batch and from the threshold, so no score is final without it.
        blocked = self._unfitted or self._error
        return [
            Prediction.of(item, self.task, failed.status, raw=failed.raw, details=failed.details)
            if (failed := blocked or self._failed.get(item.key))
            else done[item.key]
            for item in items
        ]

    def transcript(self, item: Item) -> Transcript:
        return {"requests": [[{"role": "input", "content": [self._texts.get(item.key, item.text)]}]]}


def _checkpoint(session: Session, settings: RunSettings, entry: ModelConfig, task: Task) -> Checkpoint:
    if entry.architecture == "prompt-clip":
        checkpoint = _zero_shot(session, settings, entry, task)
    elif settings.checkpoint:
        checkpoint = open_checkpoint(settings.checkpoint, settings.backbone, entry, session, task)
    else:
        raise InputError(
            f"'{settings.model}' needs --checkpoint DIR. Make one with: harness train {settings.model} "
            f"--dataset {settings.dataset}"
        )
    spec, folder = checkpoint.spec, checkpoint.folder
    if spec.architecture != entry.architecture:
        raise InputError(f"{folder} holds a {spec.architecture} model, which '{settings.model}' is not.")
    if (spec.labels, spec.multi_label) != (task.labels, task.multi_label):
        raise InputError(f"{folder} predicts {spec.task} ({listing(spec.labels)}), not this {task.name} task.")
    if not spec.captioned and (settings.caption or settings.captions):
        raise InputError(f"{folder} was not trained with captions, so it takes none.")
    return checkpoint


def _zero_shot(session: Session, settings: RunSettings, entry: ModelConfig, task: Task) -> Checkpoint:
    if settings.checkpoint:
        raise InputError(f"'{settings.model}' is zero-shot, and takes no --checkpoint.")
    words = task.words or ({YES: task.topic, NO: f"non-{task.topic}"} if task.topic else {})
    meanings = {NO: "none of these", **task.root.meanings, **task.meanings}
    sentences = {
        label: entry.sentences.get(label)
        or (f"a {words[label].lower()} meme" if words and task.binary else f"a meme: {meanings.get(label, label)}")
        for label in task.labels
    }
    if task.binary and not (words or entry.sentences or YES in task.meanings):
        raise InputError(f"'{settings.model}' needs `sentences` in its entry, or a meaning for YES in {task.name}.")
    values = {"labels": task.labels, "multi_label": task.multi_label, "training": {"sentences": sentences}}
    dtype = resolve_dtype(entry.dtype, entry.device)
    spec = Description.checked({"architecture": "prompt-clip", "dtype": dtype, **values}, "harness.toml")
    backbone = backbone_of(spec, parts_of(settings.backbone or entry.model, session.cache), entry)
    if [part.config.model_type for part in backbone.parts] not in (["clip"], ["siglip"]):
        raise InputError(f"'{settings.model}' needs a CLIP or SigLIP backbone.")
    return Checkpoint(Path(settings.model), spec, backbone, None, "")


def _sorted_by_class(items: Sequence[Item], task: Task) -> bool:
    """Whether the label changes from row to row less than half as often as it would by chance."""
    labels = [label for item in items if (label := item.gold(task.root.name).label) is not None]
    expected = len(labels) - sum(count**2 for count in Counter(labels).values()) / max(len(labels), 1)
    return expected >= 8 and sum(a != b for a, b in pairwise(labels)) < expected / 2
