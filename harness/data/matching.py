"""Which tasks a table holds, and what to tell a user whose labels fit none."""

import re
from collections.abc import Sequence
from pathlib import Path

from harness.config.datasets import DatasetConfig, TaskColumn
from harness.config.entries import Config
from harness.config.tasks import task_of
from harness.data.columns import Column
from harness.data.labels import listed
from harness.data.rows import Row, folded
from harness.data.tasks import plain_task, worded
from harness.support.errors import listing
from harness.support.files import to_json

_MOST_SUGGESTED = 50


def columns_of(entry: DatasetConfig, config: Config, task: str | None) -> list[Column]:
    label = entry.columns.get("label", "label")
    if entry.tasks:
        tasks = worded([task_of(config.tasks, key) for key in entry.tasks], entry)
        return [
            Column(each, given, [given.column or each.name], entry.where)
            for each, given in zip(tasks, entry.tasks.values(), strict=True)
        ]
    key = task if task in config.tasks else config.table_task
    (only,) = worded([task_of(config.tasks, key) if key in config.tasks else plain_task(key)], entry)
    headers = [label] if "label" in entry.columns or key == config.table_task else [only.name, label]
    return [Column(only, TaskColumn.model_validate({"values": entry.labels}), headers, entry.where)]


def better_fit(name: str, entry: DatasetConfig, config: Config, usual: Column, rows: Sequence[Row]) -> str | None:
    """None if the labels are the usual ones; else the one task whose classes they are."""
    cells = {row.value(usual.key): row for row in reversed(rows) if row.value(usual.key)}
    if not (strange := [row for cell, row in cells.items() if not usual.fits(cell)]):
        return None
    worded_as_yes_or_no = entry.labels or entry.words or entry.definitions or entry.question
    columns = (Column(task_of(config.tasks, key), TaskColumn(), [], entry.where) for key in config.tasks)
    fitting = [column.task.entry for column in columns if not worded_as_yes_or_no and all(map(column.fits, cells))]
    if len(fitting) == 1:
        return fitting[0]
    row = min(strange, key=lambda row: row.number)
    problem = f"item {row.value('id') or 'there'} has the label '{row.value(usual.key)[:80]}'."
    if fitting:
        raise row.error(f"{problem} The labels fit the tasks {listing(fitting)}: choose one with --task.")
    advice = "If it means YES or NO, say so in the dataset's entry: labels = { YES = [...], NO = [...] }."
    if not worded_as_yes_or_no and (suggestion := _entry_for(name, entry, config, list(cells))):
        advice += f" For classes of your own, add this to harness.toml, with what each one means:\n\n{suggestion}"
    raise row.error(f"{problem} {advice}")


def _entry_for(name: str, entry: DatasetConfig, config: Config, cells: Sequence[str]) -> str | None:
    classes = sorted({folded(part): part for cell in cells for part in listed(cell) if part}.values())
    if not 1 < len(classes) <= _MOST_SUGGESTED:
        return None
    key = re.sub(r"[^A-Za-z0-9]+", "-", Path(name).stem).strip("-") + "-label"
    lines = [f"[tasks.{key}]", *(f'classes.{to_json(each)} = ""' for each in classes)]
    return "\n".join(lines + ["multi_label = true"] * any(len(listed(cell)) > 1 for cell in cells))
