"""Settings that are checked, and that the command line can derive its options from."""

from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from harness.support.errors import InputError, nearest

T = TypeVar("T")


class Strict(BaseModel):
    """Settings in which an unknown key is an error that names the nearest known one."""

    model_config: ClassVar[ConfigDict] = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    own_defaults: ClassVar[bool] = True  # if not, they depend on the model

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {nearest(key, cls.model_fields)}")
        return values

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (
                ": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")]))
                for e in error.errors()
            )
            raise InputError(f"{where}: {'; '.join(problems)}") from None


def option(default: Any, text: str, metavar: str | None = None, only: str | None = None, **limits: Any) -> Any:
    """A setting that is also a command-line option. `only` names the kind of model that takes it."""
    return Field(default, description=text, json_schema_extra={"metavar": metavar, "only": only}, **limits)


def like(settings: type[Strict], name: str) -> Any:
    """The same setting as in another class."""
    return copy(settings.model_fields[name])


def declared(settings: type[Strict], name: str, key: str) -> Any:
    """What `option` was given for a setting."""
    extra = settings.model_fields[name].json_schema_extra
    return extra.get(key) if isinstance(extra, dict) else None


def lookup(kind: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise InputError(f"Unknown {kind} '{name}'. {nearest(name, known)} Add your own in harness.toml.")
    return known[name]
