"""Finding the best of many candidates on few items: all see the same ones, and those that fall behind see no more."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from harness.scoring.registry import METRICS, statistics, value_of
from harness.scoring.sheet import Sheet
from harness.scoring.significance import p_of_lead

Entrant = TypeVar("Entrant", bound=Hashable)
FIRST_ROUND = 48
_GROWTH = 1.5
_DROPPED_AT = 0.05  # the two-sided p-value of being behind the leader
_FEWEST_KEPT = 4  # by the cap, which bounds the cost where many are level
_ONE_ERROR = 0.317  # the p-value of one standard error


@dataclass(frozen=True)
class Standing:
    items: int
    score: float | None
    p_value: float  # of its gap to the leader
    merit: float  # higher is better, whatever the metric

    @property
    def level_with_best(self) -> bool:
        return self.p_value > _ONE_ERROR


def standings(sheets: Mapping[Entrant, Sheet], metric: str) -> dict[Entrant, Standing]:
    """Best first. The sheets are of the same items."""
    tested, sign = METRICS[metric].tested_as or metric, -1 if METRICS[metric].lower_is_better else 1
    size, groups = next(((len(sheet.gold), sheet.groups) for sheet in sheets.values()), (0, np.zeros(0)))
    found = {name: statistics(sheet, frozenset({metric, tested}))[0] for name, sheet in sheets.items()}
    values = {name: value_of(each[tested], size) for name, each in found.items() if metric in each}
    ranked = sorted(values, key=lambda name: -sign * values[name])

    def standing(name: Entrant) -> Standing:
        best = ranked[0]
        p_value = p_of_lead(found[best][tested], found[name][tested], groups, values[best] - values[name])
        return Standing(size, value_of(found[name][metric], size), p_value, sign * values[name])

    unscored = Standing(size, None, float(not ranked), -np.inf)
    return {name: standing(name) for name in ranked} | {name: unscored for name in sheets if name not in values}


def race(
    entrants: Sequence[Entrant],
    measure: Callable[[Sequence[Entrant], int], Mapping[Entrant, Sheet]],
    size: int,
    metric: str,
    first_round: int = FIRST_ROUND,
) -> dict[Entrant, Standing]:
    """Each one's last standing, best first. `measure` scores those that it can on the first so many of `size` items."""
    alive, last, items = list(entrants), dict[Entrant, Standing](), first_round
    while alive:
        items = size if items * _GROWTH**0.5 >= size else items
        table = standings(measure(alive, items), metric)
        last = table | {name: standing for name, standing in last.items() if name not in table}
        if items == size:
            break
        items = round(items * _GROWTH)
        most = max(_FEWEST_KEPT, round(len(entrants) * (first_round * _GROWTH / items) ** 0.8))
        alive = [name for name, standing in table.items() if standing.p_value >= _DROPPED_AT][:most]
    return last
