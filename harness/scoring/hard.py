"""Metrics against each item's gold label."""

import numpy as np

from harness.scoring.registry import Metric, Undefined
from harness.scoring.sheet import Array, Sheet
from harness.scoring.weighted import MeanOf, OfTotals, PairShare, Statistic, mean_over

LEAST_COVERAGE = 0.9  # of the items, for a metric that skips those without probabilities to be ranked
_CALIBRATION_BINS = 10


def has_golds(sheet: Sheet) -> bool:
    return bool(sheet.has_gold.any())


def f1_of(hits: Array, gold: Array, predicted: Array) -> Array:
    return 2 * hits / np.maximum(gold + predicted, 1)


def mean_f1(gold: Array, predicted: Array, only_gold_classes: bool) -> Statistic:
    def combine(hits: Array, in_gold: Array, said: Array) -> Array:
        counted = in_gold > 0 if only_gold_classes else in_gold + said > 0
        return f1_of(hits, in_gold, said).sum(0) / counted.sum(0)

    return OfTotals([gold & predicted, gold, predicted], combine)


@Metric("Accuracy", has_golds, headline=True)
def accuracy(sheet: Sheet) -> Statistic:
    return mean_over(sheet.right[sheet.has_gold], sheet.has_gold)


@Metric("Macro-F1", has_golds, headline=True)
def macro_f1(sheet: Sheet) -> Statistic:
    said = sheet.predicted & sheet.has_gold[:, None]
    if not (sheet.gold | said).any():
        raise Undefined("neither gold nor predictions have any class")
    return mean_f1(sheet.gold, said, only_gold_classes=False)


def ranking_scores(sheet: Sheet, column: int) -> Array:
    """What the AUC ranks. A label without probabilities ranks just on its side of 0.5; no answer ranks as the worst."""
    scores = sheet.probs[:, column]
    scores = np.where(np.isnan(scores), np.where(sheet.predicted[:, column], 0.5 + 1e-9, 0.5 - 1e-9), scores)
    return np.where(sheet.answered, scores, np.where(sheet.gold[:, column], -1.0, 2.0))


@Metric("AUC", has_golds, headline=True)
def auc(sheet: Sheet) -> Statistic:
    if np.isnan(sheet.probs).all():
        raise Undefined("the predictions have no probabilities")
    columns = [0] if sheet.task.binary else range(len(sheet.task.labels))
    per_class = []
    for column in columns:
        scores = ranking_scores(sheet, column)
        positives = np.flatnonzero(sheet.has_gold & sheet.gold[:, column])
        negatives = np.flatnonzero(sheet.has_gold & ~sheet.gold[:, column])
        if len(positives) and len(negatives):
            per_class.append(PairShare(scores, positives, negatives))
    if not per_class:
        raise Undefined("the gold has only one class")
    return MeanOf(per_class)


@Metric("Calibration error", has_golds, lower_is_better=True)
def calibration_error(sheet: Sheet) -> Statistic:
    """The expected gap between probability and outcome in ten equal bins, averaged over classes."""
    rows = sheet.has_gold & sheet.has_probs & sheet.calibrated_on
    if not rows.any():
        raise Undefined("the predictions have no probabilities")
    width = 1 if sheet.task.binary else len(sheet.task.labels)
    probs = np.nan_to_num(sheet.probs[:, :width])
    bins = np.minimum((probs * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    gaps = ((probs - sheet.gold[:, :width]) * rows[:, None])[..., None] * np.eye(_CALIBRATION_BINS)[bins]
    return OfTotals([gaps.reshape(len(rows), -1), rows], lambda sums, n: np.abs(sums).sum(0) / (n * width))


def per_class(sheet: Sheet) -> dict[str, dict[str, float | None]]:
    said = sheet.predicted & sheet.has_gold[:, None]
    counts = zip((sheet.gold & said).sum(0).tolist(), sheet.gold.sum(0).tolist(), said.sum(0).tolist(), strict=True)
    return {
        label: {
            "precision": hits / predicted if predicted else None,
            "recall": hits / gold if gold else None,
            "f1": 2 * hits / (gold + predicted) if gold + predicted else None,
            "support": gold,
        }
        for label, (hits, gold, predicted) in zip(sheet.task.labels, counts, strict=True)
    }
