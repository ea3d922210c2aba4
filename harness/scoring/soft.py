"""Metrics against the shares of annotators' votes, as PyEvALL gives them. Class statistics come from the gold."""

import math
from functools import lru_cache

import numpy as np

from harness.core.tasks import YES, Task
from harness.scoring.registry import Metric, Undefined
from harness.scoring.sheet import Array, Sheet
from harness.scoring.weighted import OfTotals, Statistic, mean_over, spread_over

_CROSS_ENTROPY_FLOOR = 0.001


class SoftScorer:
    """ICM-Soft against one gold, for any number of predictions."""

    def __init__(self, gold: Array, task: Task) -> None:
        self._gold, self._names = gold, (*task.labels, YES)
        self._share_a_parent = task.has_negative and len(task.positives) > 1
        nodes = np.column_stack([gold, gold[:, :-1].max(1, initial=0)])
        self._mean = nodes.mean(0)
        # A mean absolute deviation, as the official scorer has it, and not a standard deviation.
        self._spread = np.where(np.ptp(nodes, axis=0) > 0, np.abs(nodes - self._mean).mean(0), 0)
        self._gold_parts = self._parts(gold)
        self.best = self._content(gold, *self._gold_parts)

    def _information(self, node: int, values: Array) -> Array:
        distinct, inverse = np.unique(values, return_inverse=True)
        if self._spread[node] == 0:
            if distinct.any():
                raise Undefined(f"{self._names[node]} has the same share of the votes in every item")
            return np.zeros(values.shape)
        scaled = (distinct - self._mean[node]) / (self._spread[node] * math.sqrt(2))
        # The official scorer subtracts from 1, which differs from a survival function far out in the tail.
        tail = 1 - (1 + np.fromiter(map(math.erf, scaled.tolist()), float)) / 2
        bits = -np.log2(np.where(tail > 0, tail, 1 / len(self._gold)))
        return np.where(distinct == 0, 0, bits)[inverse].reshape(values.shape)

    def _parts(self, values: Array) -> tuple[Array, Array]:
        """Each value's information as its own class, and that of each class but NO as YES."""
        own = np.column_stack([self._information(node, column) for node, column in enumerate(values.T)])
        children = values[:, :-1]
        return own, self._information(-1, children) if self._share_a_parent else np.zeros(children.shape)

    @staticmethod
    def _content(values: Array, own: Array, as_parent: Array) -> Array:
        largest = as_parent[np.arange(len(values)), values[:, :-1].argmax(1)] if as_parent.any() else 0
        return own.sum(1) - as_parent.sum(1) + largest

    def score(self, predicted: Array) -> Array:
        own, as_parent = self._parts(predicted)
        larger = predicted > self._gold
        union = self._content(
            np.maximum(predicted, self._gold),
            np.where(larger, own, self._gold_parts[0]),
            np.where(larger[:, :-1], as_parent, self._gold_parts[1]),
        )
        return 2 * self._content(predicted, own, as_parent) + 2 * self.best - 3 * union


def normalised(scores: Array, best: Array, rows: Array) -> Statistic:
    """An ICM on the scale from the opposite of the gold's own score, 0, to that score, 1."""
    if not best.any():
        raise Undefined("the gold has only one class")
    columns = [spread_over(scores, rows), spread_over(best, rows)]
    return OfTotals(columns, lambda total, ceiling: np.maximum(0, (total + ceiling) / (2 * ceiling)))


def _has_votes(sheet: Sheet) -> bool:
    return bool(sheet.voted.any())


@lru_cache(1)
def _scored(sheet: Sheet) -> tuple[Array, Array]:
    scorer = SoftScorer(np.nan_to_num(sheet.soft[sheet.voted]), sheet.task)
    return scorer.score(np.nan_to_num(sheet.submitted_probs[sheet.voted])), scorer.best


@Metric("ICM-Soft", _has_votes, soft=True)
def icm_soft(sheet: Sheet) -> Statistic:
    return mean_over(_scored(sheet)[0], sheet.voted)


@Metric("ICM-Soft Norm", _has_votes, headline=True, soft=True, tested_as="icm_soft")
def icm_soft_norm(sheet: Sheet) -> Statistic:
    return normalised(*_scored(sheet), sheet.voted)


@Metric(
    "Cross entropy", lambda sheet: _has_votes(sheet) and not sheet.task.multi_label, soft=True, lower_is_better=True
)
def cross_entropy(sheet: Sheet) -> Statistic:
    """In bits. NaN marks a class left out of a row, which costs nothing."""

    def smoothed(values: Array) -> Array:
        values = np.where(values[sheet.voted] <= 0, _CROSS_ENTROPY_FLOOR, values[sheet.voted])
        return values / np.maximum(np.nansum(values, axis=1, keepdims=True), 1e-300)

    return mean_over(-np.nansum(smoothed(sheet.soft) * np.log2(smoothed(sheet.submitted_probs)), axis=1), sheet.voted)
