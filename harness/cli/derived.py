"""Options that are declared once, as settings. They are built only for the command in use, so that help is instant."""

import inspect
from collections.abc import Callable, Iterable
from importlib import import_module
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from typer.core import TyperCommand
from typer.main import get_command

GIVEN = "harness.settings"
_MODULES = {"Recipe": "recipe"}


def with_settings(**classes: str) -> type[TyperCommand]:
    """For each class of settings, the names to offer: '*' is all that have a description, and '-NAME' drops one."""

    class Command(TyperCommand):
        derived: list[str] | None = None

        def get_params(self, ctx: Any) -> Any:
            if self.derived is None:
                options = _options(parameter for name, names in classes.items() for parameter in _of(name, names))
                self.derived, self.params = [option.name for option in options], [*options, *self.params]
            return super().get_params(ctx)

        def invoke(self, ctx: Any) -> Any:
            values = {name: ctx.params.pop(name) for name in self.derived or ()}
            ctx.meta[GIVEN] = {k: v for k, v in values.items() if ctx.get_parameter_source(k).name != "DEFAULT"}
            return super().invoke(ctx)

    return Command


def _of(class_name: str, names: str) -> Iterable[inspect.Parameter]:
    from harness.config.strict import declared

    settings, wanted = (
        getattr(import_module(f"harness.config.{_MODULES.get(class_name, 'settings')}"), class_name),
        names.split(),
    )
    for name, field in sorted(settings.model_fields.items(), key=lambda pair: not pair[1].is_required()):
        if name in wanted or ("*" in wanted and field.description and f"-{name}" not in wanted):
            kind, flag = _simple(field.annotation), "--" + name.replace("_", "-")
            flags = [flag if field.default is False else f"{flag}/--no-{flag[2:]}"] if kind is bool else []
            option = typer.Option(*flags, help=field.description, metavar=declared(settings, name, "metavar"))
            default = (
                inspect.Parameter.empty
                if field.is_required()
                else field.default
                if settings.own_defaults and field.default != ()
                else None
            )
            yield inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
            )


def _simple(annotation: Any) -> Any:
    """What the command line checks. The settings check the rest."""
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = set(get_args(annotation)) - {NoneType}
    if annotation == tuple[str, ...]:
        return list[str]
    return annotation if annotation in (bool, int, float) or get_origin(annotation) is Literal else str


def _options(parameters: Iterable[inspect.Parameter]) -> list[Any]:
    holder: Callable[..., None] = lambda **values: None  # noqa: E731
    signature = inspect.Signature(list(parameters))
    vars(holder)["__signature__"] = signature
    holder.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    (app := typer.Typer(add_completion=False, rich_markup_mode=None)).command()(holder)
    return list(get_command(app).params)
