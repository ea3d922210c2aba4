"""Metrics of finding YES, which is any class but NO."""

import numpy as np

from harness.core.tasks import Task
from harness.scoring.hard import has_golds, ranking_scores
from harness.scoring.registry import Metric, Undefined
from harness.scoring.sheet import Array, Sheet
from harness.scoring.weighted import MeanPrecision, OfTotals, Statistic
from harness.support.errors import InputError

DETECTION = frozenset({"precision", "recall", "average_precision"})


def _applies(sheet: Sheet) -> bool:
    return sheet.task.has_negative and has_golds(sheet)


def _sides(sheet: Sheet) -> tuple[Array, Array, Array]:
    """The items that are YES, those that are NO, and those of either that were flagged."""
    known = sheet.has_gold
    return known & ~sheet.gold[:, -1], known & sheet.gold[:, -1], known & sheet.answered & ~sheet.predicted[:, -1]


@Metric("Precision", _applies)
def precision(sheet: Sheet) -> Statistic:
    positive, _, flagged = _sides(sheet)
    if not flagged.any():
        raise Undefined("no item was labelled YES")
    return OfTotals([positive & flagged, flagged], np.divide)


@Metric("Recall", _applies)
def recall(sheet: Sheet) -> Statistic:
    positive, _, flagged = _sides(sheet)
    if not positive.any():
        raise Undefined("no gold label is YES")
    return OfTotals([positive & flagged, positive], np.divide)


@Metric("Average precision", _applies)
def average_precision(sheet: Sheet) -> Statistic:
    positive, negative, _ = _sides(sheet)
    if np.isnan(sheet.probs).all():
        raise Undefined("the predictions have no probabilities")
    if not (positive.any() and negative.any()):
        raise Undefined("the gold has only one class")
    scores = ranking_scores(sheet, 0) if sheet.task.binary else -ranking_scores(sheet, -1)
    return MeanPrecision(scores, np.flatnonzero(positive), np.flatnonzero(negative))


def check_prevalence(prevalence: float | None, task: Task) -> None:
    if prevalence is not None and not 0 < prevalence < 1:
        raise InputError("--prevalence is the share of YES, between 0 and 1.")
    if prevalence and not task.has_negative:
        raise InputError(f"--prevalence is the share of YES, and task '{task.name}' has no class NO.")


def precision_at(sheet: Sheet, prevalence: float) -> Statistic | None:
    """The precision if that share of the items were YES, and each class were found as often as here."""
    positive, negative, flagged = _sides(sheet)
    if not (_applies(sheet) and positive.any() and negative.any() and flagged.any()):
        return None

    def combine(hits: Array, positives: Array, alarms: Array, negatives: Array) -> Array:
        found = prevalence * hits / positives
        return found / (found + (1 - prevalence) * alarms / negatives)

    return OfTotals([positive & flagged, positive, negative & flagged, negative], combine)
