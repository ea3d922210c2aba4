"""Several systems on the same items: scores with intervals, and paired tests."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from harness.core.predictions import STATUSES
from harness.engines.costs import per_million
from harness.runs.alignment import Lineup
from harness.runs.entrants import Entrant, Field
from harness.scoring.bootstrap import SEED, interval, one_thread, resample
from harness.scoring.detection import DETECTION, check_prevalence, precision_at
from harness.scoring.hard import LEAST_COVERAGE
from harness.scoring.registry import METRICS, check_metric, metrics_that_are, statistics, value_of
from harness.scoring.sheet import Array, Sheet, sheet_of
from harness.scoring.significance import LEVEL, holm, mcnemar, p_of_lead
from harness.scoring.summary import RESAMPLES, baseline_scores, baseline_sheets, slice_rows
from harness.studies.diagnosis import doubts, human_ceiling, worst_slices
from harness.studies.findings import Findings, Pair, Scored
from harness.suites.catalogue import rules_of
from harness.suites.published import leaderboard
from harness.support.errors import InputError, listing

MOST_FULLY_PAIRED = 100  # of more systems, only the best is tested against each other one
MOST_EXAMINED = 8  # the best systems, whose errors are shown
_SYSTEMS_AT_ONCE = 25
_MOST_SUSPECTS = 100


class Comparison:
    def __init__(
        self, field: Field, metric: str = "macro_f1", common: bool = False, prevalence: float | None = None
    ) -> None:
        check_metric(metric)
        check_prevalence(prevalence, field.task)
        self._prevalence = prevalence
        self.field, self.metric, self.names = field, metric, [entrant.name for entrant in field.entrants]
        self._notes: list[str] = []
        self._line_up(common)
        first = self.sheets[self.names[0]]
        if not first.has_gold.any():
            raise InputError(f"The items of {listing(self.names)} have no gold labels to compare on.")
        self.baselines = baseline_sheets(first, field.baseline) if field.baseline else {}
        self._tested = METRICS[metric].tested_as or metric
        self._only = metrics_that_are("headline") | {metric, self._tested}
        self._sign = -1 if METRICS[metric].lower_is_better else 1
        self._coverage = {name: int(sheet.has_probs.sum()) for name, sheet in self.sheets.items()}
        unranked = self._level_coverage() if metric == "calibration_error" else []
        self.values, self.draws = self._score(self.sheets)
        if lacking := [name for name in self.names if (name, metric) not in self.values and name not in unranked]:
            raise InputError(f"{METRICS[metric].title} has no value for {listing(lacking)}. Choose another --metric.")
        ranked = (name for name in self.names if name not in unranked)
        self.ranking = sorted(ranked, key=lambda name: (-self._sign * self.values[name, self._tested], name))

    def _line_up(self, common: bool) -> None:
        """Each system is read, turned into arrays and let go, so that a thousand fit in memory."""
        field, advice = self.field, "Add --common to compare them on the items that they share."
        split = f"the {field.dataset['split']} split of {field.dataset['name']}"
        leader = next((entrant for entrant in field.entrants if entrant.run), None)
        lineup = Lineup(*((leader.name, leader.read()) if leader else (split, field.split)), common, advice)
        sheets: dict[str, Sheet] = {}
        statuses, sizes = {}, {split: len(field.split)}
        for entrant in field.entrants:
            records = entrant.read()
            matched, sizes[entrant.name] = lineup.match(entrant.name, records), len(records)
            sheets[entrant.name] = sheet_of(field.task, matched, golds_as=next(iter(sheets.values()), None))
            statuses[entrant.name] = np.array([STATUSES.index(record.status) for record in matched], np.int8)
        rows = lineup.shared
        self.items = [lineup.items[row] for row in rows]
        self.sheets = {n: sheet if len(rows) == len(sheet.gold) else sheet.take(rows) for n, sheet in sheets.items()}
        self.counts = {
            name: dict(zip(STATUSES, np.bincount(codes[rows], minlength=len(STATUSES)).tolist(), strict=True))
            for name, codes in statuses.items()
        }
        self._notes += [
            f"{size - len(rows)} items of {name} are left out, as not all systems share them."
            for name, size in sizes.items()
            if size > len(rows)
        ]

    def _level_coverage(self) -> list[str]:
        """This metric skips items without probabilities, so all are scored on the same ones. Gives those left out."""
        size = len(self.items)
        unranked = [name for name, count in self._coverage.items() if count < LEAST_COVERAGE * size]
        shortfalls = [f"{name} has probabilities for {self._coverage[name]} of {size} items" for name in unranked]
        shared = np.all([sheet.has_probs for name, sheet in self.sheets.items() if name not in unranked], axis=0)
        if len(unranked) == len(self.names) or not shared.any():
            raise InputError(
                f"{METRICS[self.metric].title} cannot be ranked: {listing(shortfalls) or 'no item is shared'}."
            )
        self._notes += [f"{shortfall}, too few to rank its calibration error." for shortfall in shortfalls]
        if not shared.all():
            self._notes.append(f"Calibration error is over the {shared.sum()} items on which all have probabilities.")
        for name, sheet in self.sheets.items():
            self.sheets[name] = replace(sheet, calibrated_on=shared & (name not in unranked))
        return unranked

    def _score(
        self, sheets: Mapping[str, Sheet], rows: Array | None = None
    ) -> tuple[dict[Any, float], dict[Any, Array]]:
        names = list(sheets)
        groups = sheets[names[0]].groups[slice(None) if rows is None else rows]
        values: dict[Any, float] = {}
        draws: dict[Any, Array] = {}
        for start in range(0, len(names), _SYSTEMS_AT_ONCE):
            defined = {
                (name, metric): statistic
                for name in names[start : start + _SYSTEMS_AT_ONCE]
                for metric, statistic in statistics(
                    sheets[name] if rows is None else sheets[name].take(rows), self._only
                )[0].items()
            }
            values |= {key: value_of(statistic, len(groups)) for key, statistic in defined.items()}
            draws |= resample(defined, groups, RESAMPLES)
        return values, draws

    @cached_property
    def slices(self) -> dict[str, Array]:
        return {": ".join(name): rows for name, rows in slice_rows(self.items).items() if len(rows) < len(self.items)}

    def _slice_metric(self) -> str:
        """On a slice of one class, a single error would halve the macro-F1."""
        pure = any(len({self.items[row].gold.label for row in rows}) == 1 for rows in self.slices.values())
        return "accuracy" if pure and (self.ranking[0], "accuracy") in self.values else self.metric

    @cached_property
    def doubts(self) -> Array:
        return doubts([self.sheets[name] for name in self.ranking[:MOST_EXAMINED]])

    def _detection(self, sheet: Sheet) -> dict[str, object]:
        found = {name: value_of(each, len(self.items)) for name, each in statistics(sheet, DETECTION)[0].items()}
        restated = precision_at(sheet, self._prevalence) if self._prevalence else None
        return found | ({"precision_at_prevalence": value_of(restated, len(self.items))} if restated else {})

    def _systems(self) -> list[Scored]:
        def parts(values: dict[Any, float], draws: dict[Any, Array]) -> dict[str, dict[str, Any]]:
            described: dict[str, dict[str, Any]] = {name: {"intervals": {}} for name in self.names}
            for (name, metric), value in values.items():
                described[name][metric], described[name]["intervals"][metric] = value, interval(draws[name, metric])
            return described

        whole = parts(self.values, self.draws)
        sliced = {name: parts(*self._score(self.sheets, rows)) for name, rows in self.slices.items()}
        return [
            {"name": entrant.name, "imported": entrant.run is None}
            | self._detection(self.sheets[entrant.name])
            | whole[entrant.name]
            | {"slices": {name: scored[entrant.name] for name, scored in sliced.items()}}
            | {"counts": self.counts[entrant.name], "with_probabilities": self._coverage[entrant.name]}
            | _provenance(entrant)
            for entrant in self.field.entrants
        ]

    def _baseline_rows(self) -> list[Scored]:
        return [
            {
                "name": name,
                **baseline_scores(name, sheet, self._only),
                "slices": {
                    part: baseline_scores(name, sheet.take(rows), self._only) for part, rows in self.slices.items()
                },
            }
            for name, sheet in self.baselines.items()
        ]

    def _pairs(self) -> list[Pair]:
        ranked, best = [name for name in self.names if (name, self.metric) in self.values], self.ranking[0]
        family = len(ranked) * (len(ranked) - 1) // 2
        few = len(ranked) <= MOST_FULLY_PAIRED

        @lru_cache(MOST_FULLY_PAIRED)
        def prepared(name: str) -> tuple[Any, Array]:
            return statistics(self.sheets[name], frozenset({self._tested}))[0][self._tested], self.sheets[name].right

        pairs: list[Pair] = []
        groups = self.sheets[best].groups
        with one_thread():
            for a, b in combinations(ranked, 2) if few else ((best, other) for other in self.ranking[1:]):
                (first, a_right), (second, b_right) = prepared(a), prepared(b)
                only_a, only_b = int((a_right & ~b_right).sum()), int((b_right & ~a_right).sum())
                lead = self.values[a, self._tested] - self.values[b, self._tested]
                pairs.append(
                    {
                        "a": a,
                        "b": b,
                        "metric": self.metric,
                        "difference": self.values[a, self.metric] - self.values[b, self.metric],
                        "interval": interval(self.draws[a, self.metric] - self.draws[b, self.metric]),
                        "p_value": p_of_lead(first, second, groups, lead),
                        "p_holm": 1,
                        "significant": False,
                        "only_a_right": only_a,
                        "only_b_right": only_b,
                        "mcnemar_p": mcnemar(np.bincount(groups, a_right.astype(int) - b_right)),
                    }
                )
        corrected = holm([pair["p_value"] for pair in pairs], family)
        return [{**pair, "p_holm": p, "significant": p < LEVEL} for pair, p in zip(pairs, corrected, strict=True)]

    def _verdict(self, pairs: list[Pair], baselines: list[Scored]) -> str:
        best, title = self.ranking[0], METRICS[self.metric].title
        top = self.values[best, self.metric]
        if len(self.ranking) == 1:
            sentence = f"{quoted(best)} has {title} {top:.3f}."
        else:
            second = self.ranking[1]
            pair = next(pair for pair in pairs if {pair["a"], pair["b"]} == {best, second})
            sentence = (
                f"{quoted(best)} has the best {title}, {top:.3f}, against {self.values[second, self.metric]:.3f} for "
                f"{quoted(second)}; the gap is {'' if pair['significant'] else 'not '}significant "
                f"(Holm-corrected p = {pair['p_holm']:.2g})."
            )
            if self.values[best, self._tested] == self.values[second, self._tested]:
                sentence = f"{quoted(best)} and {quoted(second)} tie for the best {title}, {top:.3f}."
        known = [row for row in baselines if row.get(self.metric) is not None]
        flat = max(known, key=lambda row: self._sign * row[self.metric], default=None)
        if flat and self._sign * (flat[self.metric] - top) >= 0:
            sentence += f" No system beats the {flat['name']} baseline, {flat[self.metric]:.3f}."
        if failed := [name for name, counts in self.counts.items() if counts["error"]]:
            sentence = (
                f"Not final, as {listing(failed, 3)} {'has' if len(failed) == 1 else 'have'} items in error. {sentence}"
            )
        return sentence

    def result(self) -> Findings:
        systems, baselines, pairs = self._systems(), self._baseline_rows(), self._pairs()
        size, dataset, task = len(self.items), self.field.dataset, self.field.task
        notes = [f"{entrant.name}: {entrant.note}" for entrant in self.field.entrants if entrant.note]
        notes += [
            f"{name} is incomplete: {counts['error']} items are in error, and count as misses."
            for name, counts in self.counts.items()
            if counts["error"]
        ]
        notes += [
            f"{name} has probabilities for only {count} of its {self.counts[name]['ok']} answers. "
            "Its AUC ranks the others just on their side of 0.5."
            for name, count in self._coverage.items()
            if 0 < count < self.counts[name]["ok"]
        ]
        if (units := len(np.unique(self.sheets[self.names[0]].groups))) < size:
            notes.append(f"Intervals and tests take the {units:,} groups as their units, not the items.")
        suspects = np.argsort(-self.doubts, kind="stable")[: min(_MOST_SUSPECTS, np.count_nonzero(self.doubts))]
        best, examined = leaderboard(task, dataset), {name: self.sheets[name] for name in self.ranking[:MOST_EXAMINED]}
        result: Findings = {
            "verdict": self._verdict(pairs, baselines),
            "dataset": dataset["name"],
            "split": dataset["split"],
            "task": task.name,
            "protocol": rules_of(task, dataset["subject"]).statement,
            "metric": self.metric,
            "n": size,
            "slices": {name: len(rows) for name, rows in self.slices.items()},
            "slice_metric": self._slice_metric(),
            "languages": sorted(self.slices.keys() & {item.lang for item in self.items}),
            "ranking": self.ranking,
            "systems": systems,
            "baselines": baselines,
            "pairs": pairs,
            "bootstrap": {"resamples": RESAMPLES, "seed": SEED},
            "notes": [*notes, *self._notes, *dataset["notes"]],
            "worst_slices": worst_slices(self.sheets[self.ranking[0]], self.slices) if self.slices else [],
            "human_ceiling": human_ceiling(task, self.items, examined),
            "suspects": [self.items[row].id for row in suspects],
            "prevalence": self._prevalence,
        }
        return {**result, "published": [best]} if best else result


def _provenance(entrant: Entrant) -> dict[str, object]:
    manifest = entrant.run.manifest if entrant.run else None
    usage, fitting = (manifest["usage"], manifest.get("fitting")) if manifest else (None, None)
    by_order = manifest.get("macro_f1_by_order") if manifest else None
    return {
        "cost": usage and usage.get("cost"),
        "seconds": usage and usage.get("seconds"),
        "per_million": per_million(usage, entrant.run.metrics["n"]) if usage and entrant.run else {},
        "fitting_cost": fitting and fitting.get("cost"),
        "fitting_seconds": fitting and fitting.get("seconds"),
        "served_by": manifest.get("served_by", []) if manifest else [],
        "macro_f1_over_orders": [min(by_order), max(by_order)] if by_order else None,
    }


def quoted(name: str) -> str:
    return f"'{name}'" if " " in name else name
