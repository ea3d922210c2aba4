"""Evaluate LLMs and trained models on detecting sexism and misogyny in memes and tweets."""

# ruff: noqa: F403, F405
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api import *


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `harness --help` starts at once."""
    if name in __all__:
        from harness import api

        return getattr(api, name)
    raise AttributeError(f"module 'harness' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "InputError",
    "Run",
    "ablate",
    "analyse",
    "annotators",
    "blend",
    "caption",
    "check",
    "compare",
    "export",
    "init",
    "list_runs",
    "load_run",
    "plan",
    "predict",
    "report",
    "run",
    "score",
    "train",
    "tune",
]
