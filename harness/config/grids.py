"""An ablation grid from harness.toml, spread out into the settings of its cells."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

from harness.config.entries import Config
from harness.config.recipe import NOT_FOR_TRAINING, Recipe
from harness.config.settings import JobSettings, RunSettings
from harness.config.strict import lookup
from harness.support.errors import InputError, listing
from harness.support.files import digest

MAX_CELLS = 1000
_TRAINING = (Recipe.model_fields.keys() - JobSettings.model_fields.keys()) | {"pretrain_on"}
_SHARED = ("dataset", "data", "task", "split", "limit")


@dataclass(frozen=True)
class Grid:
    name: str
    metric: str
    factors: dict[str, list[Any]]
    cells: dict[tuple[Any, ...], RunSettings]  # by each factor's level; several may be one and the same run

    recipes: Mapping[str, Mapping[str, object]]  # of the checkpoints still to be trained, by the mark that cells name

    def with_checkpoints(self, folders: Mapping[str, str]) -> "Grid":
        """Without the cells whose checkpoint is not among them."""
        cells = {
            point: settings.model_copy(update={"checkpoint": folders[mark]}) if mark in folders else settings
            for point, settings in self.cells.items()
            if (mark := str(settings.checkpoint)) in folders or mark not in self.recipes
        }
        return replace(self, cells=cells, recipes={})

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


def read_grids(config: Config, name: str, overrides: Mapping[str, Any]) -> list[Grid]:
    """One for each dataset and task that the entry lists."""
    values = lookup("grid", name, config.grids) | {key: value for key, value in overrides.items() if value is not None}
    parts = [
        [{key: level} for level in levels]
        for key in ("dataset", "task")
        if isinstance(levels := values.get(key), list) and levels
    ]
    return [_read(config, name, values | dict(ChainMap(*each))) for each in product(*parts)]


def _read(config: Config, name: str, values: dict[str, Any]) -> Grid:
    """A list is a factor, and anything else holds for every cell."""
    where, recipes = f"harness.toml, grid '{name}'", {}
    by_dataset = values.pop("on", {})
    if not isinstance(by_dataset, dict) or not all(isinstance(each, dict) for each in by_dataset.values()):
        raise InputError(f"{where}: on must hold a table of settings for each dataset.")
    values |= by_dataset.get(str(values.get("dataset")), {})
    metric, excluded = values.pop("metric", "macro_f1"), values.pop("exclude", [])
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
            if recipe := _recipe(config, given):
                recipes[mark := digest(recipe)] = recipe
                given = {key: value for key, value in given.items() if key not in _TRAINING} | {"checkpoint": mark}
            elif any(_recipe(config, given | {"model": model}) for model in factors.get("model", ())):
                given = {
                    key: value for key, value in given.items() if key not in _TRAINING - RunSettings.model_fields.keys()
                }
            cells[point] = RunSettings.checked(_without_idle(given), where)
    if not cells:
        raise InputError(f"{where}: exclude leaves no cell.")
    return Grid(name, str(metric), factors, cells, recipes)


def _recipe(config: Config, given: dict[str, Any]) -> dict[str, object] | None:
    """The options of `harness train`, for a model that needs a checkpoint and is given none."""
    entry = config.models.get(str(given.get("model")))
    if not entry or entry.architecture in (None, "prompt-clip") or given.get("checkpoint", "none") != "none":
        return None
    wanted = (Recipe.model_fields.keys() | _TRAINING) - set(NOT_FOR_TRAINING)
    return {key: value for key, value in given.items() if key in wanted and (value != "none" or key == "caption")}


def _without_idle(given: dict[str, Any]) -> dict[str, Any]:
    """Settings that change nothing in this cell are dropped, so that such cells become one run."""
    given = {key: value for key, value in given.items() if value != "none"}
    idle = set() if given.get("shots") else {"select"}
    idle |= (
        set()
        if any(given.get(key) for key in ("shots", "calibrate", "probe", "rubric", "precision", "recall"))
        else {"labels"}
    )
    if not (
        ("labels" in given.keys() - idle)
        or given.get("shots")
        or given.get("temperature")
        or given.get("samples", 1) != 1
    ):
        idle.add("seed")
    if "inputs" in given and "caption" not in str(given["inputs"]):
        idle |= {"caption", "captions", "caption_model"}
    elif not given.keys() & {"caption", "inputs", "prompt"}:
        idle.add("caption_model")
    return {key: value for key, value in given.items() if key not in idle}
