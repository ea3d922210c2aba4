"""Someone else's predictions, as ours."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.config.datasets import DatasetConfig
from harness.config.entries import TABLE_SUFFIXES
from harness.core.items import Gold
from harness.core.predictions import Prediction
from harness.core.tasks import Task, classes_of
from harness.data.sheets import format_of, text_lines
from harness.runs.prediction_tables import has_id_header, read_prediction_table
from harness.runs.records import read_predictions
from harness.suites.scoring import is_json, read_submission
from harness.support.errors import InputError, listing


def import_predictions(
    path: Path, column: str | None, task: Task, dataset: DatasetConfig, known: Mapping[str, Prediction]
) -> tuple[list[Prediction], str | None]:
    """A benchmark's submission file, a run's predictions.jsonl, or a table; and how a table was read."""
    kind, note = format_of(path), None
    lines = text_lines(path) if kind == ".jsonl" or kind not in TABLE_SUFFIXES - {".txt"} else []
    if kind == ".jsonl" and column is None and all(f'"{key}"' in lines[0] for key in ("status", "label", "probs")):
        predictions = read_predictions(path)
    elif kind in TABLE_SUFFIXES - {".txt"} or column or (not is_json(lines[0]) and has_id_header(lines)):
        predictions, note = read_prediction_table(path, column, task, dataset, known)
    else:
        predictions = read_submission(path, "\n".join(lines), task)
    seen: set[str] = set()
    for p in predictions:
        if p.id in seen:
            raise InputError(f"{path}: the id {p.id} occurs twice.")
        offered = p.label is None or set(classes_of(p.label)) <= set(task.labels)
        if not offered or (p.label is not None and isinstance(p.label, tuple) != task.multi_label):
            raise InputError(f"{path}, id {p.id}: {p.label} is not a label of {task.name} ({listing(task.labels)}).")
        seen.add(p.id)
    golds = (known.get(p.id) or Prediction("", "ok", gold=Gold()) for p in predictions)
    pairs = zip(predictions, golds, strict=True)
    return [
        replace(p, gold=item.gold, lang=item.lang, slices=item.slices, group=item.group, votes=item.votes)
        for p, item in pairs
    ], note
