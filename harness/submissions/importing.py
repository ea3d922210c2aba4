"""Someone else's predictions, as ours."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.core import NO, YES, Gold, Label, Prediction, Task
from harness.datasets.mami import golds_from_flags, read_labels
from harness.datasets.rows import Row, folded, read_rows, truth
from harness.errors import InputError, listing
from harness.files import read_text
from harness.progress import say
from harness.runs import read_predictions
from harness.submissions.exist_files import read_exist_file
from harness.submissions.scoring import is_json
from harness.tasks import decide

_COLUMNS = {"id": ["id", "file_name"], "label": ["prediction", "label"], "p_yes": ["p_yes", "probability"]}


def import_predictions(path: Path, task: Task, known: Mapping[str, Prediction]) -> list[Prediction]:
    """An EXIST run file, MAMI's answer.txt, a run's predictions.jsonl, or a table. Golds come from `known`."""
    table = path.suffix.lower() in (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson")
    if path.suffix.lower() == ".jsonl" and '"status"' in read_text(path).partition("\n")[0]:
        predictions = read_predictions(path)
    elif table:
        predictions = [_from_row(row, task) for row in read_rows(path, _COLUMNS, ["id", "label"])]
    elif is_json(text := read_text(path)):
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
        if p.label is not None and (isinstance(p.label, tuple) != task.multi_label or not _offered(p.label, task)):
            raise InputError(f"{path}, id {p.id}: {p.label} is not a label of {task.name} ({listing(task.labels)}).")
        seen.add(p.id)
    stranger = Prediction("", "ok", gold=Gold())
    return [replace(p, gold=known.get(p.id, stranger).gold, lang=known.get(p.id, stranger).lang) for p in predictions]


def _offered(label: Label, task: Task) -> bool:
    return set(label if isinstance(label, tuple) else [label]) <= set(task.labels)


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


def _from_row(row: Row, task: Task) -> Prediction:
    if not row.value("label"):
        return Prediction(row.value("id"), "unparsed")
    classes = {folded(name): name for name in task.labels}
    names = [name.strip() for name in row.value("label").replace(";", ",").split(",")] if task.multi_label else []
    label: Label = tuple(classes.get(folded(name), name) for name in names) or classes.get(
        folded(row.value("label")), row.value("label")
    )
    if task.name != "identification":
        return Prediction(row.value("id"), "ok", label)
    if (flag := truth(row.value("label"))) is not None:
        label = YES if flag else NO
    if not row.value("p_yes"):
        return Prediction(row.value("id"), "ok", label)
    try:
        chance = float(row.value("p_yes").replace(",", "."))
    except ValueError:
        chance = math.nan
    if not 0 <= chance <= 1:
        raise row.error(f"the probability '{row.value('p_yes')}' is not a number from 0 to 1.")
    return Prediction(row.value("id"), "ok", label, {YES: chance, NO: 1 - chance})
