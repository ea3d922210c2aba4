"""Commands that score, submit and combine predictions."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

import harness
from harness.cli import display
from harness.cli import options as o
from harness.cli.options import app, arguments, emit, option
from harness.support.progress import say


@app.command()
def score(
    context: typer.Context,
    gold: Annotated[str, option("The organisers' gold file.", metavar="FILE")],
    pred: Annotated[str, option("A file in their submission format.", metavar="FILE")],
    intervals: Annotated[bool, option("Add 95% bootstrap intervals.", "--intervals")] = False,
    as_json: o.Json = False,
) -> None:
    """Score a submission file as the organisers do."""
    result = harness.score(**arguments(context))
    for problem in result["problems"]:
        say(f"Warning: {problem}")
    emit(result, as_json, display.metrics)


@app.command()
def export(
    context: typer.Context,
    runs: o.Runs,
    team: Annotated[str, option("The team's name.", metavar="NAME")],
    year: Annotated[int | None, option("The challenge's year. By default that of the test file's name.")] = None,
    out: Annotated[str, option("Where the folder and its zip go.", metavar="DIR")] = "submissions",
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Write a benchmark's submission from runs on the test set."""
    result = harness.export(**arguments(context))
    for problem in result["problems"]:
        say(f"Warning: {problem}")
    for name, count in result["fallback"]["n"].items():
        if count:
            say(f"{count} items of {name} have no label and get the fallback: {result['fallback']['rule']}.")
    emit(
        result,
        as_json,
        lambda r: display.line(f"Wrote {len(r['files'])} files to {r['folder']} and {r['zip']}"),
        not result["complete"],
    )


@app.command()
def blend(
    context: typer.Context, runs: o.Runs, name: o.Name = None, overwrite: o.Overwrite = False, as_json: o.Json = False
) -> None:
    """Combine runs into one, with weights fitted on validation."""
    blended = harness.blend(**arguments(context))
    weights = {part["run"]: part["weight"] for part in blended.manifest["blend"]}
    say("Weights: " + ", ".join(f"{run} {weight:.2f}" for run, weight in weights.items()))
    emit(blended.result() | {"weights": weights}, as_json, display.run)


@app.command()
def annotators(
    context: typer.Context,
    dataset: Annotated[str | None, option("By default the run's.", metavar="NAME")] = None,
    data: o.Data = None,
    task: Annotated[str | None, option("By default the dataset's first.", metavar="NAME")] = None,
    split: o.Split = "all",
    run: Annotated[str | None, option("Also show this run's agreement with each group, on its task.")] = None,
    top: Annotated[int, option("How many annotators the table shows; JSON has all.", metavar="N")] = 20,
    as_json: o.Json = False,
) -> None:
    """Rank annotators by agreement with the majority."""

    def show(result: Mapping[str, Any]) -> None:
        keys = ["id", "gender", "age", "study_level", "country", "items"]
        rows = [[*(row[key] or "" for key in keys), display.number(row["agreement"])] for row in result["annotators"]]
        display.table([*keys, result["measure"]], rows[:top], text_columns=5)
        if "groups" in result:
            rows = [[g["trait"], g["group"], g["votes"], display.number(g["agreement"])] for g in result["groups"]]
            display.line()
            display.table(["trait", "group", "votes", f"{result['measure']} of {result['run']}"], rows, text_columns=2)

    emit(harness.annotators(**arguments(context, "top")), as_json, show)
