"""A weighted mean of several systems, with the weights fitted on validation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.config.strict import Strict
from harness.core.decisions import Decision, decide
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.systems import System, Transcript
from harness.core.tasks import Task
from harness.scoring.calibration import Calibration, ShareMap, validation_targets
from harness.scoring.sheet import Array
from harness.support.errors import InputError
from harness.systems.saving import write_system
from harness.systems.wrapping import unfinished

Answers = Sequence[Sequence[Prediction]]  # each member's uncalibrated predictions, on the same items


class Mixture(Strict):
    task: Task
    maps: list[ShareMap]
    weights: list[float]
    calibration: Calibration

    @staticmethod
    def fit(task: Task, held: Answers) -> tuple["Mixture", list[Prediction]]:
        """With its uncalibrated predictions for those validation items."""
        # Each member is first put on the scale of vote shares, or the most overconfident would rule the mean.
        maps = [ShareMap.fit(task, predictions, for_icm=False) for predictions in held]
        shares = _shares(task, maps, held)
        weights = _fit_weights(task, held, shares)
        mixed = _mix(task, held, shares, weights)
        return Mixture(task=task, maps=maps, weights=weights.tolist(), calibration=Calibration.fit(task, mixed)), mixed

    def apply(self, answers: Answers) -> list[Prediction]:
        mixed = _mix(self.task, answers, _shares(self.task, self.maps, answers), np.array(self.weights))
        return self.calibration.apply(self.task, mixed)


class Blend(System):
    uses_validation = fits_threshold = True

    def __init__(self, members: Sequence[System], mixture: Mixture | None = None) -> None:
        self._mixture, self._members, self.task = mixture, members, members[0].task
        self.needs = frozenset().union(*(member.needs for member in members))
        self.decision = mixture.calibration.decision if mixture else Decision()

    def check(self, items: Sequence[Item]) -> None:
        for member in self._members:
            member.check(items)

    def rehearse(self, items: Sequence[Item]) -> None:
        for member in self._members:
            member.rehearse(items)

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        members = [member.record(items, validation) for member in self._members]
        return {"model": {"name": "blend", "backend": "blend"}, "members": members}

    def findings(self) -> Mapping[str, object]:
        return {"weights": self._mixture and self._mixture.weights}

    def fit(self, validation: Sequence[Item]) -> list[Prediction]:
        held = [member.fit(validation) for member in self._members]
        if failed := next((each for each in held if any(p.status == "error" for p in each)), None):
            return failed
        self._mixture, mixed = Mixture.fit(self.task, held)
        self.decision = self._mixture.calibration.decision
        return mixed

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        answers = [[p.uncalibrated() for p in member.predict(items)] for member in self._members]
        if self._mixture is None:
            return unfinished(answers[0], InputError("A blend needs every validation item, and some failed."))
        # A member's error would pass with another try, so the mean of the others is not the blend's answer.
        rows = zip(self._mixture.apply(answers), *answers, strict=True)
        return [next((p for p in own if p.status == "error"), mixed) for mixed, *own in rows]

    def save(self, folder: Path) -> None:
        if self._mixture:
            for index, member in enumerate(self._members):
                member.save(member_folder(folder, index))
            write_system(folder, "blend", self._mixture)

    def transcript(self, item: Item) -> Transcript:
        return {"requests": [sent for member in self._members for sent in member.transcript(item).get("requests", ())]}


def member_folder(folder: Path, index: int) -> Path:
    return folder / f"member-{index}"


def _shares(task: Task, maps: Sequence[ShareMap], answers: Answers) -> Array:
    return np.stack([each.apply(task, predictions) for each, predictions in zip(maps, answers, strict=True)])


def _answered(runs: Answers) -> Array:
    return np.array([[prediction.status == "ok" for prediction in predictions] for predictions in runs])


def _mean(shares: Array, weights: Array, answered: Array) -> Array:
    """Over the runs that answered each item."""
    active = (weights[:, None] + 1e-9) * answered
    return (shares * active[..., None]).sum(0) / np.maximum(active.sum(0), 1e-300)[:, None]


def _fit_weights(task: Task, held: Answers, shares: Array) -> Array:
    from scipy.optimize import minimize

    answered, targets = _answered(held), validation_targets(task, held[0])
    rows = answered.any(0) & np.array([bool(p.gold.soft) or p.gold.label is not None for p in held[0]])
    fit = minimize(
        lambda weights: ((_mean(shares, weights, answered) - targets)[rows] ** 2).sum(),
        np.full(len(held), 1 / len(held)),
        bounds=[(0, 1)] * len(held),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    return fit.x / fit.x.sum()


def _mix(task: Task, runs: Answers, shares: Array, weights: Array) -> list[Prediction]:
    answered = _answered(runs)
    mixed = []
    for first, row, count in zip(runs[0], _mean(shares, weights, answered).tolist(), answered.sum(0), strict=True):
        probs = dict(zip(task.labels, row, strict=True))
        blended = replace(first, status="ok", label=decide(task, probs), probs=probs, raw=None, details={})
        mixed.append(blended if count else first)
    return mixed
