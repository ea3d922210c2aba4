"""EXIST's hard scores, as PyEvALL gives them. Columns are the sexist classes, then NO."""

import math
from functools import lru_cache

import numpy as np

from harness.scoring.hard import mean_f1
from harness.scoring.registry import Metric, Undefined
from harness.scoring.sheet import Array, Sheet
from harness.scoring.soft import normalised
from harness.scoring.weighted import Statistic, mean_over


def icm_hard(gold: Array, predicted: Array) -> tuple[Array, Array]:
    """Each item's ICM, and what a perfect prediction would score."""
    size = len(gold)
    information = -np.log2(np.maximum(gold.sum(0), 1) / size)
    parent = -math.log2(max(gold[:, :-1].any(1).sum(), 1) / size)

    def content(labels: Array) -> Array:
        # Sexist classes share the information of YES, which counts once. With YES alone, nothing is taken off.
        return labels @ information - np.maximum(labels[:, :-1].sum(1) - 1, 0) * parent

    best = content(gold)
    return 2 * content(predicted) + 2 * best - 3 * content(gold | predicted), best


def _kept(sheet: Sheet) -> Array:
    return np.asarray(sheet.official.any(1))


def _has_official(sheet: Sheet) -> bool:
    return bool(sheet.official.any())


@lru_cache(1)
def _scored(sheet: Sheet) -> tuple[Array, Array, Array]:
    kept = _kept(sheet)
    return *icm_hard(sheet.official[kept], sheet.submitted[kept]), kept


@Metric("ICM", _has_official)
def icm(sheet: Sheet) -> Statistic:
    return mean_over(_scored(sheet)[0], _kept(sheet))


@Metric("ICM Norm", _has_official, headline=True, tested_as="icm")
def icm_norm(sheet: Sheet) -> Statistic:
    return normalised(*_scored(sheet))


def _f1(sheet: Sheet, said: Array) -> Statistic:
    """F1 of YES for identification, else the macro average."""
    columns = slice(0, 1) if sheet.task.binary else slice(None)
    if not sheet.official[:, columns].any():
        raise Undefined("the official gold has no sexist item")
    return mean_f1(sheet.official[:, columns], said[:, columns], only_gold_classes=True)


@Metric("Official F1", _has_official)
def f1_official(sheet: Sheet) -> Statistic:
    """Predictions outside the gold count as false positives."""
    return _f1(sheet, sheet.submitted)


@Metric("F1 without ties", _has_official)
def f1_without_ties(sheet: Sheet) -> Statistic:
    return _f1(sheet, sheet.submitted & _kept(sheet)[:, None])
