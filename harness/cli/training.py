"""Commands that train models and look inside them."""

import os
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer

import harness
from harness.cli import display
from harness.cli import options as o
from harness.cli.options import app, arguments, emit, option


@app.command()
def train(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="memeweaver, ti-clip, timv-clip, xgboost, bert or xlm-r.")],
    dataset: o.Dataset,
    data: o.Data = None,
    task: Annotated[o.TaskName | None, option("The subtask. Default: identification.")] = None,
    backbone: o.Backbone = None,
    frozen: Annotated[bool | None, option("Embed each meme once and train the head alone.", "--frozen")] = None,
    fusion: Annotated[Literal["concat", "mfb", "gmu"] | None, option("How MemeWeaver joins text and image.")] = None,
    graph: Annotated[bool | None, option("MemeWeaver's graph layer.", "--graph/--no-graph")] = None,
    start_from: Annotated[str | None, option("Start from this checkpoint.", metavar="DIR")] = None,
    caption: Annotated[str | None, option("Add a caption: a, b, social, a template, or none.", metavar="KIND")] = None,
    caption_model: o.CaptionModel = None,
    captions: o.Captions = None,
    translate_model: o.TranslateModel = None,
    epochs: Annotated[int | None, option("Passes over the training split.", metavar="N")] = None,
    batch_size: Annotated[int | None, option("Items in a step, on each device.", metavar="N")] = None,
    learning_rate: Annotated[float | None, option("The encoders', or with --frozen the head's.")] = None,
    head_learning_rate: Annotated[float | None, option("The head's own rate.")] = None,
    limit: o.Limit = None,
    seed: Annotated[int | None, option("Seeds the head's weights and the order. Default: 42.")] = None,
    out: Annotated[str | None, option("The checkpoint's folder. By default in checkpoints/.", metavar="DIR")] = None,
    overwrite: o.Overwrite = False,
    max_cost: o.MaxCost = None,
    as_json: o.Json = False,
) -> None:
    """Train a model, by default with its paper's settings. Running it again resumes it."""

    def show(result: Mapping[str, Any]) -> None:
        epoch = f" (epoch {result['best_epoch']})" if result["best_epoch"] else ""
        display.line(
            f"Validation macro-F1 {result['validation_macro_f1']:.3f}{epoch} at threshold {result['threshold']:.3f} "
            f"and batch size {result['batch_size']}. Saved in {result['checkpoint']}"
        )
        flags = (word for key, value in result["run"].items() for word in (f"--{key.replace('_', '-')}", value))
        display.line(f"To test it: {shlex.join(['harness', 'run', *flags])}")

    result = harness.train(**arguments(context))
    if os.environ.get("RANK", "0") == "0":  # under a launcher, every process gets here
        emit(result, as_json, show)


@app.command()
def analyse(
    context: typer.Context,
    checkpoint: Annotated[str, typer.Argument(help="A MemeWeaver checkpoint with its graph.", metavar="DIR")],
    dataset: o.Dataset,
    without_graph: Annotated[str | None, option("Its twin, for the loss curves.", metavar="DIR")] = None,
    data: o.Data = None,
    split: o.Split = "test",
    backbone: o.Backbone = None,
    caption: o.Caption = None,
    caption_model: o.CaptionModel = None,
    captions: o.Captions = None,
    translate_model: o.TranslateModel = None,
    out: Annotated[str | None, option("Where the plots go. By default in reports/.", metavar="DIR")] = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Plot the MemeWeaver paper's analyses: batch size, order, loss, t-SNE and affinity."""

    def show(result: Mapping[str, Any]) -> None:
        for name in ("batch_size", "order"):
            scores = list(result[f"macro_f1_by_{name}"].values())
            display.line(
                f"Macro-F1 over {len(scores)} {name.replace('_', ' ')}s: {min(scores):.3f} to {max(scores):.3f}"
            )
        before, after = (display.number(result["probe_accuracy"][name]) for name in ("before", "after"))
        display.line(f"Linear probe accuracy: {before} before the graph, {after} after.")
        display.line(f"Saved {', '.join(result['figures'])} in {result['folder']}")

    emit(harness.analyse(**arguments(context)), as_json, show)
