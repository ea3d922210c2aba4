"""Readers that turn a dataset on disk into items."""

from importlib import import_module

from harness.config import Config
from harness.datasets.base import Dataset


def load_dataset(config: Config, name: str, data: str | None = None) -> Dataset:
    entry = config.dataset(name, data)
    dataset: Dataset = import_module(f"harness.datasets.{entry.format}").load(name, entry)
    return dataset
