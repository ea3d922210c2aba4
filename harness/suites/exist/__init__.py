"""EXIST: sexism in tweets and memes, with six votes on each."""

from harness.suites.exist import metrics

__all__ = ["metrics"]  # importing it registers them
