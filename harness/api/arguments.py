"""From a caller's arguments to settings, a session and a dataset."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.config.entries import FRAME, Config
from harness.data.dataset import Dataset
from harness.suites.catalogue import load_dataset
from harness.support.progress import say

StrPath = str | Path
REPORTS = Path("reports")


@dataclass(frozen=True)
class Source:
    """The `dataset` and `data` arguments. Either may be a pandas frame."""

    dataset: str | None
    data: str | None
    frame: Any = None

    @classmethod
    def of(cls, dataset: Any, data: Any = None) -> Self:
        if is_frame(dataset):
            return cls(FRAME, None, dataset)
        name = None if dataset is None else str(dataset)
        return cls(name, FRAME, data) if is_frame(data) else cls(name, str(data) if data else None)

    @property
    def settings(self) -> dict[str, str | None]:
        return {"dataset": self.dataset, "data": self.data}

    def load(self, config: Config, task: str | None = None) -> Dataset:
        return load_dataset(config, str(self.dataset), self.data, task, self.frame)


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def tell(*datasets: Dataset) -> None:
    for note in dict.fromkeys(note for dataset in datasets for note in dataset.notes):
        say(f"Note: {note}")
