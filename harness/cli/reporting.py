"""Commands that list, compare and ablate runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import harness
from harness.cli import display
from harness.cli import options as o
from harness.cli.derived import with_settings
from harness.cli.options import app, arguments, emit, option

if TYPE_CHECKING:
    from harness.reports.tables import Table
    from harness.studies.findings import Findings

Out = Annotated[str | None, option("The report's folder. By default in reports/.", metavar="DIR")]
Content = Annotated[bool, option("Embed the dataset's texts and images, and the prompts and answers.")]
Prevalence = Annotated[float | None, option("Restate precision for this share of YES.", metavar="SHARE")]
_MOST_PAIRS_PRINTED = 15


def _show_table(table: "Table") -> None:
    from harness.reports.tables import Figure

    rows = [[f"{c.text} {c.bounds}".strip() if isinstance(c, Figure) else c for c in row] for row in table.rows]
    display.table(table.header, rows, table.numeric.index(True))
    display.line()


def _show_report(result: Mapping[str, Any]) -> None:
    from harness.reports.tables import tables_of

    for part in result.get("parts", [result]):
        display.line(f"{part['dataset']}: {part['task']}\n")
        tables = tables_of(cast("Findings", {**part, "languages": [], "slices": {}}))
        alone = ("human-ceiling", "worst-slices") * (len(part["systems"]) == 1)
        for name in ("effects", "seeds", "cells") if "grid" in part else ("scores", "detection", "pairs", *alone):
            if name in tables and (name != "pairs" or len(part["pairs"]) <= _MOST_PAIRS_PRINTED):
                _show_table(tables[name])
        for line in (*part["notes"], *[f"Gold: {part['protocol']}."] * bool(part["protocol"]), part["verdict"]):
            display.line(line)
    if "gate" in result:
        display.line(result["gate"]["verdict"])
    display.line(f"Report: {result['report']}")


@app.command(cls=with_settings(TuneSettings="*", SessionSettings="*"))
def tune(
    context: typer.Context,
    name: o.Name = None,
    content: Content = True,
    out: Out = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Find the best system on train and validation, and test it. Running it again resumes it."""

    def show(result: Mapping[str, Any]) -> None:
        display.run(result)
        display.line(f"{result['tuning']['verdict']}\nReport: {result['tuning']['report']}")

    def show_plan(result: Mapping[str, Any]) -> None:
        display.plan(result)
        display.line("\n  ".join(["That is the default's test, and the first round of:", *result["cells"]]))
        display.line("Later rounds depend on the answers. --budget and --max-cost bound the whole.")

    if isinstance(run := harness.tune(**arguments(context)), dict):
        emit(run, as_json, show_plan)
    else:
        emit(run.result() | {"tuning": run.tuning}, as_json, show, failed=not run.complete)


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
    task: Annotated[str | None, option("For files alone. Default: the dataset's first.", metavar="NAME")] = None,
    split: Annotated[str | None, option("For files alone. Default: test.", metavar="NAME")] = None,
    prevalence: Prevalence = None,
    fail_if_worse: Annotated[
        bool, option("Exit with 3 if the second is significantly worse, overall or on a slice.", "--fail-if-worse")
    ] = False,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Compare systems on the same items, and write a report. Runs on several tasks give one table."""
    emit(result := harness.compare(**arguments(context)), as_json, _show_report)
    if fail_if_worse and result["gate"]["worse"]:
        raise typer.Exit(3)


@app.command()
def report(
    context: typer.Context,
    run: o.OneRun,
    content: Content = True,
    out: Out = None,
    prevalence: Prevalence = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Write one run's page, which shows where and why it is wrong."""
    emit(harness.report(**arguments(context)), as_json, _show_report)


@app.command(cls=with_settings(RunSettings="data limit", SessionSettings="*"))
def ablate(
    context: typer.Context,
    grid: Annotated[str, typer.Argument(help="A grid's name in harness.toml.")],
    model: Annotated[str | None, option("Use this model in place of the grid's.", metavar="NAME")] = None,
    task: Annotated[str | None, option("Use this task in place of the grid's.", metavar="NAME")] = None,
    dataset: Annotated[str | None, option("Use this dataset alone, in place of the grid's.", metavar="NAME")] = None,
    backbone: Annotated[str | None, option("Train on this backbone in place of the grid's.", metavar="NAME")] = None,
    frozen: Annotated[bool, option("Train the heads alone.", "--frozen")] = False,
    content: Content = True,
    out: Out = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Run a grid of settings and report each factor's effect. Running it again resumes it."""
    result = harness.ablate(**arguments(context))
    dry_run = "steps" in result
    emit(result, as_json, display.plan if dry_run else _show_report, failed=not dry_run and not result["complete"])
