"""Commands that train models and look inside them."""

import os
import shlex
from collections.abc import Mapping
from typing import Annotated, Any

import typer

import harness
from harness.cli import display
from harness.cli import options as o
from harness.cli.derived import with_settings
from harness.cli.options import app, arguments, emit, option


@app.command(cls=with_settings(Recipe="* -model -backend -split", SessionSettings="max_cost"))
def train(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="memeweaver, ti-clip, timv-clip, xgboost, bert or xlm-r.")],
    out: Annotated[str | None, option("The checkpoint's folder. By default in checkpoints/.", metavar="DIR")] = None,
    overwrite: o.Overwrite = False,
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


@app.command(
    cls=with_settings(RunSettings="dataset data split backbone caption caption_model captions translate_model")
)
def analyse(
    context: typer.Context,
    checkpoint: Annotated[str, typer.Argument(help="A MemeWeaver checkpoint with its graph.", metavar="DIR")],
    without_graph: Annotated[str | None, option("Its twin, for the loss curves.", metavar="DIR")] = None,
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
        inverted = result["macro_f1_with_inverted_affinity"]
        display.line(f"Macro-F1 is {result['macro_f1']:.3f}, and {inverted:.3f} with the affinities' signs inverted.")
        display.line(f"Saved {', '.join(result['figures'])} in {result['folder']}")

    emit(harness.analyse(**arguments(context)), as_json, show)
