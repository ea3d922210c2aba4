"""Commands that set up a folder, check data and run models."""

import shlex
import sys
from typing import Annotated, Literal

import typer

import harness
from harness.cli import display
from harness.cli import options as o
from harness.cli.options import app, arguments, emit, option
from harness.progress import say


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


@app.command()
def run(
    context: typer.Context,
    model: o.Model,
    dataset: o.Dataset,
    backend: o.Backend = None,
    data: o.Data = None,
    task: o.Task = "identification",
    split: o.Split = "test",
    limit: o.Limit = None,
    prompt: Annotated[str | None, option("A template's name or path.", metavar="NAME")] = None,
    inputs: Annotated[str | None, option("What the model sees, such as image,text,caption.", metavar="LIST")] = None,
    cascade: Annotated[bool, option("Ask for intention or categories after identification.")] = True,
    readout: Annotated[Literal["score", "generate"] | None, option("Score the labels (default) or parse text.")] = None,
    temperature: Annotated[float | None, option("Default 0, or 1 with --samples.")] = None,
    max_tokens: Annotated[int | None, option("The longest reply.", metavar="N")] = None,
    seed: o.Seed = 0,
    shots: Annotated[int, option("Examples from the training split.", metavar="K")] = 0,
    select: Annotated[
        Literal["agreement", "similar", "random"] | None, option("Default: agreement, or random without votes.")
    ] = None,
    caption: o.Caption = None,
    caption_model: o.CaptionModel = None,
    captions: o.Captions = None,
    translate_model: o.TranslateModel = None,
    personas: Annotated[bool, option("Ask once for each annotator's profile.", "--personas")] = False,
    samples: Annotated[int, option("Independent samples that vote.", metavar="N")] = 1,
    calibrate: Annotated[bool, option("Fit thresholds and soft labels on validation.", "--calibrate")] = False,
    checkpoint: Annotated[str | None, option("A trained model's folder.", metavar="DIR")] = None,
    backbone: o.Backbone = None,
    batch_size: Annotated[int | None, option("Memes that MemeWeaver's graph joins.", metavar="N")] = None,
    order_seed: Annotated[int | None, option("Shuffle MemeWeaver's batches with this seed.")] = None,
    name: o.Name = None,
    overwrite: o.Overwrite = False,
    max_cost: o.MaxCost = None,
    batch: o.Batch = False,
    ray_workers: o.RayWorkers = None,
    fresh: o.Fresh = False,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Evaluate a model on a dataset. Running it again resumes it."""
    if dry_run:
        emit(harness.plan(**arguments(context, "dry_run")), as_json, display.plan)
        return
    finished = harness.run(**arguments(context, "dry_run"))
    counts = finished.metrics["counts"]
    if counts["error"]:
        failed = next(record for record in finished.records if record.status == "error")
        say(f"{counts['error']} items are in error. Item {failed.id}: {failed.details.get('error')}")
        say(f"To go on, run: {shlex.join(['harness', *sys.argv[1:]])}")
    elif not counts["ok"]:
        say(f"No item has a readable answer. The first: {(finished.records[0].raw or '')[:200]!r}")
    emit(finished.result(), as_json, display.run, failed=not finished.complete or not counts["ok"])


@app.command()
def caption(
    context: typer.Context,
    model: o.Model,
    dataset: o.Dataset,
    prompt: Annotated[str, option("caption-a, caption-b, caption-social, translate, or a path.")] = "caption-a",
    out: Annotated[str | None, option("The CSV to write. By default under results/.", metavar="FILE")] = None,
    backend: o.Backend = None,
    data: o.Data = None,
    split: o.Split = "all",
    limit: o.Limit = None,
    overwrite: o.Overwrite = False,
    max_cost: o.MaxCost = None,
    batch: o.Batch = False,
    ray_workers: o.RayWorkers = None,
    fresh: o.Fresh = False,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Write a CSV of captions. `run --caption` reuses them."""
    result = harness.caption(**arguments(context))
    failed = not dry_run and (result["counts"]["error"] or not result["counts"]["ok"])
    emit(result, as_json, display.plan if dry_run else display.captions, failed)
