"""Metrics, intervals, paired tests and calibration."""

from harness.scoring import detection, hard, soft

__all__ = ["detection", "hard", "soft"]  # importing them registers their metrics
