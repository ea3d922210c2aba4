"""The command line. Commands import the product only when they run, so that help is instant."""

import atexit
import ctypes
import gc
import io
import os
import platform
import sqlite3
import sys

from harness.cli import evaluating, reporting, scoring, training
from harness.cli.options import app
from harness.support.errors import InputError, Stopped
from harness.support.progress import say

__all__ = ["app", "evaluating", "main", "reporting", "scoring", "training"]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _tune_process() -> None:
    """Settings that are ours to choose only when the process is ours, so the Python API leaves them alone."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # idle threads would spin
    gc.set_threshold(50_000)  # imports and datasets make many objects and few cycles
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":  # it would hand each large tensor's pages back, and fault them in again
        for option, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 256 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def main() -> None:
    _tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name or an emoji must not crash a narrow console
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="harness")
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except (Stopped, OSError, sqlite3.Error) as error:
        say(f"Stopped: {error}\nReplies received so far are stored; run the command again to go on.")
        sys.exit(1)
