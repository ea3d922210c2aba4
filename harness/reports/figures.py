"""The figures of a comparison."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.comparison import Comparison
from harness.metrics.sheet import Array, Sheet
from harness.metrics.statistics import ranking_scores
from harness.metrics.summary import TITLES
from harness.reports.plotting import COLOURS, drawing, legend, wrapped

Result = Mapping[str, Any]
Curve = tuple[Array, Array]
_MOST_CURVES = len(COLOURS)
_MOST_ROWS = 40
_BINS = 10


def draw_figures(comparison: Comparison, result: Result, folder: Path) -> dict[str, str]:
    """Draws those that apply; gives each one's caption by its file's stem."""
    title, names = TITLES[result["metric"]], comparison.ranking[:_MOST_CURVES]
    which = f" The best {len(names)} systems are drawn." if len(names) < len(comparison.names) else ""
    _intervals(result, folder / "intervals")
    captions = {"intervals": f"{title} with 95% intervals. Whether two systems differ is for the paired test to say."}
    if len(comparison.ranking) > _MOST_ROWS:
        captions["intervals"] += f" The best {_MOST_ROWS} systems are drawn."
    if result.get("factors") and _heat_map(result, folder / "heat-map"):
        captions["heat-map"] = f"{title} of each cell, as a mean over seeds."
    kinds: list[tuple[str, Callable[[Sheet], Curve | None], str, str, str]] = [
        ("roc", _roc, "False positive rate", "True positive rate", "ROC curves for YES against NO."),
        ("reliability", _reliability, "Predicted P(YES)", "Share that is YES", "Reliability, in ten equal bins."),
        (
            "agreement",
            _by_agreement,
            "Annotators agreeing on YES or NO",
            "Accuracy",
            "Accuracy by annotator agreement.",
        ),
    ]
    for stem, curve_of, x_title, y_title, caption in kinds:
        if curves := {name: curve for name in names if (curve := curve_of(comparison.sheets[name]))}:
            with drawing(folder / stem, height=3 + 0.17 * len(curves)) as figure:
                axes = figure.subplots()
                if stem != "agreement":
                    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
                marker = "" if stem == "roc" else "o"
                lines = [
                    axes.plot(*c, marker=marker, ms=3, color=COLOURS[names.index(n)])[0] for n, c in curves.items()
                ]
                axes.set(xlabel=x_title, ylabel=y_title, ylim=(-0.02, 1.02))
                legend(figure, lines, list(curves))
            captions[stem] = caption + which
    systems = {system["name"]: system for system in result["systems"]}
    for key, unit in (("cost", "USD"), ("seconds", "Seconds")):
        if priced := [name for name in names if systems[name][key]]:
            with drawing(folder / key, height=3 + 0.17 * len(priced)) as figure:
                axes = figure.subplots()
                points = [
                    axes.plot(systems[n][key], systems[n][result["metric"]], "o", color=COLOURS[names.index(n)])[0]
                    for n in priced
                ]
                axes.set(
                    xlabel=f"{unit} for the run", ylabel=title, xlim=(0, 1.08 * max(systems[n][key] for n in priced))
                )
                legend(figure, points, priced)
            captions[key] = f"{title} against {'cost' if key == 'cost' else 'time'}.{which}"
    return captions


def _intervals(result: Result, path: Path) -> None:
    metric, systems = result["metric"], {system["name"]: system for system in result["systems"]}
    labels = [wrapped(name) for name in result["ranking"][:_MOST_ROWS]]
    row_height = 0.12 + 0.14 * max(label.count("\n") + 1 for label in labels)
    with drawing(path, 5.6, 1 + row_height * len(labels)) as figure:
        axes, rows = figure.subplots(), range(len(labels))
        ranked = [systems[name] for name in result["ranking"][:_MOST_ROWS]]
        axes.hlines(rows, *np.array([s["intervals"][metric] or [np.nan] * 2 for s in ranked]).T, color=COLOURS[0])
        axes.plot([system[metric] for system in ranked], rows, "o", color=COLOURS[0])
        flat = [row for row in result["baselines"] if row.get(metric) is not None]
        lines = [
            axes.axvline(row[metric], linestyle=dash, color="grey")
            for row, dash in zip(flat, ("--", ":"), strict=False)
        ]
        axes.set_yticks(rows, labels)
        axes.set(xlabel=TITLES[metric], ylim=(len(labels) - 0.5, -0.5))
        if flat:
            legend(figure, lines, [f"{row['name']} baseline" for row in flat])


def _heat_map(result: Result, path: Path) -> bool:
    """The last factor runs across, and all the others down. One too large to read is not drawn."""
    factors = list(result["factors"])
    *down, across = [index for index, name in enumerate(factors) if name != "seed"] or [0]
    tests = {cell["name"]: cell["test"] for cell in result["cells"]}
    values: dict[str, dict[str, list[float]]] = {}
    for point, name in result["points"]:
        row = ", ".join(f"{factors[axis]} {point[axis]}" for axis in down)
        values.setdefault(row, {}).setdefault(point[across], []).append(np.nan if tests[name] is None else tests[name])
    columns = result["factors"][factors[across]]
    if len(values) > _MOST_ROWS or len(columns) > _MOST_ROWS / 2:
        return False
    matrix = np.array([[np.mean(row.get(column, np.nan)) for column in columns] for row in values.values()])
    with drawing(path, 3.2 + 0.9 * len(columns), 1 + 0.4 * len(values)) as figure:
        axes = figure.subplots()
        mesh = axes.pcolormesh(matrix, cmap="Blues", edgecolors="white")
        for y, x in zip(*np.nonzero(np.isfinite(matrix)), strict=True):
            ink = "white" if mesh.norm(matrix[y, x]) > 0.6 else "black"
            axes.text(x + 0.5, y + 0.5, f"{matrix[y, x]:.3f}", ha="center", va="center", color=ink)
        axes.set_xticks(np.arange(len(columns)) + 0.5, [wrapped(column, 14) for column in columns])
        axes.set_yticks(np.arange(len(values)) + 0.5, [wrapped(row) for row in values])
        axes.set(xlabel=factors[across], ylim=(len(values), 0), frame_on=False)
        axes.tick_params(length=0)
    return True


def _roc(sheet: Sheet) -> Curve | None:
    positive = ~sheet.gold[sheet.has_gold, -1]
    if np.isnan(sheet.probs).all() or positive.all() or not positive.any():
        return None
    _, ranks = np.unique(ranking_scores(sheet, -1)[sheet.has_gold], return_inverse=True)
    false, true = (np.append(0, np.bincount(ranks, side).cumsum() / side.sum()) for side in (~positive, positive))
    return false, true


def _means(groups: Array, *columns: Array) -> Iterator[Array]:
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return (np.bincount(members, column) / sizes for column in columns)


def _reliability(sheet: Sheet) -> Curve | None:
    rows = sheet.has_gold & ~np.isnan(sheet.probs[:, -1])
    chances = 1 - sheet.probs[rows, -1]
    predicted, observed = _means(np.minimum(chances * _BINS, _BINS - 1).astype(int), chances, ~sheet.gold[rows, -1])
    return (predicted, observed) if rows.any() else None


def _by_agreement(sheet: Sheet) -> Curve | None:
    rows = sheet.has_gold & ~np.isnan(sheet.soft[:, -1])
    agreement = np.maximum(sheet.soft[rows, -1], 1 - sheet.soft[rows, -1])
    levels, accuracy = _means(np.round(agreement * 6), agreement, sheet.right[rows])
    return (levels, accuracy) if rows.any() else None
