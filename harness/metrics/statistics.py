"""Every metric, as a statistic of item weights."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from harness.metrics.icm import SoftScorer, Undefined, cross_entropy, icm_hard
from harness.metrics.sheet import Array, Sheet
from harness.metrics.weighted import MeanOf, OfTotals, PairShare, Statistic

LEAST_COVERAGE = 0.9  # of the items, for a metric that skips those without probabilities to be ranked
_CALIBRATION_BINS = 10


def _mean(values: Array, rows: Array) -> Statistic:
    """`values` has one entry for each True in `rows`."""
    return OfTotals([_spread_over(values, rows), rows], np.divide)


def _spread_over(values: Array, rows: Array) -> Array:
    full = np.zeros(len(rows))
    full[rows] = values
    return full


def _f1(hits: Array, gold: Array, predicted: Array) -> Array:
    return 2 * hits / np.maximum(gold + predicted, 1)


def _macro_f1(gold: Array, predicted: Array, only_gold_classes: bool) -> Statistic:
    def combine(hits: Array, in_gold: Array, said: Array) -> Array:
        counted = in_gold > 0 if only_gold_classes else in_gold + said > 0
        return _f1(hits, in_gold, said).sum(0) / counted.sum(0)

    return OfTotals([gold & predicted, gold, predicted], combine)


def _two_sided_f1(sheet: Sheet, columns: slice, weighted: bool) -> Statistic:
    """MAMI's measure: per column, the mean F1 of its positive and its negative class."""
    gold, said = sheet.gold[:, columns], sheet.predicted[:, columns]
    scored, answered = sheet.has_gold[:, None], (sheet.has_gold & sheet.answered)[:, None]
    positive, negative = (gold & scored, said & answered), (~gold & scored, ~said & answered)
    if weighted and not positive[0].any():
        raise Undefined("no gold item has a type of misogyny")
    if not weighted and not all((side[0] | side[1]).any() for side in (positive, negative)):
        raise Undefined("gold and predictions are all of one class")

    def combine(*sums: Array) -> Array:
        both = (_f1(*sums[:3]) + _f1(*sums[3:])) / 2
        return (both * sums[1]).sum(0) / sums[1].sum(0) if weighted else both

    return OfTotals(
        [block for truth, guess in (positive, negative) for block in (truth & guess, truth, guess)], combine
    )


def ranking_scores(sheet: Sheet, column: int) -> Array:
    """What the AUC ranks. A label without probabilities ranks just on its side of 0.5; no answer ranks as the worst."""
    scores = sheet.probs[:, column]
    scores = np.where(np.isnan(scores), np.where(sheet.predicted[:, column], 0.5 + 1e-9, 0.5 - 1e-9), scores)
    return np.where(sheet.answered, scores, np.where(sheet.gold[:, column], -1.0, 2.0))


def _auc(sheet: Sheet) -> Statistic:
    if np.isnan(sheet.probs).all():
        raise Undefined("the predictions have no probabilities")
    columns = [0] if sheet.task.name == "identification" else range(len(sheet.task.labels))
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


def _calibration_error(sheet: Sheet) -> Statistic:
    """The expected gap between probability and outcome in ten equal bins, averaged over classes."""
    rows = sheet.has_gold & sheet.has_probs & sheet.calibrated_on
    if not rows.any():
        raise Undefined("the predictions have no probabilities")
    width = 1 if sheet.task.name == "identification" else len(sheet.task.labels)
    probs = np.nan_to_num(sheet.probs[:, :width])
    bins = np.minimum((probs * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    gaps = ((probs - sheet.gold[:, :width]) * rows[:, None])[..., None] * np.eye(_CALIBRATION_BINS)[bins]
    return OfTotals([gaps.reshape(len(rows), -1), rows], lambda sums, n: np.abs(sums).sum(0) / (n * width))


def _norm(scores: Array, best: Array, rows: Array) -> Statistic:
    if not best.any():
        raise Undefined("the gold has only one class")
    columns = [_spread_over(scores, rows), _spread_over(best, rows)]
    return OfTotals(columns, lambda total, ceiling: np.maximum(0, (total + ceiling) / (2 * ceiling)))


def _official_f1(sheet: Sheet, rows: Array) -> Statistic:
    """F1 of YES for identification, else the macro average. Predictions outside the gold count as false positives."""
    columns = slice(0, 1) if sheet.task.name == "identification" else slice(None)
    gold = sheet.official[:, columns]
    if not gold.any():
        raise Undefined("the official gold has no sexist item")
    return _macro_f1(gold, (sheet.submitted & rows[:, None])[:, columns], only_gold_classes=True)


def definitions(sheet: Sheet) -> Iterator[tuple[str, Callable[[], Statistic]]]:
    """The metrics that apply to these items. Building one raises Undefined where it has no value."""
    task, scored = sheet.task, sheet.has_gold
    if scored.any():
        yield "accuracy", lambda: _mean(sheet.right[scored], scored)
        yield "macro_f1", lambda: _macro_f1(sheet.gold, sheet.predicted & scored[:, None], only_gold_classes=False)
        yield "auc", lambda: _auc(sheet)
        yield "calibration_error", lambda: _calibration_error(sheet)
        if task.benchmark == "mami":
            yield "mami_a", lambda: _two_sided_f1(sheet, slice(-1, None), weighted=False)
            if task.multi_label:
                yield "mami_b", lambda: _two_sided_f1(sheet, slice(0, -1), weighted=True)
    if (kept := np.asarray(sheet.official.any(1))).any():
        hard = cache(lambda: icm_hard(sheet.official[kept], sheet.submitted[kept]))
        yield "icm", lambda: _mean(hard()[0], kept)
        yield "icm_norm", lambda: _norm(*hard(), kept)
        yield "f1_official", lambda: _official_f1(sheet, np.ones_like(kept))
        yield "f1_without_ties", lambda: _official_f1(sheet, kept)
    if (voted := ~np.isnan(sheet.soft).all(1)).any():

        @cache
        def soft() -> tuple[Array, Array]:
            scorer = SoftScorer(np.nan_to_num(sheet.soft[voted]), task.labels)
            return scorer.score(np.nan_to_num(sheet.submitted_probs[voted])), scorer.best

        yield "icm_soft", lambda: _mean(soft()[0], voted)
        yield "icm_soft_norm", lambda: _norm(*soft(), voted)
        if not task.multi_label:
            yield "cross_entropy", lambda: _mean(cross_entropy(sheet.soft[voted], sheet.submitted_probs[voted]), voted)


def statistics(sheet: Sheet, only: frozenset[str] | None = None) -> tuple[dict[str, Statistic], dict[str, str]]:
    """The metrics that have a value, and the reason for each that applies but has none."""
    defined, undefined = {}, {}
    for name, build in definitions(sheet):
        if only is None or name in only:
            try:
                defined[name] = build()
            except Undefined as reason:
                undefined[name] = str(reason)
    return defined, undefined


def value_of(statistic: Statistic, size: int) -> float:
    return float(statistic(np.ones((size, 1)))[0])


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
