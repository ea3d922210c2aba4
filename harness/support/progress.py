"""Progress and messages, on standard error."""

import re
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from types import TracebackType
from typing import Self

_LOG_EVERY_SECONDS = 15
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(text: str) -> str:
    """Users' and servers' text must not drive the terminal."""
    return _CONTROL.sub("�", text)


def say(message: str) -> None:
    print(as_text(message), file=sys.stderr, flush=True)


class Progress:
    """A live bar on a terminal or in a notebook; a line now and then in a log."""

    def __init__(self, title: str, total: int, extras: Callable[[], str] = str, transient: bool = False) -> None:
        """A transient one leaves no closing line."""
        self._title, self._total, self._extras, self._transient = title, total, extras, transient
        self._done = 0
        self._started = self._shown = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=16),
                progress.TextColumn("{task.fields[state]}", markup=False),
                console=Console(stderr=True),
                refresh_per_second=4,
                redirect_stdout=False,
                transient=transient,
            )
            self._task = self._bar.add_task(as_text(title), total=total, state="")

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar or (self._done and not self._transient):
            self._show()
        if self._bar:
            self._bar.stop()

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        if time.monotonic() - self._shown > (0.2 if self._bar else _LOG_EVERY_SECONDS) and self._done < self._total:
            self._show()

    def _show(self) -> None:
        self._shown = time.monotonic()
        rate = self._done / max(self._shown - self._started, 1e-9)
        left = timedelta(seconds=round((self._total - self._done) / rate)) if rate else "?"
        state = f"{self._done}/{self._total}, {rate:.1f}/s, {left} left{self._extras()}"
        if self._bar:
            self._bar.update(self._task, completed=self._done, state=state)
        else:
            say(f"{self._title}: {state}")
