"""Statistics as functions of item weights, so that one definition serves a score, its bootstrap and its paired test.

Weights have a row per item and a column per resample; a statistic gives a value per column, or NaN.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from harness.scoring.sheet import Array

_NUDGE = 1e-3


class Statistic(Protocol):
    def __call__(self, weights: Array) -> Array: ...

    def contrast(self, other: Self) -> Array:
        """Each item's part of this system's lead over another, measured halfway between the two.

        That point stays put when the systems swap answers, so a swap only turns the sign of the item's part.
        """


class OfTotals:
    """A statistic of weighted sums: `combine` gets one block of sums for each of `columns`."""

    def __init__(self, columns: Sequence[Array], combine: Callable[..., Array]) -> None:
        self._values, self._combine = np.ascontiguousarray(np.column_stack(columns).T, float), combine
        self._cuts = np.cumsum([1 if column.ndim == 1 else column.shape[1] for column in columns])[:-1]

    @cached_property
    def _single(self) -> Array:
        return self._values.astype(np.float32)

    @cached_property
    def _totals(self) -> Array:
        return self._values.sum(1, keepdims=True)

    def _of(self, totals: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._combine(*np.split(totals, self._cuts)).reshape(-1)

    def __call__(self, weights: Array) -> Array:
        return self._of(((self._single if weights.dtype == np.float32 else self._values) @ weights).astype(float))

    def contrast(self, other: Self) -> Array:
        gaps = self._values - other._values
        moved = np.flatnonzero(gaps.any(1))
        middle, nudges = (self._totals + other._totals) / 2, _NUDGE * np.eye(len(gaps))[:, moved]
        up, down = np.split(self._of(middle + np.hstack([nudges, -nudges])), 2)
        return (up - down) / (2 * _NUDGE) @ gaps[moved]


class PairShare:
    """The weighted share of pairs in which the positive outranks the negative; a tie counts half."""

    def __init__(self, scores: Array, positives: Array, negatives: Array) -> None:
        self._scores = scores
        self._positives, self._negatives = (
            rows[np.argsort(scores[rows], kind="stable")] for rows in (positives, negatives)
        )
        below, up_to = (np.searchsorted(scores[self._negatives], scores[self._positives], s) for s in ("left", "right"))
        self._ends = [below] if np.array_equal(below, up_to) else [below, up_to]

    def __call__(self, weights: Array) -> Array:
        running = np.zeros((len(self._negatives) + 1, weights.shape[1]), weights.dtype)
        np.cumsum(weights[self._negatives], axis=0, out=running[1:])
        chosen = weights[self._positives]
        wins = sum(np.einsum("ij,ij->j", chosen, running[end]) for end in self._ends) / len(self._ends)
        with np.errstate(divide="ignore", invalid="ignore"):
            return wins / (chosen.sum(0) * running[-1])

    @cached_property
    def _ranked(self) -> tuple[Array, Array, Array]:
        """Twice each item's rank, which puts two systems on one scale; and the share of each class below a rank."""
        ordered = np.sort(self._scores[np.append(self._positives, self._negatives)])
        ranks = np.searchsorted(ordered, self._scores, "left") + np.searchsorted(ordered, self._scores, "right")
        counts = [
            np.bincount(ranks[rows], minlength=2 * len(ordered) + 1) for rows in (self._positives, self._negatives)
        ]
        positives, negatives = ((count.cumsum() - count / 2) / count.sum() for count in counts)
        return ranks, positives, negatives

    def contrast(self, other: Self) -> Array:
        (ours, *our_shares), (theirs, *their_shares) = self._ranked, other._ranked
        positives_below, negatives_below = ((a + b) / 2 for a, b in zip(our_shares, their_shares, strict=True))
        parts = np.zeros(len(ours))
        for rows, gain in ((self._positives, negatives_below), (self._negatives, -positives_below)):
            parts[rows] = (gain[ours[rows]] - gain[theirs[rows]]) / len(rows)
        return parts


class MeanPrecision(PairShare):
    """The weighted mean, over the positives, of the precision among the items that rank at least as high."""

    @cached_property
    def _firsts(self) -> list[Array]:
        """For each positive, where those of each class that rank at least as high begin."""
        own = self._scores[self._positives]
        return [np.searchsorted(self._scores[rows], own) for rows in (self._positives, self._negatives)]

    def __call__(self, weights: Array) -> Array:
        def from_the_top(rows: Array, firsts: Array) -> Array:
            running = np.zeros((len(rows) + 1, weights.shape[1]), weights.dtype)
            np.cumsum(weights[rows[::-1]], axis=0, out=running[1:])
            return running[len(rows) - firsts]

        hits, alarms = map(from_the_top, (self._positives, self._negatives), self._firsts)
        chosen = weights[self._positives]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.einsum("ij,ij->j", chosen, hits / np.maximum(hits + alarms, 1e-9)) / chosen.sum(0)

    def contrast(self, other: Self) -> Array:
        ours, theirs = self._ranked[0], other._ranked[0]
        positives, negatives = (
            np.bincount(np.append(ours[rows], theirs[rows]), minlength=2 * len(ours) + 1) / 2
            for rows in (self._positives, self._negatives)
        )
        hits, flagged = (np.maximum(counts[::-1].cumsum()[::-1], 1e-9) for counts in (positives, positives + negatives))
        # An item has its own precision, and changes that of every positive below it.
        share, parts = hits / flagged, np.zeros(len(ours))
        for rows, gain in (
            (self._positives, share + (positives * (1 - share) / flagged).cumsum()),
            (self._negatives, -(positives * share / flagged).cumsum()),
        ):
            parts[rows] = (gain[ours[rows]] - gain[theirs[rows]]) / len(self._positives)
        return parts


class MeanOf:
    """Over the parts that have a value."""

    def __init__(self, parts: Sequence[PairShare]) -> None:
        self._parts = parts

    def __call__(self, weights: Array) -> Array:
        values = np.array([part(weights) for part in self._parts])
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nansum(values, axis=0) / np.isfinite(values).sum(0)

    def contrast(self, other: Self) -> Array:
        return np.mean([a.contrast(b) for a, b in zip(self._parts, other._parts, strict=True)], axis=0)


def spread_over(values: Array, rows: Array) -> Array:
    """`values` has one entry for each True in `rows`."""
    full = np.zeros(len(rows))
    full[rows] = values
    return full


def mean_over(values: Array, rows: Array) -> Statistic:
    return OfTotals([spread_over(values, rows), rows], np.divide)
