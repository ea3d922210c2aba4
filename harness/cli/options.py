"""The application, and the options that several commands share."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import typer

app = typer.Typer(
    help="Evaluate LLMs and trained models on detecting sexism and misogyny in memes and tweets.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, keys among them
)


def option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar)


Model = Annotated[str, option("A model's name in harness.toml.", metavar="NAME")]
Backend = Annotated[Literal["vllm", "openai", "transformers"] | None, option("Override the model's backend.")]
Dataset = Annotated[str, option("A dataset's name in harness.toml, or the path of a table.", metavar="NAME")]
Data = Annotated[str | None, option("Override a named dataset's path.", metavar="PATH")]
TaskName = Literal["identification", "intention", "categories"]
Task = Annotated[TaskName, option("The subtask.")]
SplitName = Literal["train", "validation", "test", "all", "challenge"]
Split = Annotated[SplitName, option("'all' is every labelled item; 'challenge' is the unlabelled test set.")]
Limit = Annotated[int | None, option("A fixed sample of N items, in proportion by class and language.", metavar="N")]
Seed = Annotated[int, option("Seeds example selection, sampling and training; not --limit.")]
Name = Annotated[str | None, option("The folder under results/. By default made from the settings.")]
Overwrite = Annotated[bool, option("Replace different content of the same name.", "--overwrite")]
MaxCost = Annotated[float | None, option("Stop before spending more than this many USD.", metavar="USD")]
DryRun = Annotated[
    bool, option("Show each step's first request, the counts and the estimated cost; call nothing.", "--dry-run")
]
Fresh = Annotated[bool, option("Ask again what is stored, and replace it.", "--fresh")]
Batch = Annotated[bool, option("Use OpenAI's Batch API.", "--batch")]
RayWorkers = Annotated[int | None, option("Spread a local model over N workers of a Ray cluster.", metavar="N")]
Caption = Annotated[str | None, option("Add a caption: a, b, social, or a template.", metavar="KIND")]
CaptionModel = Annotated[str | None, option("The model that writes the captions.", metavar="NAME")]
Captions = Annotated[str | None, option("Take captions from a table with id and caption columns.", metavar="FILE")]
TranslateModel = Annotated[str | None, option("Translate other languages to English with this model.", metavar="NAME")]
Backbone = Annotated[str | None, option("A trained model's encoder, tokenizer and image statistics.", metavar="NAME")]
Runs = Annotated[list[str], typer.Argument(help="Run names or folders.", metavar="RUN...")]
Json = Annotated[bool, option("Print one JSON object and nothing else.", "--json")]


def arguments(context: typer.Context, *left_out: str) -> dict[str, Any]:
    """The command's options, as the API's keyword arguments."""
    return {name: value for name, value in context.params.items() if name not in ("as_json", *left_out)}


def emit(
    result: Mapping[str, Any], as_json: bool, show: Callable[[Mapping[str, Any]], None], failed: bool = False
) -> None:
    if as_json:
        print(json.dumps(result, allow_nan=False, default=str))
    else:
        show(result)
    if failed:
        raise typer.Exit(1)
