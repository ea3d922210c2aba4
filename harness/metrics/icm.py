"""EXIST's per-item measures. Columns are the sexist classes, then NO; all class statistics come from the gold."""

import math

import numpy as np

from harness.metrics.sheet import Array

_CROSS_ENTROPY_FLOOR = 0.001


class Undefined(Exception):
    """A metric has no value on these items. The message says why."""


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


class SoftScorer:
    """ICM-Soft against one gold, for any number of predictions."""

    def __init__(self, gold: Array, labels: tuple[str, ...]) -> None:
        self._gold, self._names = gold, (*labels, "YES")
        nodes = np.column_stack([gold, gold[:, :-1].max(1)])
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
        """Each value's information as its own class, and each sexist class's as YES."""
        own = np.column_stack([self._information(node, column) for node, column in enumerate(values.T)])
        children = values[:, :-1]
        return own, self._information(-1, children) if children.shape[1] > 1 else np.zeros(children.shape)

    @staticmethod
    def _content(values: Array, own: Array, as_parent: Array) -> Array:
        largest = as_parent[np.arange(len(values)), values[:, :-1].argmax(1)]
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


def cross_entropy(gold: Array, predicted: Array) -> Array:
    """Per item, in bits. NaN marks a class left out of a row, which costs nothing, as in the official scorer."""

    def smoothed(values: Array) -> Array:
        values = np.where(values <= 0, _CROSS_ENTROPY_FLOOR, values)
        return values / np.maximum(np.nansum(values, axis=1, keepdims=True), 1e-300)

    return -np.nansum(smoothed(gold) * np.log2(smoothed(predicted)), axis=1)
