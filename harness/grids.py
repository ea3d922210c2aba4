"""An ablation grid from harness.toml, spread out into the settings of its cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from harness.comparison import check_metric
from harness.config import Config, lookup
from harness.errors import InputError, listing
from harness.settings import RunSettings

MAX_CELLS = 1000
_SHARED = ("dataset", "data", "task", "split", "limit")


@dataclass(frozen=True)
class Grid:
    name: str
    metric: str
    factors: dict[str, list[Any]]
    cells: dict[tuple[Any, ...], RunSettings]  # by each factor's level; several may be one and the same run

    def labels(self) -> dict[RunSettings, str]:
        """A name for each distinct run, of the factors that matter to it."""
        levels: dict[RunSettings, list[tuple[Any, ...]]] = {}
        for point, settings in self.cells.items():
            levels.setdefault(settings, []).append(point)
        return {
            settings: ", ".join(
                str(values[0]) if factor == "model" else f"{factor} {level_name(values[0])}"
                for factor, values in zip(self.factors, zip(*points, strict=True), strict=True)
                if len(set(values)) == 1
            )
            or self.name
            for settings, points in levels.items()
        }


def level_name(level: Any) -> str:
    return ("on" if level else "off") if isinstance(level, bool) else str(level)


def read_grid(config: Config, name: str, overrides: Mapping[str, Any]) -> Grid:
    """A list is a factor, and anything else holds for every cell."""
    where = f"harness.toml, grid '{name}'"
    values = lookup("grid", name, config.grids) | {key: value for key, value in overrides.items() if value is not None}
    metric, excluded = values.pop("metric", "macro_f1"), values.pop("exclude", [])
    check_metric(str(metric))
    factors = {key: levels for key, levels in values.items() if isinstance(levels, list)}
    for key, levels in factors.items():
        factors[key] = ["+".join(map(str, level)) if isinstance(level, list) else level for level in levels]
        if not levels or any(isinstance(level, dict) for level in levels) or len(set(factors[key])) < len(levels):
            raise InputError(f"{where}: {key} needs one or more different values.")
    values |= {key: factors.pop(key)[0] for key in list(factors) if len(factors[key]) == 1}
    if varied := [key for key in _SHARED if key in factors]:
        raise InputError(f"{where}: cells are compared on the same items, so {listing(varied)} takes one value.")
    if prod(map(len, factors.values())) > MAX_CELLS:
        raise InputError(f"{where} has more than the limit of {MAX_CELLS:,} cells.")
    if not isinstance(excluded, list) or not all(isinstance(r, dict) and r.keys() <= values.keys() for r in excluded):
        raise InputError(f"{where}: exclude must be a list of tables whose keys are in the grid.")
    cells = {}
    for point in product(*factors.values()):
        given = values | dict(zip(factors, point, strict=True))
        if not any(all(given[key] == value for key, value in rule.items()) for rule in excluded):
            cells[point] = RunSettings.checked(_without_idle(given), where)
    if not cells:
        raise InputError(f"{where}: exclude leaves no cell.")
    return Grid(name, metric, factors, cells)


def _without_idle(given: dict[str, Any]) -> dict[str, Any]:
    """Settings that change nothing in this cell are dropped, so that such cells become one run."""
    given = {key: value for key, value in given.items() if value != "none"}
    idle = set() if given.get("shots") else {"select"}
    if not (given.get("shots") or given.get("temperature") or given.get("samples", 1) != 1):
        idle.add("seed")
    if "inputs" in given and "caption" not in str(given["inputs"]):
        idle |= {"caption", "captions", "caption_model"}
    elif not given.keys() & {"caption", "inputs", "prompt"}:
        idle.add("caption_model")
    return {key: value for key, value in given.items() if key not in idle}
