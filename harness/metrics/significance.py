"""Whether a difference between two systems on the same items is more than chance."""

from collections.abc import Sequence
from fractions import Fraction
from math import comb

import numpy as np

from harness.metrics.sheet import Array

LEVEL = 0.05
_TIE = 1e-7  # resampled scores are summed in float32


def paired_p_value(differences: Array) -> float:
    """Two-sided, from the bootstrap's differences. It is never 0, and ties count against either side."""
    finite = differences[np.isfinite(differences)]
    rarer_side = min((finite <= _TIE).sum(), (finite >= -_TIE).sum())
    return min(1.0, float(2 * (rarer_side + 1) / (len(finite) + 1)))


def mcnemar(only_a: int, only_b: int) -> float:
    """The exact two-sided test, from the numbers of items that only one of the two got right."""
    total, fewer = only_a + only_b, min(only_a, only_b)
    tail = term = comb(total, fewer)
    for count in range(fewer, 0, -1):
        term = term * count // (total - count + 1)
        tail += term
    return min(1.0, float(Fraction(2 * tail, 2**total)))


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    stepped = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)].tolist()
