"""Several systems on the same items: scores with intervals, and paired tests."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from harness.alignment import Lineup
from harness.core import STATUSES
from harness.entrants import Entrant, Field
from harness.errors import InputError, listing, nearest
from harness.metrics.bootstrap import SEED, interval, one_thread, resample
from harness.metrics.sheet import Array, Sheet, sheet_of
from harness.metrics.significance import LEVEL, holm, mcnemar, paired_p_value
from harness.metrics.statistics import LEAST_COVERAGE, statistics, value_of
from harness.metrics.summary import (
    LOWER_IS_BETTER,
    RESAMPLES,
    SOFT_METRICS,
    TITLES,
    baseline_sheets,
    language_rows,
    scores,
)

SHOWN = frozenset({"accuracy", "macro_f1", "auc", "mami_b", "icm_norm", "icm_soft_norm"})
MOST_FULLY_PAIRED = 100  # of more systems, only the best is tested against each other one
_UNFLOORED = {"icm_norm": "icm", "icm_soft_norm": "icm_soft"}  # a floor at 0 would hide differences
_SYSTEMS_AT_ONCE = 25
_PROTOCOLS = {
    "memeweaver": "MemeWeaver protocol (ties are sexist); ICM by the official protocol (ties dropped)",
    "official": "Official protocol (ties dropped)",
}


class Comparison:
    def __init__(self, field: Field, metric: str = "macro_f1", common: bool = False) -> None:
        check_metric(metric)
        self.field, self.metric, self.names = field, metric, [entrant.name for entrant in field.entrants]
        self._notes: list[str] = []
        self._line_up(common)
        first = self.sheets[self.names[0]]
        if not first.has_gold.any():
            raise InputError(f"The items of {listing(self.names)} have no gold labels to compare on.")
        self.baselines = baseline_sheets(first, field.baseline) if field.baseline else {}
        self._tested = _UNFLOORED.get(metric, metric)
        self._only = SHOWN | {metric, self._tested}
        self._sign = -1 if metric in LOWER_IS_BETTER else 1
        self._coverage = {name: int(sheet.has_probs.sum()) for name, sheet in self.sheets.items()}
        unranked = self._level_coverage() if metric == "calibration_error" else []
        self.values, self.draws = self._score(self.sheets)
        if lacking := [name for name in self.names if (name, metric) not in self.values and name not in unranked]:
            raise InputError(f"{TITLES[metric]} has no value for {listing(lacking)}. Choose another --metric.")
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
        self._counts = {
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
            raise InputError(f"{TITLES[self.metric]} cannot be ranked: {listing(shortfalls) or 'no item is shared'}.")
        self._notes += [f"{shortfall}, too few to rank its calibration error." for shortfall in shortfalls]
        if not shared.all():
            self._notes.append(f"Calibration error is over the {shared.sum()} items on which all have probabilities.")
        for name, sheet in self.sheets.items():
            self.sheets[name] = replace(sheet, calibrated_on=shared & (name not in unranked))
        return unranked

    def _score(
        self, sheets: Mapping[str, Sheet], rows: Array | None = None
    ) -> tuple[dict[Any, float], dict[Any, Array]]:
        size, names = len(self.items if rows is None else rows), list(sheets)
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
            values |= {key: value_of(statistic, size) for key, statistic in defined.items()}
            draws |= resample(defined, size, RESAMPLES)
        return values, draws

    def _slices(self) -> dict[str, Array]:
        languages = language_rows([record.lang for record in self.items])
        return languages if len(languages) > 1 else {}

    def _systems(self) -> list[dict[str, Any]]:
        def parts(values: dict[Any, float], draws: dict[Any, Array]) -> dict[str, dict[str, Any]]:
            described: dict[str, dict[str, Any]] = {name: {"intervals": {}} for name in self.names}
            for (name, metric), value in values.items():
                described[name][metric], described[name]["intervals"][metric] = value, interval(draws[name, metric])
            return described

        whole = parts(self.values, self.draws)
        sliced = {lang: parts(*self._score(self.sheets, rows)) for lang, rows in self._slices().items()}
        return [
            {"name": entrant.name, "imported": entrant.run is None, **whole[entrant.name]}
            | {"slices": {lang: scored[entrant.name] for lang, scored in sliced.items()}}
            | {"counts": self._counts[entrant.name], "with_probabilities": self._coverage[entrant.name]}
            | _provenance(entrant)
            for entrant in self.field.entrants
        ]

    def _baseline_rows(self) -> list[dict[str, Any]]:
        rows = []
        for name, sheet in self.baselines.items():
            only = self._only & SOFT_METRICS if name == "constant" else self._only
            slices = {lang: scores(sheet.take(part), only=only) for lang, part in self._slices().items()}
            rows.append({"name": name, **scores(sheet, only=only), "slices": slices})
        return rows

    def _pairs(self) -> list[dict[str, Any]]:
        ranked, best = [name for name in self.names if (name, self.metric) in self.values], self.ranking[0]
        family = len(ranked) * (len(ranked) - 1) // 2
        few = len(ranked) <= MOST_FULLY_PAIRED

        @lru_cache(MOST_FULLY_PAIRED)
        def prepared(name: str) -> tuple[Any, Array]:
            return statistics(self.sheets[name], frozenset({self._tested}))[0][self._tested], self.sheets[name].right

        pairs: list[dict[str, Any]] = []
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
                        "p_value": paired_p_value(first.contrast(second), lead),
                        "only_a_right": only_a,
                        "only_b_right": only_b,
                        "mcnemar_p": mcnemar(only_a, only_b),
                    }
                )
        corrected = holm([pair["p_value"] for pair in pairs], family)
        return [pair | {"p_holm": p, "significant": p < LEVEL} for pair, p in zip(pairs, corrected, strict=True)]

    def _verdict(self, pairs: list[dict[str, Any]], baselines: list[dict[str, Any]]) -> str:
        best, title = self.ranking[0], TITLES[self.metric]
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
        if failed := [name for name, counts in self._counts.items() if counts["error"]]:
            sentence = (
                f"Not final, as {listing(failed, 3)} {'has' if len(failed) == 1 else 'have'} items in error. {sentence}"
            )
        return sentence

    def result(self) -> dict[str, Any]:
        systems, baselines, pairs = self._systems(), self._baseline_rows(), self._pairs()
        size, dataset, task = len(self.items), self.field.dataset, self.field.task
        notes = [f"{entrant.name}: {entrant.note}" for entrant in self.field.entrants if entrant.note]
        notes += [
            f"{name} is incomplete: {counts['error']} items are in error, and count as misses."
            for name, counts in self._counts.items()
            if counts["error"]
        ]
        notes += [
            f"{name} has probabilities for only {count} of its {self._counts[name]['ok']} answers. "
            "Its AUC ranks the others just on their side of 0.5."
            for name, count in self._coverage.items()
            if 0 < count < self._counts[name]["ok"]
        ]
        ties_stay = task.name == "identification" and dataset["subject"] == "meme"
        return {
            "verdict": self._verdict(pairs, baselines),
            "dataset": dataset["name"],
            "split": dataset["split"],
            "task": task.name,
            "protocol": _PROTOCOLS["memeweaver" if ties_stay else "official"] if task.benchmark == "exist" else None,
            "metric": self.metric,
            "n": size,
            "slices": {lang: len(rows) for lang, rows in self._slices().items()},
            "ranking": self.ranking,
            "systems": systems,
            "baselines": baselines,
            "pairs": pairs,
            "bootstrap": {"resamples": RESAMPLES, "seed": SEED},
            "notes": [*notes, *self._notes, *dataset["notes"]],
        }


def _provenance(entrant: Entrant) -> dict[str, Any]:
    manifest = entrant.run.manifest if entrant.run else {}
    usage, fitting, by_order = (
        manifest.get("usage", {}),
        manifest.get("fitting") or {},
        manifest.get("macro_f1_by_order"),
    )
    return {
        "cost": usage.get("cost"),
        "seconds": usage.get("seconds"),
        "fitting_cost": fitting.get("cost"),
        "fitting_seconds": fitting.get("seconds"),
        "served_by": manifest.get("served_by", []),
        "macro_f1_over_orders": [min(by_order), max(by_order)] if by_order else None,
    }


def quoted(name: str) -> str:
    return f"'{name}'" if " " in name else name


def check_metric(metric: str) -> None:
    if metric not in TITLES:
        raise InputError(f"Unknown metric '{metric}'. {nearest(metric, TITLES)}")
