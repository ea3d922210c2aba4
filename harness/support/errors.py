"""The failures that users are meant to see, as messages instead of tracebacks."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence


class InputError(Exception):
    """Bad input or configuration. The message names the file, item and cause."""


class Stopped(Exception):
    """Work cannot go on (spent quota, cost limit, dead server). Replies so far are stored."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or else lists them all."""
    options = sorted(known)
    close = difflib.get_close_matches(name.lower(), options, n=1, cutoff=0.6)
    return f"Did you mean '{close[0]}'?" if close else f"Known: {', '.join(options) or 'none'}."


def listing(values: Sequence[object], most: int = 8) -> str:
    rest = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(str, values[:most])) + rest


def first_few(lines: Sequence[str], whole: str, most: int = 10) -> list[str]:
    return [*lines[:most], *[f"and {len(lines) - most} more; {whole} lists all"] * (len(lines) > most)]


def require(extra: str, *modules: str, advice: str = "") -> None:
    """Name the command that installs an extra, if any of its modules is absent."""
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise InputError(
            f"This needs {listing(missing)}. In the meme-harness checkout, run: pip install '.[{extra}]' "
            f"(or pip install 'meme-harness[{extra}] @ git+URL', with the URL that you installed from)."
            + f" {advice}"
            * bool(advice)
        )
