"""Resampling items or their groups, with the same draws for every statistic so that differences are paired."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from harness.scoring.sheet import Array
from harness.scoring.weighted import Statistic

SEED = 0
_WEIGHTS_AT_ONCE = 1 << 19  # small enough to stay in the processor's cache
Name = TypeVar("Name")
_libraries = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """Our matrix products are small: more threads gain nothing, and spin while a busy machine holds one of them up."""
    return _libraries().limit(limits=1, user_api="blas")


def resample(
    statistics: Mapping[Name, Statistic], groups: Array, resamples: int, seed: int = SEED
) -> dict[Name, Array]:
    units, unit_of = np.unique(groups, return_inverse=True)
    size = len(units)
    generator = np.random.default_rng(seed)
    draws = {key: np.empty(resamples) for key in statistics}
    step = max(16, _WEIGHTS_AT_ONCE // len(groups))
    with one_thread():
        for start in range(0, resamples, step):
            width = min(step, resamples - start)
            cells = generator.integers(0, size, (width, size)) * width + np.arange(width)[:, None]
            weights = np.bincount(cells.ravel(), minlength=size * width).reshape(size, width).astype(np.float32)
            weights = weights if size == len(groups) else weights[unit_of]
            for key, statistic in statistics.items():
                draws[key][start : start + width] = statistic(weights)
    return draws


def interval(draws: Array) -> list[float] | None:
    """The 95% percentile interval, over the resamples in which the metric has a value."""
    finite = np.sort(draws[np.isfinite(draws)])
    places = np.array([0.025, 0.975]) * (len(finite) - 1)
    return np.interp(places, np.arange(len(finite)), finite).tolist() if len(finite) else None
