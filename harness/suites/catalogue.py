"""The dataset formats, by their names in harness.toml."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from harness.config.datasets import DatasetConfig
from harness.config.entries import Config
from harness.config.tasks import TaskConfig
from harness.core.tasks import OWN_DATA, Task
from harness.data.dataset import Dataset
from harness.data.downloads import local_copy
from harness.data.table import load_table
from harness.scoring.summary import Rules
from harness.suites.exist.dataset import load_exist
from harness.suites.exist.tasks import exist_rules, exist_tasks
from harness.suites.mami.dataset import load_mami, mami_tasks
from harness.support.errors import InputError, nearest

ID_COLUMNS = ("id_EXIST",)  # as tables made from the benchmarks' files name it
Entries = Mapping[str, TaskConfig]


@dataclass(frozen=True)
class Suite:
    load: Callable[[str, DatasetConfig, Entries], Dataset]
    tasks: Callable[[Entries, str], Mapping[str, Task]]  # for a subject
    rules: Callable[[Task, str], Rules] | None = None


SUITES = {"exist": Suite(load_exist, exist_tasks, exist_rules), "mami": Suite(load_mami, mami_tasks)}


def load_dataset(
    config: Config, name: str, data: str | None = None, task: str | None = None, frame: Any = None
) -> Dataset:
    """A `frame` stands in for the file of a table."""
    entry = config.dataset(name, data)
    if entry.format == OWN_DATA:
        return load_table(name, local_copy(name, entry), config, task, frame).checked()
    if entry.format not in SUITES or frame is not None:
        advice = nearest(entry.format, [OWN_DATA, *SUITES]) if frame is None else "A data frame is read as a table."
        raise InputError(f"harness.toml: dataset '{name}' has the format '{entry.format}'. {advice}")
    return SUITES[entry.format].load(name, entry, config.tasks).checked()


def rules_of(task: Task, subject: str) -> Rules:
    suite = SUITES.get(task.benchmark)
    return suite.rules(task, subject) if suite and suite.rules else Rules()
