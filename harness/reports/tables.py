"""A comparison's results laid out as tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from harness.core.predictions import STATUSES
from harness.scoring.detection import DETECTION
from harness.scoring.registry import METRICS, in_order, metrics_that_are
from harness.scoring.significance import LEVEL
from harness.studies.findings import Findings, Scored

_LANGUAGES = {"en": "English", "es": "Spanish"}
_MOST_SLICED, _MOST_WEAK = 8, 10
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


def _ranked(result: Findings) -> list[Scored]:
    places = {name: place for place, name in enumerate(result["ranking"])}
    return sorted(result["systems"], key=lambda system: places.get(system["name"], len(places)))


def scores_table(result: Findings) -> Table:
    systems = _ranked(result)
    shown = in_order({*metrics_that_are("headline"), result["metric"]})
    overall = [name for name in shown if any(name in system for system in systems)]
    sliced = [name for name in _PER_LANGUAGE if name in overall]
    columns = [(None, name) for name in overall] + [(lang, name) for lang in result["languages"] for name in sliced]

    def part(row: Scored, lang: str | None) -> Scored:
        return row["slices"].get(lang, {}) if lang else row

    @cache
    def top(lang: str | None, metric: str) -> float | None:
        rivals = {part(system, lang)[metric] for system in systems if metric in part(system, lang)}
        return (min if METRICS[metric].lower_is_better else max)(rivals) if len(rivals) > 1 else None

    def cell(row: Scored, lang: str | None, metric: str) -> Figure:
        value = part(row, lang).get(metric)
        best = "counts" in row and value is not None and value == top(lang, metric)
        return Figure(value, part(row, lang).get("intervals", {}).get(metric), best=best)

    baselines = [{**row, "name": f"{row['name'].capitalize()} baseline"} for row in result["baselines"]]
    sections: list[list[list[Cell]]] = [
        [[row["name"], *(cell(row, *column) for column in columns)] for row in rows]
        for rows in (systems, baselines, result.get("published", []))
        if rows
    ]
    languages = [
        (f"{_LANGUAGES.get(lang, lang)} ({result['slices'][lang]})", len(sliced)) for lang in result["languages"]
    ]
    return Table(
        "scores",
        f"{result['task'].capitalize()} on {result['n']:,} {result['split']} items of {result['dataset']}, with 95% "
        "bootstrap intervals." + " The best system of each column is in bold." * (len(result["systems"]) > 1),
        ["System", *(METRICS[metric].title for _, metric in columns)],
        sections,
        [("", 1), (f"All ({result['n']})", len(overall)), *languages] if languages else [],
    )


def slices_table(result: Findings) -> Table:
    systems, metric = _ranked(result)[:_MOST_SLICED], result["slice_metric"]

    def cell(part: Scored) -> Figure:
        return Figure(part.get(metric), part["intervals"].get(metric))

    rows: list[list[Cell]] = [
        [name, Figure(size, style="d"), *(cell(system["slices"][name]) for system in systems)]
        for name, size in result["slices"].items()
        if name not in result["languages"]
    ]
    caption = f"{METRICS[metric].title} on each slice, with 95% bootstrap intervals."
    caption += f" The best {_MOST_SLICED} systems are shown." * (len(result["systems"]) > _MOST_SLICED)
    return Table("slices", caption, ["Slice", "Items", *(system["name"] for system in systems)], [rows])


def detection_table(result: Findings) -> Table:
    names = {name: METRICS[name].title for name in in_order(DETECTION)}
    if share := result["prevalence"]:
        names["precision_at_prevalence"] = f"Precision at {100 * share:g}% YES"
    names = {name: title for name, title in names.items() if any(name in system for system in result["systems"])}
    rows: list[list[Cell]] = [
        [
            system["name"],
            *(Figure(system.get(name)) for name in names),
            Figure(system["per_million"].get("usd"), style=",.2f"),
            Figure(system["per_million"].get("hours"), style=",.1f"),
        ]
        for system in _ranked(result)
    ]
    caption = f"{'Finding YES, and what' if names else 'What'} a million items would take at the run's own rate."
    return Table("detection", caption, ["System", *names.values(), "USD a million", "Hours a million"], [rows])


def worst_table(result: Findings) -> Table:
    rows: list[list[Cell]] = [
        [
            each["name"],
            Figure(each["n"], style="d"),
            Figure(each["accuracy"], each["interval"], best=each["p_holm"] < LEVEL),
            Figure(each["rest"]),
            Figure(each["p_holm"], style=".2g"),
        ]
        for each in result["worst_slices"][:_MOST_WEAK]
    ]
    caption = (
        f"The weakest slices of {result['ranking'][0]}. The 95% intervals hold for all {len(result['worst_slices'])} "
        "at once. Bold: worse than the other items, after Holm's correction."
    )
    return Table("worst-slices", caption, ["Slice", "Items", "Accuracy", "Other items", "Holm p"], [rows])


def ceiling_table(result: Findings) -> Table:
    rows: list[list[Cell]] = [
        [row["name"], *(Figure(row.get(name), row["intervals"].get(name)) for name in ("accuracy", "macro_f1"))]
        for row in result["human_ceiling"]
    ]
    caption = (
        "The human ceiling: each vote against the majority of that item's other votes, leaving out ties, and each "
        "system against the same majorities."
    )
    return Table("human-ceiling", caption, ["Who", "Accuracy", "Macro-F1"], [rows[:1], rows[1:]])


def status_table(result: Findings) -> Table:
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
        "Items without an answer count as misses. Stored replies and embeddings count with the cost and time "
        "that they first took."
    )
    return Table("status", caption, header + ["Macro-F1 over meme orders"] * orders, [rows])


def pairs_table(result: Findings) -> Table:
    rows: list[list[Cell]] = [
        [
            pair["a"],
            pair["b"],
            Figure(pair["difference"], pair["interval"], "+.3f", pair["significant"]),
            *(Figure(p, style=".2g") for p in (pair["p_value"], pair["p_holm"], pair["mcnemar_p"])),
        ]
        for pair in result["pairs"]
    ]
    caption = (
        f"Paired permutation test on {METRICS[result['metric']].title}, two-sided, with a 95% bootstrap interval. "
        "Bold: significant at 0.05 after Holm's correction. McNemar's exact test is on accuracy, uncorrected."
    )
    return Table("pairs", caption, ["A", "B", "A minus B", "p", "Holm p", "McNemar p"], [rows])


def ablation_tables(result: Findings) -> list[Table]:
    title = METRICS[result["metric"]].title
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
        [s["name"], Figure(s["seeds"], style="d"), *map(Figure, (s["mean"], s["deviation"], s["low"], s["high"]))]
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


def search_table(result: Findings) -> Table:
    rows: list[list[Cell]] = [
        [
            trial["name"],
            trial["outcome"],
            Figure(trial["items"], style="d"),
            Figure(trial["score"], best=trial["outcome"] == "winner"),
            Figure(trial["tokens_per_item"], style=".0f"),
            Figure(trial["usd_per_item"] and trial["usd_per_item"] * 1e6, style=",.2f"),
        ]
        for trial in result.get("search", [])
    ]
    title = METRICS[result["metric"]].title
    caption = (
        f"{title} on the validation items that each candidate saw. Of those level with the best, within one standard "
        "error, the cheapest wins. These scores chose the winner, so report its test score."
    )
    return Table("search", caption, ["Candidate", "Outcome", "Items", title, "Tokens an item", "USD a million"], [rows])


def tables_of(result: Findings) -> dict[str, Table]:
    tables = [
        scores_table(result),
        slices_table(result),
        detection_table(result),
        worst_table(result),
        status_table(result),
        pairs_table(result),
        search_table(result),
    ]
    tables += ablation_tables(result) if "grid" in result else []
    tables = [*(replace(table, protocol=result["protocol"]) for table in tables), ceiling_table(result)]
    return {table.name: table for table in tables if table.rows}
