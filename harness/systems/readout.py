"""A prompted model whose answer is corrected, on labels, by its rubric answers or its hidden states."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from harness.config.settings import RunSettings
from harness.config.strict import Strict
from harness.core.decisions import Decision, decide
from harness.core.items import Item, Key
from harness.core.predictions import Details, Prediction
from harness.core.systems import System, Transcript
from harness.core.tasks import classes_of
from harness.data.dataset import Dataset, content_hash
from harness.data.splits import FITTED_ON, families_of
from harness.engines.session import Session
from harness.scoring.calibration import fit_decision, logit, sigmoid, validation_targets
from harness.scoring.linear import Linear, fit_linear
from harness.scoring.sheet import Array, sheet_of
from harness.support.errors import InputError
from harness.systems.prompted.system import PromptedSystem
from harness.systems.saving import read_system, write_system
from harness.systems.wrapping import INNER, unfinished

_WEIGHTS, _HELD_OUT = "weights.npz", "held-out.npz"
_FEWEST_LABELS = 8
_SURE = 0.95  # what a label without probabilities counts as
OWN_ANSWER = "the model's own answer"


class _Saved(Strict):
    probe: bool
    decision: Decision


class Readout(System):
    uses_validation = fits_threshold = True

    def __init__(self, session: Session, inner: PromptedSystem, probe: bool, train: Sequence[Item]) -> None:
        self._session, self.inner, self._probe, self.task, self.train = session, inner, probe, inner.task, train
        self._linear: Linear | None = None
        self._held_out: dict[str, Array] = {}  # by content: each labelled item's log-odds, as fitted without it
        self.needs = inner.needs
        self._failure, self._findings = InputError("The readout is not fitted yet."), dict[str, object]()

    @classmethod
    def of(cls, session: Session, settings: RunSettings, dataset: Dataset) -> Self:
        task, splits = dataset.task(), FITTED_ON[: 1 + (settings.split != "validation")]
        labels = [item.gold(task.name).label for split in splits for item in dataset.of_split(split)]
        if len(labels) < _FEWEST_LABELS or len(set(labels) - {None}) < 2:
            raise InputError(
                f"--probe and --rubric need {_FEWEST_LABELS} labelled items or more in {' and '.join(splits)}, of two "
                f"classes or more. {dataset.config.where} gives {len(labels)}, of {len(set(labels) - {None})}."
            )
        inner = PromptedSystem.of(session, settings, dataset)
        inner.check(train := dataset.of_split("train"))
        return cls(session, inner, settings.probe, train)

    @classmethod
    def load(cls, session: Session, folder: Path, inner: System) -> Self:
        saved = read_system(folder, _Saved)
        if not isinstance(inner, PromptedSystem):
            raise InputError(f"{folder} is damaged: a readout needs a prompted model.")
        system = cls(session, inner, saved.probe, [])
        try:
            with np.load(file := folder / _WEIGHTS) as arrays:
                system._linear, system.decision = Linear(**arrays), saved.decision
            with np.load(file := folder / _HELD_OUT) as arrays:
                system._held_out = dict(zip(arrays["contents"].tolist(), arrays["log_odds"], strict=True))
        except (OSError, ValueError, TypeError, KeyError, BadZipFile) as error:
            raise InputError(f"{file} is damaged: {error}.") from None
        return system

    def save(self, folder: Path) -> None:
        if self._linear:
            self.inner.save(folder / INNER)
            np.savez(folder / _WEIGHTS, **asdict(self._linear))
            np.savez(folder / _HELD_OUT, contents=list(self._held_out), log_odds=list(self._held_out.values()))
            write_system(folder, "readout", _Saved(probe=self._probe, decision=self.decision))

    def _evidence(self, items: Sequence[Item], said: list[Prediction]) -> Iterator[tuple[int, list[Array]]]:
        """The blocks of each item that can be read out, in any order. One whose hidden states fail is put in error."""
        rows: dict[Key, int] = {items[row].key: row for row, p in enumerate(said) if _has_evidence(p)}

        def rubric(row: int) -> list[Array]:
            answers = said[row].details.get("rubric")
            return [_log_odds(np.array(list(answers.values()), float))] if answers else []

        if not self._probe:
            yield from ((row, rubric(row)) for row in rows.values())
            return
        for key, reply in self.inner.features([items[row] for row in rows.values()]):
            if reply.features:
                yield rows[key], [*rubric(rows[key]), np.frombuffer(reply.features, np.float16)]
            else:
                said[rows[key]] = Prediction.of(items[rows[key]], self.task, "error", details={"error": reply.text})

    def _own(self, said: Sequence[Prediction]) -> Array:
        sheet = sheet_of(self.task, said)
        return np.where(sheet.answered[:, None], _log_odds(sheet.submitted_probs), np.nan)

    def fit(self, validation: Sequence[Item]) -> list[Prediction]:
        """Learns from train and these alike, and gives each of these as predicted without its own label."""
        task, items = self.task, [*validation, *self.train]
        said = self.inner.predict(items)
        evidence = dict(self._evidence(items, said))
        rows = [row for row in sorted(evidence) if said[row].gold.soft or said[row].gold.label is not None]
        self._linear, self._held_out = None, {}
        if failed := [p for p in said if p.status == "error"]:
            cause = failed[0].details.get("error")
            self._failure = InputError(f"Fitting needs every labelled item, and {len(failed)} failed: {cause}")
        elif len({said[row].gold.label for row in rows} - {None}) < 2:
            self._failure = InputError("Fitting needs answers for labelled items of two classes or more.")
        else:
            own, place = self._own(said), {items[row].key: index for index, row in enumerate(rows)}
            families = families_of([items[row] for row in rows], self._session.gallery)
            self._linear, held_out = fit_linear(
                own[rows],
                [np.stack(block) for block in zip(*(evidence[row] for row in rows), strict=True)],
                validation_targets(task, [said[row] for row in rows]),
                [[place[item.key] for item in family] for family in families],
            )
            for row, log_odds in zip(rows, held_out, strict=True):
                said[row] = self._read_out(said[row], log_odds)
                self._held_out[self._session.gallery.content_of(items[row])] = log_odds
            self.decision = fit_decision(task, [said[row] for row in rows], smooth=True)
            self._findings = {"readout": {"labels": len(rows), "weights": self._weights(said[rows[0]])}}
            return self.decision.apply(task, said[: len(validation)])
        return unfinished(said[: len(validation)], self._failure)

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        said = self.inner.predict(items)
        if (linear := self._linear) is None:
            return unfinished(said, self._failure)
        own, parts = self._own(said), {}
        for row, blocks in self._evidence(items, said):
            evidence = np.concatenate(blocks)
            if len(evidence) != len(linear.centre):
                raise InputError(f"The probe was fitted on other hidden states than '{self.inner.model.name}' gives.")
            log_odds = linear.log_odds(own[row], evidence)
            if items[row].split in FITTED_ON:  # or a threshold set on these would promise too much
                log_odds = self._held_out.get(self._session.gallery.content_of(items[row]), log_odds)
            said[row] = self._read_out(said[row], log_odds)
            parts[row] = blocks[0] if "rubric" in said[row].details else None
        said = self.decision.apply(self.task, said)
        for row, answers in parts.items():
            if answers is not None:
                said[row].details["reasons"] = self._reasons(linear, said[row], own[row], answers)
        return said

    def _read_out(self, said: Prediction, log_odds: Array) -> Prediction:
        task, chances = self.task, sigmoid(np.clip(log_odds, -30, 30))
        found, classes = 1 - chances[-1] if task.has_negative else 1.0, chances[: len(task.positives)]
        classes = np.minimum(classes, found) if task.multi_label else found * classes / classes.sum()
        probs = dict(zip(task.labels, [*classes.tolist(), float(1 - found)], strict=False))
        details: Details = {**said.details, "zero_shot": {"label": said.label, "probs": said.probs}}
        details.pop("conditional_missing", None)
        return replace(said, status="ok", label=decide(task, probs), probs=probs, details=details)

    def _weights(self, sample: Prediction) -> dict[str, dict[str, float]]:
        """For each class, on the log-odds of each answer."""
        assert self._linear
        names = [OWN_ANSWER, *sample.details.get("rubric", ())]
        table = np.vstack([self._linear.own_weights, self._linear.weights[: len(names) - 1]]).T.tolist()
        return {name: dict(zip(names, row, strict=True)) for name, row in zip(self.task.positives, table, strict=False)}

    def _reasons(self, linear: Linear, said: Prediction, own: Array, answers: Array) -> dict[str, float]:
        column = max(
            map(self.task.labels.index, classes_of(said.label or self.task.labels[0])),
            key=lambda i: (said.probs or {})[self.task.labels[i]],
        )
        added = np.nan_to_num(answers - linear.centre[: len(answers)]) * linear.weights[: len(answers), column]
        first = np.nan_to_num(own - linear.own_centre)[column] * linear.own_weights[column]
        reasons = zip([OWN_ANSWER, *said.details["rubric"]], [float(first), *added.tolist()], strict=True)
        return dict(sorted(reasons, key=lambda reason: -reason[1]))

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        labelled = [*validation, *self.train]
        return {**self.inner.record(items, labelled), "labels_hash": content_hash(labelled, self.task.name)}

    def findings(self) -> Mapping[str, object]:
        return {**self.inner.findings(), **self._findings}

    def check(self, items: Sequence[Item]) -> None:
        self.inner.check(items)

    def prepare(self, items: Sequence[Item]) -> None:
        self.inner.prepare([*items, *self.train])

    def rehearse(self, items: Sequence[Item]) -> None:
        self.inner.rehearse([*items, *self.train])

    def transcript(self, item: Item) -> Transcript:
        return self.inner.transcript(item)


def _has_evidence(said: Prediction) -> bool:
    """An answer that could not be read is only one piece less."""
    if said.status == "unparsed" and "failed_step" not in said.details:
        return any(chance is not None for chance in said.details.get("rubric", {"": 0.0}).values())
    return said.status == "ok"


def _log_odds(chances: Array) -> Array:
    return logit(np.where(chances == 1, _SURE, np.where(chances == 0, 1 - _SURE, chances)))
