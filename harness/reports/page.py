"""Writing a report's folder: one self-contained page, with its tables and figures beside it."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from harness.reports.explorer import explorer_data
from harness.reports.formats import FORMATS
from harness.reports.tables import Figure, Table, tables_of
from harness.studies.comparison import Comparison
from harness.studies.findings import Findings
from harness.support.files import to_json, write_text
from harness.support.ownership import Outputs, keep_out_of_git

_TABLES = (
    "scores",
    "slices",
    "status",
    "pairs",
    "effects",
    "seeds",
    "cells",
    "search",
    "detection",
    "worst-slices",
    "human-ceiling",
    "overview",
)
_FIGURES = ("intervals", "heat-map", "roc", "reliability", "agreement", "cost", "seconds", "search", "precision-recall")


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


def write_report(comparison: Comparison, result: Findings, outputs: Outputs, with_content: bool) -> Path:
    with outputs.replaced() as draft:
        if _draw(comparison, result, draft, with_content):
            keep_out_of_git(outputs.folder, ["/report.html"])
    return outputs.folder / "report.html"


def _draw(comparison: Comparison, result: Findings, folder: Path, with_content: bool) -> bool:
    """Says whether the page holds dataset content."""
    from harness.reports.figures import draw_figures

    write_tables(tables := tables_of(result), folder)
    figures = {
        stem: {"caption": caption, "svg": base64.b64encode((folder / "figures" / f"{stem}.svg").read_bytes()).decode()}
        for stem, caption in draw_figures(comparison, result, folder / "figures").items()
    }
    has_content = with_content and any(entrant.run for entrant in comparison.field.entrants)
    parts = {"tables": tables, "figures": figures, "explorer": explorer_data(comparison, has_content)}
    write_page("report.html", folder, result=result, has_content=has_content, **parts)
    write_text(folder / "report.json", to_json(result, 2))
    return has_content


def write_tables(tables: Mapping[str, Table], folder: Path) -> None:
    for name, table in tables.items():
        for suffix, render in FORMATS.items():
            write_text(folder / "tables" / f"{name}.{suffix}", render(table))


def write_page(template: str, folder: Path, **values: object) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["figure"] = lambda cell: isinstance(cell, Figure)
    write_text(folder / "report.html", environment.get_template(template).render(values).strip())
