"""Running a grid's cells, and what they say about each factor."""

from collections import deque
from itertools import groupby, islice
from statistics import fmean, stdev
from typing import Any

import numpy as np

from harness.comparison import Comparison, quoted
from harness.core import Prediction
from harness.datasets.base import Dataset
from harness.entrants import Entrant, Field
from harness.errors import InputError
from harness.experiment import Experiment
from harness.grids import Grid, level_name
from harness.methods.prompted import PromptedSystem
from harness.metrics.bootstrap import interval
from harness.metrics.sheet import sheet_of
from harness.metrics.statistics import LEAST_COVERAGE
from harness.metrics.summary import LOWER_IS_BETTER, TITLES, scores
from harness.planning import Planner
from harness.progress import say
from harness.runner import Runner
from harness.runs import Run
from harness.settings import RunSettings

_MOST_REQUESTS_TOGETHER = 50_000


class Ablation:
    """Making one checks every cell, and spends nothing."""

    def __init__(self, runner: Runner, grid: Grid, dataset: Dataset) -> None:
        self._runner, self.grid, self._labels = runner, grid, grid.labels()
        self._tests = {settings: Experiment(runner, settings, dataset) for settings in self._labels}
        _check_metric_applies(grid, next(iter(self._tests.values())))
        self._validations: dict[RunSettings, Experiment] = {}
        if dataset.of_split("validation") and next(iter(self._labels)).split not in ("validation", "all"):
            held_out = {"split": "validation", "calibrate": False}
            self._validations = {s: Experiment(runner, s.model_copy(update=held_out), dataset) for s in self._labels}

    def plan(self) -> dict[str, Any]:
        assert isinstance(self._runner, Planner)
        items = len(next(iter(self._tests.values())).items)
        for experiments in (self._tests, self._validations):
            for settings in list(experiments):
                experiments.pop(settings).rehearse()
        return {"grid": self.grid.name, "cells": list(self._labels.values())} | self._runner.plan(items)

    def run(self) -> tuple[Comparison, dict[str, Any]]:
        for settings in self._labels:  # a missing key or library must not come to light after other cells were paid for
            if self._runner.config.model(settings.model).backend != "trained":
                self._runner.model(settings.model, settings.backend).backend.check()
        destinations = {settings: test.destination(None, False) for settings, test in self._tests.items()}
        # Captions by other models come first, and then each model's cells together, so that each loads once.
        for experiment in sorted(self._waiting(), key=lambda experiment: _helpers(experiment.settings)):
            if _helpers(experiment.settings):
                experiment.system.prepare()
        loaded = self._runner.loaded_name
        runs: dict[RunSettings, Run] = {}
        validation = {}
        ordered = sorted(self._labels, key=lambda s: (s.model != loaded, *_engine(s)))
        for engine, group in groupby(ordered, _engine):
            self._ask_together([e for e in self._waiting() if _engine(e.settings) == engine])
            for settings in group:
                say(f"Cell {len(runs) + 1} of {len(ordered)}: {self._labels[settings]}")
                runs[settings] = self._tests.pop(settings).run(destinations[settings])
                if held := self._validations.pop(settings, None):
                    validation[self._labels[settings]] = self._validation_score(held, settings.calibrate)
        entrants = [Entrant(label, runs[settings]) for settings, label in self._labels.items()]
        comparison = Comparison(Field.of_runs(entrants), self.grid.metric)
        complete = all(run.complete for run in runs.values()) and not any(failed for _, failed in validation.values())
        cells = [
            {
                "name": label,
                "run": runs[settings].name,
                "test": comparison.values.get((label, self.grid.metric)),
                "validation": validation.get(label, (None,))[0],
            }
            for settings, label in self._labels.items()
        ]
        return comparison, {
            "grid": self.grid.name,
            "complete": complete,
            "factors": {factor: list(map(level_name, levels)) for factor, levels in self.grid.factors.items()},
            "points": [[list(map(level_name, point)), self._labels[s]] for point, s in self.grid.cells.items()],
            "cells": cells,
            "effects": self._effects(comparison),
            "seed_spread": self._seed_spread(comparison),
            **self._best(cells, comparison, complete),
        }

    def _waiting(self) -> list[Experiment]:
        """A cell is let go once it has run, so that a thousand fit in memory."""
        return [*self._tests.values(), *self._validations.values()]

    def _ask_together(self, experiments: list[Experiment]) -> None:
        """One model's cells as one job, in which they share prefixes, or one wait for the Batch API."""
        systems = [experiment.system for experiment in experiments if isinstance(experiment.system, PromptedSystem)]
        if not systems or not (self._runner.spread.batch or systems[0].model.backend.capabilities.holds_weights):
            return
        requests = (request for system in systems for request in system.first_requests())
        while job := list(islice(requests, _MOST_REQUESTS_TOGETHER)):
            deque(self._runner.ask(systems[0].model, job, systems[0].model.name), maxlen=0)

    def _validation_score(self, experiment: Experiment, calibrate: bool) -> tuple[float | None, bool]:
        predictions, metric = experiment.held_out(calibrate), self.grid.metric
        sheet = sheet_of(experiment.task, predictions)
        covered = metric != "calibration_error" or sheet.has_probs.mean() >= LEAST_COVERAGE
        score = scores(sheet, only=frozenset({metric})).get(metric) if covered else None
        return score, any(prediction.status == "error" for prediction in predictions)

    def _best(self, cells: list[dict[str, Any]], comparison: Comparison, complete: bool) -> dict[str, Any]:
        metric, scored = self.grid.metric, [cell for cell in cells if None not in (cell["validation"], cell["test"])]
        if not complete or not scored:
            why = "there is no separate validation split to choose it on" if complete else "some cells are incomplete"
            return {"best": None, "choice": f"No cell is chosen, as {why}."}
        best = (min if metric in LOWER_IS_BETTER else max)(scored, key=lambda cell: cell["validation"])
        choice = (
            f"Chosen on validation: {quoted(best['name'])}, with {TITLES[metric]} {best['validation']:.3f} there "
            f"and {best['test']:.3f} on {comparison.field.dataset['split']}. Report the latter."
        )
        return {"best": best | {"interval": interval(comparison.draws[best["name"], metric])}, "choice": choice}

    def _effects(self, comparison: Comparison) -> list[dict[str, Any]]:
        """Each level against the first: the mean difference over pairs of cells that differ in nothing else."""
        cells, metric, effects = self.grid.cells, self.grid.metric, []
        for axis, (factor, (base, *levels)) in enumerate(self.grid.factors.items()):
            for level in levels if factor != "seed" else ():
                twins = (
                    (s, cells.get((*p[:axis], base, *p[axis + 1 :]))) for p, s in cells.items() if p[axis] == level
                )
                pairs = sorted({(self._labels[a], self._labels[b]) for a, b in twins if b and a != b})
                pairs = [pair for pair in pairs if all((name, metric) in comparison.values for name in pair)]
                if pairs:
                    gaps = [comparison.values[a, metric] - comparison.values[b, metric] for a, b in pairs]
                    draws = np.mean([comparison.draws[a, metric] - comparison.draws[b, metric] for a, b in pairs], 0)
                    head = {"factor": factor, "level": level_name(level), "against": level_name(base)}
                    effects.append(head | {"effect": fmean(gaps), "interval": interval(draws), "pairs": len(pairs)})
        return effects

    def _seed_spread(self, comparison: Comparison) -> list[dict[str, Any]]:
        groups: dict[RunSettings, list[str]] = {}
        for settings, label in self._labels.items():
            if (label, self.grid.metric) in comparison.values:
                groups.setdefault(settings.model_copy(update={"seed": 0}), []).append(label)
        spread = []
        for labels in (labels for labels in groups.values() if len(labels) > 1):
            values = [comparison.values[label, self.grid.metric] for label in labels]
            name = ", ".join(part for part in labels[0].split(", ") if not part.startswith("seed ")) or self.grid.name
            summary = {"mean": fmean(values), "deviation": stdev(values), "low": min(values), "high": max(values)}
            spread.append({"name": name, "seeds": len(values)} | summary)
        return spread


def _engine(settings: RunSettings) -> tuple[str, str]:
    return settings.model, settings.backend or ""


def _helpers(settings: RunSettings) -> list[str]:
    return [name for name in (settings.caption_model, settings.translate_model) if name and name != settings.model]


def _check_metric_applies(grid: Grid, experiment: Experiment) -> None:
    task, even = experiment.task, dict.fromkeys(experiment.task.labels, 1 / len(experiment.task.labels))
    guesses = [Prediction(item.id, "ok", task.negative, even, gold=item.gold(task.name)) for item in experiment.items]
    scored = scores(sheet_of(task, guesses), only=frozenset({grid.metric}))
    if scored.get(grid.metric) is None:
        reason = scored["undefined"].get(grid.metric, "it does not apply to them")
        raise InputError(f"Grid '{grid.name}': {TITLES[grid.metric]} has no value on these items: {reason}.")
