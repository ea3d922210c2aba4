"""Runs of format 1 knew only these benchmarks' subtasks, and left the rest of each unsaid."""

from dataclasses import replace

from harness.config.entries import builtin_tasks
from harness.core.tasks import Task
from harness.data.dataset import DatasetRecord
from harness.data.tasks import plain_task
from harness.suites.catalogue import SUITES

RENAMED_IN_ROWS = {"gold_identification": "gold_found", "identification": "found"}


def task_of_format_1(benchmark: str, name: str, dataset: DatasetRecord) -> Task:
    if benchmark in SUITES:
        return SUITES[benchmark].tasks(builtin_tasks(), dataset["subject"])[name]
    return replace(plain_task(name), words=dataset.get("words", {}))
