"""Writing a report's folder: one self-contained page, with its tables and figures beside it."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from harness.comparison import Comparison
from harness.files import to_json, write_text
from harness.metrics.sheet import Sheet
from harness.ownership import Outputs, keep_out_of_git
from harness.reports.disagreements import MOST_SYSTEMS, disagreements
from harness.reports.formats import FORMATS
from harness.reports.tables import Figure, tables_of

_TABLES = ("scores", "status", "pairs", "effects", "seeds", "cells")
_FIGURES = ("intervals", "heat-map", "roc", "reliability", "agreement", "cost", "seconds")
_MOST_MATRICES = 24


def report_folder(folder: Path, overwrite: bool) -> Outputs:
    """Refuses one in which a report could replace someone's files."""
    outputs = Outputs(folder, "report", overwrite, lambda: earlier_report(folder) is not None)
    tables = (f"tables/{stem}.{suffix}" for stem in _TABLES for suffix in FORMATS)
    figures = (f"figures/{stem}.{suffix}" for stem in _FIGURES for suffix in ("svg", "pdf"))
    outputs.check(["report.html", "report.json", *tables, *figures])
    return outputs


def earlier_report(folder: Path) -> Mapping[str, Any] | None:
    with suppress(OSError, ValueError, AttributeError):
        if {"verdict", "ranking", "systems", "pairs"} <= (
            result := json.loads((folder / "report.json").read_bytes())
        ).keys():
            return dict(result)
    return None


def write_report(comparison: Comparison, result: Mapping[str, Any], outputs: Outputs, with_content: bool) -> Path:
    with outputs.replaced() as draft:
        if _draw(comparison, result, draft, with_content):
            keep_out_of_git(outputs.folder, ["/report.html"])
    return outputs.folder / "report.html"


def _draw(comparison: Comparison, result: Mapping[str, Any], folder: Path, with_content: bool) -> bool:
    """Says whether the page holds dataset content."""
    from harness.reports.figures import draw_figures

    tables = tables_of(result)
    for name, table in tables.items():
        for suffix, render in FORMATS.items():
            write_text(folder / "tables" / f"{name}.{suffix}", render(table))
    figures = {
        stem: {"caption": caption, "svg": base64.b64encode((folder / "figures" / f"{stem}.svg").read_bytes()).decode()}
        for stem, caption in draw_figures(comparison, result, folder / "figures").items()
    }
    cards, disagreeing = disagreements(comparison, with_content)
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["figure"] = lambda cell: isinstance(cell, Figure)
    html = environment.get_template("report.html").render(
        result=result,
        tables=tables,
        figures=figures,
        confusions={name: _confusion(comparison.sheets[name]) for name in comparison.ranking[:_MOST_MATRICES]},
        cards=cards,
        browsed=comparison.ranking[:MOST_SYSTEMS],
        disagreeing=disagreeing,
        has_content=with_content and bool(cards),
    )
    write_text(folder / "report.json", to_json(result, 2))
    write_text(folder / "report.html", html)
    return with_content and bool(cards)


def _confusion(sheet: Sheet) -> dict[str, Any]:
    """Gold down and answers across; for categories, each class's hits, false alarms and misses."""
    gold, said = sheet.gold[sheet.has_gold].astype(int), sheet.predicted[sheet.has_gold].astype(int)
    counts = gold.T @ said
    if sheet.task.multi_label:
        hits = counts.diagonal()
        header, rows = ["hit", "false alarm", "missed"], zip(hits, said.sum(0) - hits, gold.sum(0) - hits, strict=True)
    else:
        header = [*sheet.task.labels, "no answer"]
        rows = zip(*counts.T, gold.sum(0) - counts.sum(1), strict=True)
    return {"header": header, "rows": dict(zip(sheet.task.labels, rows, strict=True))}
