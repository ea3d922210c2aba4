"""The metrics, by their keys in metrics.json. A suite adds its benchmark's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from harness.scoring.sheet import Sheet
from harness.scoring.weighted import Statistic
from harness.support.errors import InputError, nearest

Build = Callable[[Sheet], Statistic]


class Undefined(Exception):
    """A metric has no value on these items. The message says why."""


@dataclass(frozen=True)
class Metric:
    """As a decorator, it registers a function that builds the statistic, under that function's name."""

    title: str
    applies: Callable[[Sheet], object]
    headline: bool = False  # shown in every comparison
    soft: bool = False  # scores probabilities against vote shares
    lower_is_better: bool = False
    tested_as: str | None = None  # its raw form, where a floor at 0 would hide differences

    def __call__(self, build: Build) -> Build:
        METRICS[build.__name__], _BUILDERS[build.__name__] = self, build
        return build


METRICS: dict[str, Metric] = {}
_BUILDERS: dict[str, Build] = {}


def in_order(names: Iterable[str]) -> list[str]:
    """The metrics among these names, as tables show them."""
    wanted = set(names)
    return sorted(filter(wanted.__contains__, METRICS), key=lambda n: (METRICS[n].lower_is_better, METRICS[n].soft))


def metrics_that_are(trait: str) -> frozenset[str]:
    return frozenset(name for name, metric in METRICS.items() if getattr(metric, trait))


def check_metric(name: str) -> None:
    if name not in METRICS:
        raise InputError(f"Unknown metric '{name}'. {nearest(name, METRICS)}")


def statistics(sheet: Sheet, only: frozenset[str] | None = None) -> tuple[dict[str, Statistic], dict[str, str]]:
    """The metrics that have a value, and the reason for each that applies but has none."""
    defined, undefined = {}, {}
    for name in in_order(METRICS if only is None else only):
        if METRICS[name].applies(sheet):
            try:
                defined[name] = _BUILDERS[name](sheet)
            except Undefined as reason:
                undefined[name] = str(reason)
    return defined, undefined


def value_of(statistic: Statistic, size: int) -> float:
    return float(statistic(np.ones((size, 1)))[0])
