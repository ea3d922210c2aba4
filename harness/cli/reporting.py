"""Commands that list, compare and ablate runs."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

import harness
from harness.cli import display
from harness.cli import options as o
from harness.cli.options import app, arguments, emit, option

Out = Annotated[str | None, option("The report's folder. By default in reports/.", metavar="DIR")]
Content = Annotated[bool, option("Embed the dataset's texts and images, and the prompts and answers.")]
_MOST_PAIRS_PRINTED = 15


def _show_report(result: Mapping[str, Any]) -> None:
    from harness.reports.tables import Figure, tables_of

    tables = tables_of({**result, "slices": {}})
    for name in ("effects", "seeds", "cells") if "grid" in result else ("scores", "pairs"):
        if name in tables and (name != "pairs" or len(result["pairs"]) <= _MOST_PAIRS_PRINTED):
            rows = [
                [f"{c.text} {c.bounds}".strip() if isinstance(c, Figure) else c for c in r] for r in tables[name].rows
            ]
            display.table(tables[name].header, rows, tables[name].numeric.index(True))
            display.line()
    for line in (*result["notes"], *[f"Gold: {result['protocol']}."] * bool(result["protocol"]), result["verdict"]):
        display.line(line)
    display.line(f"Report: {result['report']}")


@app.command("list")
def list_runs(as_json: o.Json = False) -> None:
    """List the runs in results/ with their headline scores."""

    def show(result: Mapping[str, Any]) -> None:
        scores = ("accuracy", "macro_f1", "auc", "icm_norm", "icm_soft_norm")
        rows = [
            [
                run["name"] + ("" if run["complete"] else " (incomplete)"),
                *(run[key] for key in ("dataset", "split", "task", "n")),
                *(display.number(run[name]) for name in scores),
            ]
            for run in result["runs"]
        ]
        display.table(["run", "dataset", "split", "task", "n", *scores], rows, text_columns=4)

    emit({"runs": harness.list_runs()}, as_json, show)


@app.command()
def compare(
    context: typer.Context,
    runs: Annotated[
        list[str], typer.Argument(help="Run names, folders, prediction files or FILE#COLUMN.", metavar="RUN...")
    ],
    metric: Annotated[str, option("The metric that ranks and is tested: a key of metrics.json.")] = "macro_f1",
    common: Annotated[bool, option("Use only the items, with equal golds, that all runs share.", "--common")] = False,
    published: Annotated[bool, option("Show the papers' figures beside yours.", "--published")] = False,
    content: Content = True,
    out: Out = None,
    dataset: Annotated[str | None, option("For files alone: where their golds come from.", metavar="NAME")] = None,
    data: o.Data = None,
    task: Annotated[o.TaskName | None, option("For files alone. Default: identification.")] = None,
    split: Annotated[o.SplitName | None, option("For files alone. Default: test.")] = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Compare systems on the same items, and write a report."""
    emit(harness.compare(**arguments(context)), as_json, _show_report)


@app.command()
def ablate(
    context: typer.Context,
    grid: Annotated[str, typer.Argument(help="A grid's name in harness.toml.")],
    model: Annotated[str | None, option("Use this model in place of the grid's.", metavar="NAME")] = None,
    task: Annotated[o.TaskName | None, option("Use this subtask in place of the grid's.")] = None,
    data: o.Data = None,
    limit: o.Limit = None,
    content: Content = True,
    out: Out = None,
    max_cost: o.MaxCost = None,
    batch: o.Batch = False,
    ray_workers: o.RayWorkers = None,
    fresh: o.Fresh = False,
    overwrite: o.Overwrite = False,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Run a grid of settings and report each factor's effect. Running it again resumes it."""
    result = harness.ablate(**arguments(context))
    emit(result, as_json, display.plan if dry_run else _show_report, failed=not dry_run and not result["complete"])
