"""Several systems on the same items: scores with intervals, and paired tests."""

from collections import Counter
from itertools import combinations
from typing import Any

from harness.alignment import align
from harness.core import STATUSES
from harness.entrants import Field
from harness.errors import InputError, listing, nearest
from harness.metrics.bootstrap import SEED, interval, resample
from harness.metrics.sheet import Array, Sheet, sheet_of
from harness.metrics.significance import LEVEL, holm, mcnemar, paired_p_value
from harness.metrics.statistics import statistics, value_of
from harness.metrics.summary import (
    LOWER_IS_BETTER,
    RESAMPLES,
    SOFT_METRICS,
    TITLES,
    baseline_sheets,
    language_rows,
    scores,
)

TEST_RESAMPLES = 10_000
SHOWN = frozenset({"accuracy", "macro_f1", "auc", "mami_b", "icm_norm", "icm_soft_norm"})
_UNFLOORED = {"icm_norm": "icm", "icm_soft_norm": "icm_soft"}  # a floor at 0 would hide differences


class Comparison:
    def __init__(self, field: Field, metric: str = "macro_f1", common: bool = False) -> None:
        check_metric(metric)
        self.field, self.metric = field, metric
        advice = "Add --common to compare them on the items that they share."
        named = {entrant.name: entrant.records for entrant in field.entrants}
        split = {f"the {field.dataset['split']} split of {field.dataset['name']}": field.split} if field.split else {}
        aligned = align(named | split, common, advice)
        self.names, self.records = list(named), {name: aligned[name] for name in named}
        self.items = self.records[self.names[0]]
        self.sheets = {name: sheet_of(field.task, records) for name, records in self.records.items()}
        first = self.sheets[self.names[0]]
        if not first.has_gold.any():
            raise InputError(f"The items of {listing(self.names)} have no gold labels to compare on.")
        self.baselines = baseline_sheets(first, field.baseline) if field.baseline else {}
        # Holm multiplies the smallest possible p-value, 2 / resamples, by the number of pairs.
        self.resamples = max(TEST_RESAMPLES, 25 * len(self.names) * (len(self.names) - 1))
        self._tested = _UNFLOORED.get(metric, metric)
        self._only = SHOWN | {metric, self._tested}
        self._sign = -1 if metric in LOWER_IS_BETTER else 1
        self.values, self.draws = self._score(self.sheets, self.resamples)
        if lacking := [name for name in self.names if (name, metric) not in self.values]:
            raise InputError(f"{TITLES[metric]} has no value for {listing(lacking)}. Choose another --metric.")
        self.ranking = sorted(self.names, key=lambda name: (-self._sign * self.values[name, self._tested], name))

    def _score(self, sheets: dict[str, Sheet], resamples: int) -> tuple[dict[Any, float], dict[Any, Array]]:
        size = len(next(iter(sheets.values())).gold)
        defined = {
            (name, metric): statistic
            for name, sheet in sheets.items()
            for metric, statistic in statistics(sheet, self._only)[0].items()
        }
        return {key: value_of(statistic, size) for key, statistic in defined.items()}, resample(
            defined, size, resamples
        )

    def _slices(self) -> dict[str, Array]:
        languages = language_rows([record.lang for record in self.items])
        return languages if len(languages) > 1 else {}

    def _systems(self) -> list[dict[str, Any]]:
        def part(name: str, values: dict[Any, float], draws: dict[Any, Array]) -> dict[str, Any]:
            metrics = [metric for owner, metric in values if owner == name]
            intervals = {metric: interval(draws[name, metric]) for metric in metrics}
            return {metric: values[name, metric] for metric in metrics} | {"intervals": intervals}

        sliced = {
            lang: self._score({name: sheet.take(rows) for name, sheet in self.sheets.items()}, RESAMPLES)
            for lang, rows in self._slices().items()
        }
        systems = []
        for entrant in self.field.entrants:
            name, usage = entrant.name, entrant.run.manifest["usage"] if entrant.run else {}
            counts = Counter(record.status for record in self.records[name])
            by_order = entrant.run and entrant.run.manifest.get("macro_f1_by_order")
            systems.append(
                {"name": name, "imported": entrant.run is None, **part(name, self.values, self.draws)}
                | {"slices": {lang: part(name, *scored) for lang, scored in sliced.items()}}
                | {"counts": {status: counts[status] for status in STATUSES}}
                | {"cost": usage.get("cost"), "seconds": usage.get("seconds")}
                | {"macro_f1_over_orders": [min(by_order), max(by_order)] if by_order else None}
            )
        return systems

    def _baseline_rows(self) -> list[dict[str, Any]]:
        rows = []
        for name, sheet in self.baselines.items():
            only = self._only & SOFT_METRICS if name == "constant" else self._only
            slices = {lang: scores(sheet.take(part), only=only) for lang, part in self._slices().items()}
            rows.append({"name": name, **scores(sheet, only=only), "slices": slices})
        return rows

    def _pairs(self) -> list[dict[str, Any]]:
        right, pairs = {name: sheet.right for name, sheet in self.sheets.items()}, []
        for a, b in combinations(self.names, 2):
            only_a, only_b = int((right[a] & ~right[b]).sum()), int((right[b] & ~right[a]).sum())
            pairs.append(
                {
                    "a": a,
                    "b": b,
                    "metric": self.metric,
                    "difference": self.values[a, self.metric] - self.values[b, self.metric],
                    "interval": interval(self.draws[a, self.metric] - self.draws[b, self.metric]),
                    "p_value": paired_p_value(self.draws[a, self._tested] - self.draws[b, self._tested]),
                    "only_a_right": only_a,
                    "only_b_right": only_b,
                    "mcnemar_p": mcnemar(only_a, only_b),
                }
            )
        corrected = holm([pair["p_value"] for pair in pairs])  # type: ignore[misc]
        return [pair | {"p_holm": p, "significant": p < LEVEL} for pair, p in zip(pairs, corrected, strict=True)]

    def _verdict(self, pairs: list[dict[str, Any]], baselines: list[dict[str, Any]]) -> str:
        best, title = self.ranking[0], TITLES[self.metric]
        top = self.values[best, self.metric]
        if len(self.ranking) == 1:
            sentence = f"{quoted(best)} has {title} {top:.3f}."
        else:
            second = self.ranking[1]
            pair = next(pair for pair in pairs if {pair["a"], pair["b"]} == {best, second})
            at_floor = pair["p_value"] < 3 / self.resamples
            sentence = (
                f"{quoted(best)} has the best {title}, {top:.3f}, against {self.values[second, self.metric]:.3f} for "
                f"{quoted(second)}; the gap is {'' if pair['significant'] else 'not '}significant "
                f"(Holm-corrected p {'at most' if at_floor else '='} {pair['p_holm']:.2g})."
            )
            if self.values[best, self._tested] == self.values[second, self._tested]:
                sentence = f"{quoted(best)} and {quoted(second)} tie for the best {title}, {top:.3f}."
        known = [row for row in baselines if row.get(self.metric) is not None]
        if (flat := max(known, key=lambda row: self._sign * row[self.metric], default=None)) and self._sign * (
            flat[self.metric] - top
        ) >= 0:
            sentence += f" No system beats the {flat['name']} baseline, {flat[self.metric]:.3f}."
        return sentence

    def result(self) -> dict[str, Any]:
        systems, baselines, pairs = self._systems(), self._baseline_rows(), self._pairs()
        size, dataset = len(self.items), self.field.dataset
        notes = [
            f"{s['name']} is incomplete: {s['counts']['error']} items are in error, and count as misses."
            for s in systems
            if s["counts"]["error"]
        ]
        notes += [
            f"{len(entrant.records) - size} items of {entrant.name} are left out, as not all runs share them."
            for entrant in self.field.entrants
            if len(entrant.records) > size
        ]
        if len(self.field.split) > size:
            notes.append(f"{len(self.field.split) - size} items of the split are left out, as a file lacks them.")
        return {
            "verdict": self._verdict(pairs, baselines),
            "dataset": dataset["name"],
            "split": dataset["split"],
            "task": self.field.task.name,
            "metric": self.metric,
            "n": size,
            "slices": {lang: len(rows) for lang, rows in self._slices().items()},
            "ranking": self.ranking,
            "systems": systems,
            "baselines": baselines,
            "pairs": pairs,
            "bootstrap": {"resamples": self.resamples, "slice_resamples": RESAMPLES, "seed": SEED},
            "notes": [*notes, *dataset["notes"]],
        }


def quoted(name: str) -> str:
    return f"'{name}'" if " " in name else name


def check_metric(metric: str) -> None:
    if metric not in TITLES:
        raise InputError(f"Unknown metric '{metric}'. {nearest(metric, TITLES)}")
