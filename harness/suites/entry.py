"""What a suite needs to know of a run."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.core.predictions import Prediction
from harness.core.tasks import Task
from harness.data.dataset import DatasetRecord


class Entry(NamedTuple):
    name: str
    task: Task
    dataset: DatasetRecord
    records: Sequence[Prediction]
