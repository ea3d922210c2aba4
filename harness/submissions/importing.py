"""Someone else's predictions, as ours."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.config import TABLE_SUFFIXES, DatasetConfig
from harness.core import Gold, Prediction, Task, classes_of
from harness.datasets.mami import golds_from_flags, read_labels
from harness.datasets.sheets import format_of, text_lines
from harness.errors import InputError, listing
from harness.progress import say
from harness.runs import read_predictions
from harness.submissions.exist_files import read_exist_file
from harness.submissions.prediction_tables import has_id_header, read_prediction_table
from harness.submissions.scoring import is_json
from harness.tasks import decide


def import_predictions(
    path: Path, column: str | None, task: Task, dataset: DatasetConfig, known: Mapping[str, Prediction]
) -> tuple[list[Prediction], str | None]:
    """An EXIST run file, MAMI's answer.txt, a run's predictions.jsonl, or a table; and how a table was read."""
    kind, note = format_of(path), None
    lines = text_lines(path) if kind == ".jsonl" or kind not in TABLE_SUFFIXES - {".txt"} else []
    if kind == ".jsonl" and column is None and all(f'"{key}"' in lines[0] for key in ("status", "label", "probs")):
        predictions = read_predictions(path)
    elif kind in TABLE_SUFFIXES - {".txt"} or column or (not is_json(lines[0]) and has_id_header(lines)):
        predictions, note = read_prediction_table(path, column, task, dataset, known)
    elif is_json(text := "\n".join(lines)):
        predictions = _from_exist(path, text, task)
    else:
        answers = {name: golds_from_flags(flags).get(task.name) for name, flags in read_labels(path).items()}
        if None in answers.values():
            raise InputError(f"{path} has no labels for {task.name}.")
        predictions = [Prediction(name, "ok", answer.label) for name, answer in answers.items() if answer]
    seen: set[str] = set()
    for p in predictions:
        if p.id in seen:
            raise InputError(f"{path}: the id {p.id} occurs twice.")
        offered = p.label is None or set(classes_of(p.label)) <= set(task.labels)
        if not offered or (p.label is not None and isinstance(p.label, tuple) != task.multi_label):
            raise InputError(f"{path}, id {p.id}: {p.label} is not a label of {task.name} ({listing(task.labels)}).")
        seen.add(p.id)
    golds = (known.get(p.id) or Prediction("", "ok", gold=Gold()) for p in predictions)
    return [replace(p, gold=item.gold, lang=item.lang) for p, item in zip(predictions, golds, strict=True)], note


def _from_exist(path: Path, text: str, task: Task) -> list[Prediction]:
    file = read_exist_file(path, text)
    file.check_labels(task)
    if file.soft:
        file.shares(task)
    for problem in file.problems:
        say(f"Warning: {problem}")
    if not file.soft:
        return [Prediction(name, "ok", label) for name, label in file.values.items()]
    shares = {name: dict.fromkeys(task.labels, 0.0) | row for name, row in file.values.items()}
    return [Prediction(name, "ok", decide(task, probs), probs) for name, probs in shares.items()]
