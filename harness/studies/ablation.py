"""Running a grid's cells, and what they say about each factor."""

from itertools import groupby
from statistics import fmean, stdev

import numpy as np

from harness.config.grids import Grid, level_name
from harness.config.settings import RunSettings
from harness.data.dataset import Dataset
from harness.engines.session import Session
from harness.runs.entrants import Entrant, Field
from harness.runs.experiment import Experiment, ask_together
from harness.runs.folder import Run
from harness.scoring.bootstrap import interval
from harness.scoring.hard import LEAST_COVERAGE
from harness.scoring.registry import METRICS, check_metric
from harness.scoring.sheet import sheet_of
from harness.scoring.summary import check_metric_applies, scores
from harness.studies.comparison import Comparison, quoted
from harness.studies.findings import Effect, GridCell, GridFindings, SeedSpread
from harness.support.progress import say
from harness.systems.kinds import prompted_in


class Ablation:
    """Making one checks every cell, and spends nothing."""

    def __init__(self, session: Session, grid: Grid, dataset: Dataset) -> None:
        self._session, self.grid, self._labels = session, grid, grid.labels()
        check_metric(grid.metric)
        self._tests = {settings: Experiment(session, settings, dataset) for settings in self._labels}
        first = next(iter(self._tests.values()))
        check_metric_applies(grid.metric, first.task, first.items, f"Grid '{grid.name}'")
        self._validations: dict[RunSettings, Experiment] = {}
        if next(iter(self._tests.values())).dataset.of_split("validation") and next(iter(self._labels)).split not in (
            "validation",
            "all",
        ):
            held_out = {"split": "validation", "calibrate": False, "precision": None, "recall": None}
            self._validations = {s: Experiment(session, s.model_copy(update=held_out), dataset) for s in self._labels}

    def rehearse(self) -> None:
        for experiments in (self._tests, self._validations):
            for settings in list(experiments):
                experiments.pop(settings).rehearse()

    def run(self) -> tuple[Comparison, GridFindings]:
        self._session.check_ready(system.model for e in self._waiting() if (system := prompted_in(e.system)))
        destinations = {settings: test.destination(None, False) for settings, test in self._tests.items()}
        # Captions by other models come first, and then each model's cells together, so that each loads once.
        for experiment in sorted(self._waiting(), key=lambda experiment: _helpers(experiment.settings)):
            if _helpers(experiment.settings):
                experiment.prepare()
        loaded = self._session.loaded_name
        runs: dict[RunSettings, Run] = {}
        validation = {}
        ordered = sorted(self._labels, key=lambda s: (s.model != loaded, *_engine(s)))
        for engine, group in groupby(ordered, _engine):
            ask_together([e for e in self._waiting() if _engine(e.settings) == engine])
            for settings in group:
                say(f"Cell {len(runs) + 1} of {len(ordered)}: {self._labels[settings]}")
                runs[settings] = self._tests.pop(settings).run(destinations[settings])
                if held := self._validations.pop(settings, None):
                    validation[self._labels[settings]] = self._validation_score(held, settings.calibrate)
        entrants = [Entrant(label, runs[settings]) for settings, label in self._labels.items()]
        comparison = Comparison(Field.of_runs(entrants), self.grid.metric)
        complete = all(run.complete for run in runs.values()) and not any(failed for _, failed in validation.values())
        cells: list[GridCell] = [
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
            "points": [(list(map(level_name, point)), self._labels[s]) for point, s in self.grid.cells.items()],
            "cells": cells,
            "effects": self._effects(comparison),
            "seed_spread": self._seed_spread(comparison),
            **self._best(cells, comparison, complete),
        }

    def _waiting(self) -> list[Experiment]:
        """A cell is let go once it has run, so that a thousand fit in memory."""
        return [*self._tests.values(), *self._validations.values()]

    def _validation_score(self, experiment: Experiment, calibrate: bool) -> tuple[float | None, bool]:
        predictions, metric = experiment.held_out(calibrate), self.grid.metric
        sheet = sheet_of(experiment.task, predictions)
        covered = metric != "calibration_error" or sheet.has_probs.mean() >= LEAST_COVERAGE
        score = scores(sheet, only=frozenset({metric})).get(metric) if covered else None
        return score, any(prediction.status == "error" for prediction in predictions)

    def _best(self, cells: list[GridCell], comparison: Comparison, complete: bool) -> GridFindings:
        metric, scored = self.grid.metric, [cell for cell in cells if None not in (cell["validation"], cell["test"])]
        if not complete or not scored:
            why = "there is no separate validation split to choose it on" if complete else "some cells are incomplete"
            return {"best": None, "choice": f"No cell is chosen, as {why}."}
        best = (min if METRICS[metric].lower_is_better else max)(scored, key=lambda cell: cell["validation"] or 0)
        choice = (
            f"Chosen on validation: {quoted(best['name'])}, with {METRICS[metric].title} {best['validation']:.3f} "
            f"there and {best['test']:.3f} on {comparison.field.dataset['split']}. Report the latter."
        )
        return {"best": {**best, "interval": interval(comparison.draws[best["name"], metric])}, "choice": choice}

    def _effects(self, comparison: Comparison) -> list[Effect]:
        """Each level against the first: the mean difference over pairs of cells that differ in nothing else."""
        cells, metric, effects = self.grid.cells, self.grid.metric, list[Effect]()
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
                    effects.append(
                        Effect(
                            factor=factor,
                            level=level_name(level),
                            against=level_name(base),
                            effect=fmean(gaps),
                            interval=interval(draws),
                            pairs=len(pairs),
                        )
                    )
        return effects

    def _seed_spread(self, comparison: Comparison) -> list[SeedSpread]:
        groups: dict[tuple[object, ...], dict[str, None]] = {}
        for point, settings in self.grid.cells.items():
            if (self._labels[settings], self.grid.metric) in comparison.values:
                others = tuple(level for name, level in zip(self.grid.factors, point, strict=True) if name != "seed")
                groups.setdefault(others, {})[self._labels[settings]] = None
        spread = []
        for labels in dict.fromkeys(tuple(labels) for labels in groups.values() if len(labels) > 1):
            values = [comparison.values[label, self.grid.metric] for label in labels]
            name = ", ".join(part for part in labels[0].split(", ") if not part.startswith("seed ")) or self.grid.name
            spread.append(
                SeedSpread(
                    name=name,
                    seeds=len(values),
                    mean=fmean(values),
                    deviation=stdev(values),
                    low=min(values),
                    high=max(values),
                )
            )
        return spread


def _engine(settings: RunSettings) -> tuple[str, str]:
    return settings.model, settings.backend or ""


def _helpers(settings: RunSettings) -> list[str]:
    return [name for name in (settings.caption_model, settings.translate_model) if name and name != settings.model]
