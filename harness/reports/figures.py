"""The figures of a comparison."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from harness.reports.plotting import COLOURS, drawing, legend, wrapped
from harness.scoring.hard import ranking_scores
from harness.scoring.registry import METRICS
from harness.scoring.sheet import Array, Sheet, agreement_of
from harness.studies.comparison import Comparison
from harness.studies.findings import Findings

Curve = tuple[Array, Array]
_MOST_CURVES = len(COLOURS)
_MOST_ROWS = 40
_BINS = 10


def draw_figures(comparison: Comparison, result: Findings, folder: Path) -> dict[str, str]:
    """Draws those that apply; gives each one's caption by its file's stem."""
    title, names = METRICS[result["metric"]].title, comparison.ranking[:_MOST_CURVES]
    which = f" The best {len(names)} systems are drawn." if len(names) < len(comparison.names) else ""
    _intervals(result, folder / "intervals")
    captions = {"intervals": f"{title} with 95% intervals. Whether two systems differ is for the paired test to say."}
    if len(comparison.ranking) > _MOST_ROWS:
        captions["intervals"] += f" The best {_MOST_ROWS} systems are drawn."
    if result.get("factors") and _heat_map(result, folder / "heat-map"):
        captions["heat-map"] = f"{title} of each cell, as a mean over seeds."
    if "search" in result:
        _search(result, folder / "search")
        captions["search"] = f"{title} on validation against cost. Those dropped were scored on fewer items."
    found = comparison.field.task.has_negative
    kinds: list[tuple[str, Callable[[Sheet], Curve | None], str, str, str]] = [
        (
            "roc",
            _roc,
            "False positive rate",
            "True positive rate",
            f"ROC curves {'for YES against NO' if found else 'over all classes'}.",
        ),
        ("precision-recall", _precision_recall, "Recall", "Precision", "Precision against recall."),
        (
            "reliability",
            _reliability,
            *(
                ("Predicted P(YES)", "Share that is YES")
                if found
                else ("Predicted probability", "Share that has the class")
            ),
            "Reliability, in ten equal bins.",
        ),
        (
            "agreement",
            _by_agreement,
            f"Annotators agreeing{' on YES or NO' * found}",
            "Accuracy",
            "Accuracy by annotator agreement.",
        ),
    ]
    for stem, curve_of, x_title, y_title, caption in kinds:
        if curves := {name: curve for name in names if (curve := curve_of(comparison.sheets[name]))}:
            with drawing(folder / stem, height=3 + 0.17 * len(curves)) as figure:
                axes = figure.subplots()
                if stem in ("roc", "reliability"):
                    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
                marker = "" if stem in ("roc", "precision-recall") else "o"
                lines = [
                    axes.plot(*c, marker=marker, ms=3, color=COLOURS[names.index(n)])[0] for n, c in curves.items()
                ]
                axes.set(xlabel=x_title, ylabel=y_title, ylim=(-0.02, 1.02))
                legend(figure, lines, list(curves))
            captions[stem] = caption + which
    systems = {system["name"]: system for system in result["systems"]}
    for key, unit in (("cost", "USD"), ("seconds", "Seconds")):
        if len(names) > 1 and (priced := [name for name in names if systems[name][key]]):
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


def _intervals(result: Findings, path: Path) -> None:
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
        axes.set(xlabel=METRICS[metric].title, ylim=(len(labels) - 0.5, -0.5))
        if flat:
            legend(figure, lines, [f"{row['name']} baseline" for row in flat])


def _search(result: Findings, path: Path) -> None:
    trials = [trial for trial in result["search"] if trial["score"] is not None]
    priced = any(trial["usd_per_item"] for trial in trials)
    with drawing(path, height=3.8) as figure:
        axes, marks = figure.subplots(), {}
        for outcome, style, colour in (
            ("dropped", "x", -1),
            ("behind", "o", -1),
            ("level", "o", 0),
            ("winner", "*", 1),
        ):
            if own := [trial for trial in trials if trial["outcome"] == outcome]:
                costs = [(t["usd_per_item"] or 0) * 1e6 if priced else t["seconds_per_item"] for t in own]
                size = 12 if outcome == "winner" else 5
                (marks[outcome],) = axes.plot(costs, [t["score"] for t in own], style, color=COLOURS[colour], ms=size)
        axes.set(xlabel="USD a million items" if priced else "Seconds an item", ylabel=METRICS[result["metric"]].title)
        axes.set_xlim(left=0)
        legend(figure, list(marks.values()), list(marks))


def _heat_map(result: Findings, path: Path) -> bool:
    """The last factor runs across, and all the others down. One too large to read is not drawn."""
    factors = list(result["factors"])
    *down, across = [index for index, name in enumerate(factors) if name != "seed"] or [0]
    tests = {cell["name"]: cell["test"] for cell in result["cells"]}
    values: dict[str, dict[str, list[float]]] = {}
    for point, name in result["points"]:
        row = ", ".join(f"{factors[axis]} {point[axis]}" for axis in down)
        score = tests[name]
        values.setdefault(row, {}).setdefault(point[across], []).append(np.nan if score is None else score)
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


def _detections(sheet: Sheet) -> tuple[Array, Array, Array]:
    """Whether each is there, its probability and its rank: of YES or, where NO is no class, of every class."""
    rows = sheet.has_gold
    if sheet.task.has_negative:
        return ~sheet.gold[rows, -1], 1 - sheet.probs[rows, -1], -ranking_scores(sheet, -1)[rows]
    ranked = np.column_stack([ranking_scores(sheet, column) for column in range(len(sheet.task.labels))])
    return sheet.gold[rows].ravel(), sheet.probs[rows].ravel(), ranked[rows].ravel()


def _roc(sheet: Sheet) -> Curve | None:
    positive, _, ranked = _detections(sheet)
    if np.isnan(sheet.probs).all() or positive.all() or not positive.any():
        return None
    _, ranks = np.unique(-ranked, return_inverse=True)
    false, true = (np.append(0, np.bincount(ranks, side).cumsum() / side.sum()) for side in (~positive, positive))
    return false, true


def _precision_recall(sheet: Sheet) -> Curve | None:
    if (roc := _roc(sheet)) is None:
        return None
    share, (false, true) = _detections(sheet)[0].mean(), (side[1:] for side in roc)
    return true, share * true / (share * true + (1 - share) * false)


def _means(groups: Array, *columns: Array) -> Iterator[Array]:
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return (np.bincount(members, column) / sizes for column in columns)


def _reliability(sheet: Sheet) -> Curve | None:
    positive, chances, _ = _detections(sheet)
    chances = chances[rows := ~np.isnan(chances)]
    predicted, observed = _means(np.minimum(chances * _BINS, _BINS - 1).astype(int), chances, positive[rows])
    return (predicted, observed) if rows.any() else None


def _by_agreement(sheet: Sheet) -> Curve | None:
    rows = sheet.has_gold & ~np.isnan(sheet.soft[:, -1])
    agreement = agreement_of(sheet)[rows]
    levels, accuracy = _means(np.round(agreement * 6), agreement, sheet.right[rows])
    return (levels, accuracy) if rows.any() else None
