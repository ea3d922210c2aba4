"""Trained classifiers: MemeWeaver and the baselines of the three papers."""

from harness.engines.local.weights import quiet_libraries

quiet_libraries()  # before any module here imports transformers, which reads these settings once
