"""Commands that set up a folder, check data and run models."""

import shlex
import sys
from typing import Annotated

import typer

import harness
from harness.cli import display
from harness.cli import options as o
from harness.cli.derived import with_settings
from harness.cli.options import app, arguments, emit, option
from harness.support.progress import say


@app.command()
def init(as_json: o.Json = False) -> None:
    """Write a starter harness.toml and the prompts into this folder."""
    written = {"written": [str(path) for path in harness.init()]}
    advice = "Try: harness run --model smolvlm --dataset demo"
    emit(written, as_json, lambda result: print(f"Wrote {len(result['written'])} files. {advice}"))


@app.command()
def check(
    context: typer.Context,
    dataset: Annotated[str | None, option("Count its items, unusable images and duplicates.", metavar="NAME")] = None,
    data: o.Data = None,
    model: Annotated[str | None, option("Send it one small request, and say what works.", metavar="NAME")] = None,
    as_json: o.Json = False,
) -> None:
    """Check a dataset or a model."""
    result = harness.check(**arguments(context))
    emit(result, as_json, display.model if model else display.audit, failed=not result.get("works", True))
    if result.get("unusable_images"):
        raise typer.Exit(2)


@app.command(cls=with_settings(RunSettings="*", SessionSettings="*"))
def run(context: typer.Context, name: o.Name = None, overwrite: o.Overwrite = False, as_json: o.Json = False) -> None:
    """Evaluate a model on a dataset. Running it again resumes it."""
    result = harness.run(**arguments(context))
    if isinstance(result, dict):
        emit(result, as_json, display.plan)
    elif isinstance(result, list):
        failed = [has_failed(each) for each in result]
        results = {"complete": all(each.complete for each in result), "runs": [each.result() for each in result]}
        emit(results, as_json, display.runs, any(failed))
    else:
        emit(result.result(), as_json, display.run, has_failed(result))


@app.command(cls=with_settings(PredictSettings="*", SessionSettings="*"))
def predict(
    context: typer.Context,
    run: o.OneRun,
    source: Annotated[str, typer.Argument(help="A table, or a folder of images.", metavar="INPUT")],
    out: Annotated[str, option("CSV, TSV, JSON Lines, Parquet or xlsx, by its suffix.", metavar="FILE")],
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Label new items as a run labelled its test set. Running it again resumes it."""
    if "steps" in (result := harness.predict(**arguments(context))):
        emit(result, as_json, display.plan)
        return
    for status, problem in result["problems"].items():
        say(f"{result['counts'][status]:,} rows are {status}. {problem}")
    emit(result, as_json, display.labelled, failed=not result["complete"] or not result["counts"]["ok"])


def has_failed(finished: "harness.Run") -> bool:
    """If so, says why."""
    counts = finished.metrics["counts"]
    if counts["error"]:
        failed = next(record for record in finished.records if record.status == "error")
        say(f"{counts['error']} items are in error. Item {failed.id}: {failed.details.get('error')}")
        say(f"To go on, run: {shlex.join(['harness', *sys.argv[1:]])}")
    elif not counts["ok"]:
        say(f"No item has a readable answer. The first: {(finished.records[0].raw or '')[:200]!r}")
    return bool(counts["error"] or not counts["ok"])


@app.command(cls=with_settings(RunSettings="model dataset backend data limit", SessionSettings="*"))
def caption(
    context: typer.Context,
    prompt: Annotated[str, option("caption-a, caption-b, caption-social, translate, or a path.")] = "caption-a",
    out: Annotated[str | None, option("The CSV to write. By default under results/.", metavar="FILE")] = None,
    split: o.Split = "all",
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Write a CSV of captions. `run --caption` reuses them."""
    if "steps" in (result := harness.caption(**arguments(context))):
        emit(result, as_json, display.plan)
    else:
        emit(result, as_json, display.captions, result["counts"]["error"] or not result["counts"]["ok"])
