"""The command line. Commands import the product only when they run, so that help is instant."""

import io
import sqlite3
import sys

from harness.cli import evaluating, reporting, scoring, training
from harness.cli.options import app
from harness.errors import InputError, Stopped

__all__ = ["app", "evaluating", "main", "reporting", "scoring", "training"]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name or an emoji must not crash a narrow console
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="harness")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (Stopped, OSError, sqlite3.Error) as error:
        print(f"Stopped: {error}\nReplies received so far are stored; run the command again to go on.", file=sys.stderr)
        sys.exit(1)
