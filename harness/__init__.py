"""Evaluate LLMs and trained models on detecting sexism and misogyny in memes and tweets."""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api.ablating import ablate
    from harness.api.evaluating import blend, caption, check, plan, run
    from harness.api.folders import init, list_runs, load_run
    from harness.api.predicting import predict
    from harness.api.reporting import annotators, compare, export, report, score
    from harness.api.training import analyse, train
    from harness.api.tuning import tune
    from harness.runs.folder import Run
    from harness.support.errors import InputError

_NAMES_IN = {
    "api.ablating": ["ablate"],
    "api.evaluating": ["blend", "caption", "check", "plan", "run"],
    "api.folders": ["init", "list_runs", "load_run"],
    "api.predicting": ["predict"],
    "api.reporting": ["annotators", "compare", "export", "report", "score"],
    "api.training": ["analyse", "train"],
    "api.tuning": ["tune"],
    "runs.folder": ["Run"],
    "support.errors": ["InputError"],
}
__all__ = sorted(name for names in _NAMES_IN.values() for name in names)


def __getattr__(name: str) -> Any:
    """Each name is imported on first use, so that a command loads only what it needs."""
    for module, names in _NAMES_IN.items():
        if name in names:
            return getattr(import_module(f"harness.{module}"), name)
    raise AttributeError(f"module 'harness' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
