"""Thresholds at which a precision or recall holds on new items, with a stated confidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.decisions import p_yes
from harness.core.predictions import Prediction
from harness.core.tasks import YES, Task
from harness.scoring.sheet import Array, group_numbers
from harness.support.errors import InputError

CONFIDENCE = 0.9
_STARTS = 3


@dataclass(frozen=True)
class Target:
    precision: float | None = None
    recall: float | None = None
    prevalence: float | None = None  # at which the precision is to hold, if not validation's


@dataclass(frozen=True)
class OperatingPoint:
    target: Target
    threshold: float
    review_threshold: float | None  # items from here up to the threshold are for a person to judge
    validation_items: int
    confidence: float = CONFIDENCE


class Sweep:
    """The hits and flagged items at every threshold, highest first. A score below zero is never flagged."""

    def __init__(self, scores: Array, positive: Array, worth: float = 1.0) -> None:
        """`worth` is what an item counts for, which is less than one where items come in groups."""
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero((np.diff(scores[order], append=-np.inf) < 0) & (scores[order] >= 0))
        self._thresholds, self._size, self._share = scores[order][ends], len(scores), float(positive.mean())
        self._hits, self._flagged = worth * positive[order].cumsum()[ends], worth * (ends + 1)
        self._positives = worth * float(positive.sum())

    @staticmethod
    def of(task: Task, validation: Sequence[Prediction]) -> "Sweep":
        known = [p for p in validation if p.gold.found]
        scores = [p_yes(p.probs) if p.probs else 1.0 if task.found(p.label) == YES else -1.0 for p in known]
        worth = len(set(group_numbers(known).tolist())) / len(known)
        return Sweep(np.array(scores), np.array([p.gold.found == YES for p in known]), worth)

    def _p_values(self, out_of: Array | float, share: float) -> Array:
        """The chance of so many hits, if their true share were only this."""
        from scipy.special import betainc

        return np.where(self._hits > 0, betainc(self._hits, out_of - self._hits + 1, share), 1)

    def for_recall(self, recall: float) -> float | None:
        passed = self._thresholds[self._p_values(self._positives, recall) <= 1 - CONFIDENCE]
        return float(passed[0]) if len(passed) else None

    def for_precision(self, precision: float, prevalence: float | None = None) -> float | None:
        """The lowest threshold that a fallback test passes.

        Taking any that passes alone would break the confidence. So the risk is split over a few starts, each of which
        goes down until a threshold fails; one that reaches the next start hands its part on.
        """
        if prevalence:
            odds = _odds(precision) * _odds(self._share) / _odds(prevalence)
            precision = odds / (1 + odds)
        part = (1 - CONFIDENCE) / _STARTS
        fewest, most = np.log(part) / np.log(precision), self._positives / precision
        starts = np.geomspace(fewest, max(fewest, most), 2 * _STARTS + 1)[1::2]
        added = part * np.bincount(np.searchsorted(self._flagged, starts), minlength=len(self._flagged))
        risk, lowest = 0.0, None
        for threshold, p_value, more in zip(
            self._thresholds, self._p_values(self._flagged, precision), added, strict=False
        ):
            risk += more
            risk, lowest = (risk, float(threshold)) if risk and p_value <= risk else (0.0, lowest)
        return lowest

    def point(self, target: Target, limited_by: str = "this system") -> OperatingPoint:
        ways: dict[str, Callable[[float], float | None]] = {
            "precision": lambda level: self.for_precision(level, target.prevalence),
            "recall": self.for_recall,
        }
        found = []
        for name, way in ways.items():
            if (level := getattr(target, name)) and (threshold := way(level)) is None:
                lower = (step / 100 for step in range(int(100 * level), 0, -1))
                best = next((each for each in lower if way(each) is not None), 0)
                raise InputError(
                    f"A {name} of {level:g} cannot be promised with {CONFIDENCE:.0%} confidence for {limited_by} on "
                    f"{self._size:,} validation items. The best reachable is {best:.2f}."
                )
            found += [float(threshold or 0)] if level else []
        return OperatingPoint(target, found[0], found[-1] if found[-1] < found[0] else None, self._size)


def _odds(share: float) -> float:
    return share / (1 - share)
