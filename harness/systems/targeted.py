"""Any system, with its threshold set on validation for a precision, a recall, or both."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from harness.config.strict import Strict
from harness.core.decisions import p_yes
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.systems import System
from harness.core.tasks import NO, YES, Task
from harness.scoring.targets import OperatingPoint, Sweep, Target
from harness.support.errors import InputError
from harness.systems.wrapping import Wrapping, unfinished


class SavedPoint(Strict):
    point: OperatingPoint


def check_target(target: Target, task: Task, validation: Sequence[Item]) -> None:
    """Before anything is spent: whether even a system that made no mistake could be shown to reach it."""
    if not task.has_negative:
        raise InputError(f"--precision and --recall are about finding YES, and task '{task.name}' has no class NO.")
    found = [item.gold(task.name).found for item in validation]
    if not {YES, NO} <= set(found):
        raise InputError("--precision and --recall need validation items of both YES and NO.")
    faultless = (
        Prediction.of(item, task, "ok", None, {NO: float(f == NO)}) for item, f in zip(validation, found, strict=True)
    )
    Sweep.of(task, list(faultless)).point(target, "any system")


class Targeted(Wrapping):
    def __init__(self, inner: System, target: Target, point: OperatingPoint | None = None) -> None:
        super().__init__(inner)
        self._target = target
        self._adopt(point)

    def _adopt(self, point: OperatingPoint | None) -> None:
        self._point = point
        self.decision = replace(self.inner.decision, threshold=point.threshold) if point else self.inner.decision

    def fit(self, validation: Sequence[Item]) -> list[Prediction]:
        said = self.inner.fit(validation)
        finished = self.inner.finished(said)
        if all(p.status != "error" for p in finished):
            self._adopt(Sweep.of(self.task, finished).point(self._target))
        return said

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        said = self.inner.predict(items)
        if (point := self._point) is None:
            return unfinished(said, InputError("An operating point needs every validation item, and some failed."))
        said = self.decision.apply(self.task, said)
        if not (self._target.precision and self._target.recall):
            return said

        def for_review(p: Prediction) -> bool:
            least = point.review_threshold
            return least is not None and p.label == self.task.negative and bool(p.probs and p_yes(p.probs) >= least)

        return [replace(p, details={**p.details, "review": for_review(p)}) for p in said]

    def save(self, folder: Path) -> None:
        if self._point:
            self.save_around(folder, "targeted", SavedPoint(point=self._point))

    def findings(self) -> Mapping[str, object]:
        point = asdict(self._point) if self._point else {}
        return {**self.inner.findings(), "operating_point": point.pop("target") | point if point else None}
