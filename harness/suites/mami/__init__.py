"""MAMI: misogyny in memes."""

from harness.suites.mami import metrics

__all__ = ["metrics"]  # importing it registers them
