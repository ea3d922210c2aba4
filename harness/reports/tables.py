"""A comparison's results laid out as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from harness.core import STATUSES
from harness.metrics.summary import LOWER_IS_BETTER, TITLES

Result = Mapping[str, Any]
_LANGUAGES = {"en": "English", "es": "Spanish"}
_PER_LANGUAGE = ("accuracy", "macro_f1", "auc")


@dataclass(frozen=True)
class Figure:
    """A number in a table."""

    value: float | None
    interval: Sequence[float] | None = None
    style: str = ".3f"
    best: bool = False

    @property
    def text(self) -> str:
        return "–" if self.value is None else format(self.value, self.style)

    @property
    def bounds(self) -> str:
        return f"[{self.interval[0]:.3f}, {self.interval[1]:.3f}]" if self.interval else ""


Cell = str | Figure


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    caption: str
    header: list[str]
    sections: list[list[list[Cell]]]  # rows, with a rule between sections
    groups: list[tuple[str, int]] = field(default_factory=list)  # headings that span columns
    protocol: str | None = None  # of the gold labels, where a benchmark has more than one

    @property
    def full_caption(self) -> str:
        return f"{self.caption} Gold: {self.protocol}." if self.protocol else self.caption

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for section in self.sections for row in section]

    @property
    def flat_header(self) -> list[str]:
        above = [title for title, span in self.groups for _ in range(span)] or [""] * len(self.header)
        return [f"{group} {name}".strip() for group, name in zip(above, self.header, strict=True)]

    @property
    def numeric(self) -> list[bool]:
        return [isinstance(cell, Figure) for cell in self.rows[0]]


def _ranked(result: Result) -> list[Result]:
    places = {name: place for place, name in enumerate(result["ranking"])}
    return sorted(result["systems"], key=lambda system: places.get(system["name"], len(places)))


def scores_table(result: Result) -> Table:
    systems = _ranked(result)
    shown = {*_PER_LANGUAGE, "mami_b", "icm_norm", "icm_soft_norm", result["metric"]}
    overall = [name for name in TITLES if name in shown and any(name in system for system in systems)]
    sliced = [name for name in _PER_LANGUAGE if name in overall]
    columns = [(None, name) for name in overall] + [(lang, name) for lang in result["slices"] for name in sliced]

    def part(row: Result, lang: str | None) -> Result:
        return row["slices"].get(lang, {}) if lang else row

    @cache
    def top(lang: str | None, metric: str) -> float | None:
        rivals = {part(system, lang)[metric] for system in systems if metric in part(system, lang)}
        return (min if metric in LOWER_IS_BETTER else max)(rivals) if len(rivals) > 1 else None

    def cell(row: Result, lang: str | None, metric: str) -> Figure:
        value = part(row, lang).get(metric)
        best = "counts" in row and value is not None and value == top(lang, metric)
        return Figure(value, part(row, lang).get("intervals", {}).get(metric), best=best)

    baselines = [row | {"name": f"{row['name'].capitalize()} baseline"} for row in result["baselines"]]
    sections: list[list[list[Cell]]] = [
        [[row["name"], *(cell(row, *column) for column in columns)] for row in rows]
        for rows in (systems, baselines, result.get("published", []))
        if rows
    ]
    languages = [(f"{_LANGUAGES.get(lang, lang)} ({n})", len(sliced)) for lang, n in result["slices"].items()]
    return Table(
        "scores",
        f"{result['task'].capitalize()} on {result['n']:,} {result['split']} items of {result['dataset']}, with 95% "
        "bootstrap intervals. The best system of each column is in bold.",
        ["System", *(TITLES[metric] for _, metric in columns)],
        sections,
        [("", 1), (f"All ({result['n']})", len(overall)), *languages] if languages else [],
    )


def status_table(result: Result) -> Table:
    orders = any(system["macro_f1_over_orders"] for system in result["systems"])
    fitted = any(system["fitting_seconds"] for system in result["systems"])
    rows: list[list[Cell]] = []
    for system in _ranked(result):
        spread = system["macro_f1_over_orders"]
        rows.append(
            [
                system["name"],
                *(Figure(system["counts"][status], style="d") for status in STATUSES),
                Figure(system["with_probabilities"], style="d"),
                Figure(system["cost"], style=".4f"),
                Figure(system["seconds"], style=".1f"),
                *[Figure(system["fitting_cost"], style=".4f"), Figure(system["fitting_seconds"], style=".1f")] * fitted,
                *([f"{spread[0]:.3f} to {spread[1]:.3f}" if spread else "–"] if orders else []),
            ]
        )
    header = ["System", "Answered", "Unparsed", "Refused", "Error", "With probabilities", "USD", "Seconds"]
    header += ["Fitting USD", "Fitting seconds"] * fitted
    caption = (
        "Items without an answer count as misses. Stored replies count with the cost and time that they first "
        "took; reused embeddings add no time."
    )
    return Table("status", caption, header + ["Macro-F1 over meme orders"] * orders, [rows])


def pairs_table(result: Result) -> Table:
    rows: list[list[Cell]] = [
        [
            pair["a"],
            pair["b"],
            Figure(pair["difference"], pair["interval"], "+.3f", pair["significant"]),
            *(Figure(pair[key], style=".2g") for key in ("p_value", "p_holm", "mcnemar_p")),
        ]
        for pair in result["pairs"]
    ]
    caption = (
        f"Paired permutation test on {TITLES[result['metric']]}, two-sided, with a 95% bootstrap interval. "
        "Bold: significant at 0.05 after Holm's correction. McNemar's exact test is on accuracy, uncorrected."
    )
    return Table("pairs", caption, ["A", "B", "A minus B", "p", "Holm p", "McNemar p"], [rows])


def ablation_tables(result: Result) -> list[Table]:
    title = TITLES[result["metric"]]
    effects: list[list[Cell]] = [
        [
            e["factor"],
            e["level"],
            e["against"],
            Figure(e["effect"], e["interval"], "+.3f"),
            Figure(e["pairs"], style="d"),
        ]
        for e in result["effects"]
    ]
    chosen = result["best"] and result["best"]["name"]
    cells: list[list[Cell]] = [
        [cell["name"], Figure(cell["validation"], best=cell["name"] == chosen), Figure(cell["test"])]
        for cell in result["cells"]
    ]
    seeds: list[list[Cell]] = [
        [s["name"], Figure(s["seeds"], style="d"), *(Figure(s[key]) for key in ("mean", "deviation", "low", "high"))]
        for s in result["seed_spread"]
    ]
    return [
        Table(
            "effects",
            f"The change in {title}, averaged over pairs of cells that differ in that factor alone, with a 95% "
            "interval over items.",
            ["Factor", "Level", "Against", "Effect", "Pairs"],
            [effects],
        ),
        Table("seeds", f"{title} over example seeds.", ["Cell", "Seeds", "Mean", "SD", "Lowest", "Highest"], [seeds]),
        Table(
            "cells",
            f"{title} of every cell. Bold: chosen on validation.",
            ["Cell", "Validation", result["split"].capitalize()],
            [cells],
        ),
    ]


def tables_of(result: Result) -> dict[str, Table]:
    tables = [scores_table(result), status_table(result), pairs_table(result)]
    tables += ablation_tables(result) if "grid" in result else []
    return {table.name: replace(table, protocol=result["protocol"]) for table in tables if table.rows}
