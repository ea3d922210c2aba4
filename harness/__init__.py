"""Evaluate LLMs and trained models on detecting sexism and misogyny in memes and tweets."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `harness --help` starts at once."""
    if name in __all__:
        from harness import api

        return getattr(api, name)
    raise AttributeError(f"module 'harness' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


__all__ = ["InputError", "Run", "caption", "check", "init", "load_run", "plan", "run"]  # noqa: F405
