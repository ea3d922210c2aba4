"""Whether a difference between two systems on the same items is more than chance."""

from collections.abc import Sequence

import numpy as np

from harness.scoring.sheet import Array
from harness.scoring.weighted import Statistic

LEVEL = 0.05
_ENUMERATED = 12  # the largest contributions, all of whose signs are tried; with as many again, the test is exact
_NEGLIGIBLE = 1e-6  # as a share of the largest contribution


def paired_p_value(contributions: Array, difference: float) -> float:
    """The two-sided permutation test that swaps the two systems' answers item by item.

    A swap turns the sign of the item's contribution (see `Statistic.contrast`). The evidence is the smaller of their
    sum and the metric's own difference, so two systems that differ but score alike are not told apart.
    """
    total = float(contributions.sum())
    sizes = np.sort(np.abs(contributions))[::-1]
    if not total * difference > 0:
        return 1.0
    sizes = sizes[sizes > _NEGLIGIBLE * sizes[0]]
    observed = min(abs(total), abs(difference)) - _NEGLIGIBLE * sizes[0] * _ENUMERATED
    lacking, rest = observed - _signed_sums(sizes[:_ENUMERATED]), sizes[_ENUMERATED:]
    if len(rest) <= _ENUMERATED:
        sums = np.sort(_signed_sums(rest))
        return min(1.0, 2 * float((len(sums) - np.searchsorted(sums, lacking)).mean()) / len(sums))
    from scipy.special import ndtr

    # The many small contributions add up to a normal variable, but one that moves in steps.
    tail = ndtr((rest[-1] / 2 - lacking) / np.linalg.norm(rest)).mean()
    return float(np.clip(2 * tail, max(2.0 ** (1 - len(sizes)), 1e-300), 1))


def p_of_lead(first: Statistic, second: Statistic, groups: Array, lead: float) -> float:
    """The paired test of one metric, in which the items of a group swap together."""
    return paired_p_value(np.bincount(groups, first.contrast(second)), lead)


def _signed_sums(sizes: Array) -> Array:
    sums = np.zeros(1)
    for size in sizes:
        sums = np.concatenate([sums - size, sums + size])
    return sums


def mcnemar(leads: Array) -> float:
    """The exact two-sided test, from how many more items the first system got right in each group."""
    from scipy.special import bdtr

    if np.abs(leads).max(initial=0) > 1:
        return paired_p_value(leads, float(leads.sum()))
    ahead, behind = int((leads > 0).sum()), int((leads < 0).sum())
    return min(1.0, 2 * float(bdtr(min(ahead, behind), ahead + behind, 0.5)))


def holm(p_values: Sequence[float], tests: int | None = None) -> list[float]:
    """`tests` is the size of the whole family, where these are only some of it."""
    order = np.argsort(p_values, kind="stable")
    stepped = np.maximum.accumulate(np.array(p_values)[order] * ((tests or len(order)) - np.arange(len(order))))
    return np.minimum(stepped, 1)[np.argsort(order)].tolist()
