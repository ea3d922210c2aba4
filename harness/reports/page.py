"""Writing a report's folder: one self-contained page, with its tables and figures beside it."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from harness.comparison import Comparison
from harness.errors import InputError
from harness.files import to_json, write_text
from harness.metrics.sheet import Sheet
from harness.reports.disagreements import disagreements
from harness.reports.formats import FORMATS
from harness.reports.tables import Figure, tables_of

_STEMS = {
    "tables": ("scores", "status", "pairs", "effects", "seeds", "cells"),
    "figures": ("intervals", "heat-map", "roc", "reliability", "agreement", "cost", "seconds"),
}


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} is not writable.")


def write_report(comparison: Comparison, result: Mapping[str, Any], folder: Path, with_content: bool) -> Path:
    from harness.reports.figures import draw_figures

    make_folder(folder)
    page = folder / "report.html"
    # What an earlier report left here would pass for part of this one.
    for path in (page, *(p for kind, stems in _STEMS.items() for s in stems for p in (folder / kind).glob(f"{s}.*"))):
        path.unlink(missing_ok=True)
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
        confusions={name: _confusion(comparison.sheets[name]) for name in comparison.ranking},
        cards=cards,
        disagreeing=disagreeing,
        has_content=with_content and bool(cards),
    )
    write_text(folder / "report.json", to_json(result, 2))
    write_text(page, html)
    return page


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
