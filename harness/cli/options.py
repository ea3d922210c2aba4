"""The application, and the options that several commands share."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import typer

from harness.cli.derived import GIVEN

app = typer.Typer(
    help="Evaluate LLMs and trained models on detecting sexism and misogyny in memes and tweets.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, keys among them
)


def option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar)


Data = Annotated[str | None, option("Override a named dataset's path.", metavar="PATH")]
Split = Annotated[
    Literal["train", "validation", "test", "all", "challenge"],
    option("'all' is every labelled item; 'challenge' is the unlabelled test set."),
]
Name = Annotated[str | None, option("The folder under results/. By default made from the settings.")]
Overwrite = Annotated[bool, option("Replace different content of the same name.", "--overwrite")]
Runs = Annotated[list[str], typer.Argument(help="Run names or folders.", metavar="RUN...")]
OneRun = Annotated[str, typer.Argument(help="A run's name or folder.", metavar="RUN")]
Json = Annotated[bool, option("Print one JSON object and nothing else.", "--json")]


def arguments(context: typer.Context, *left_out: str) -> dict[str, Any]:
    """The command's options, as the API's keyword arguments."""
    given = context.params | context.meta.get(GIVEN, {})
    return {name: value for name, value in given.items() if name not in ("as_json", *left_out)}


def emit(
    result: Mapping[str, Any], as_json: bool, show: Callable[[Mapping[str, Any]], None], failed: bool = False
) -> None:
    if as_json:
        print(json.dumps(result, allow_nan=False, default=str))
    else:
        show(result)
    if failed:
        raise typer.Exit(1)
