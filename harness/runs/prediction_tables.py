"""A table of predictions. What a column means is shown by its name and values, or else the file is refused."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.config.datasets import DatasetConfig
from harness.core.predictions import Prediction
from harness.core.tasks import NO, YES, Label, Task
from harness.data.delimited import HEADER_SEARCH_LINES
from harness.data.labels import label_of, names_in, values_for
from harness.data.rows import Row, folded, read_rows
from harness.support.errors import InputError, listing
from harness.support.spreadsheets import from_cell

_IDS = ("id", "file_name")
_PREDICTED = re.compile(r"(?:y )?(?:pred|preds|predictions?|predicted|guess)(?: ?(?:label|class))?|label pred\w*")
_GOLD = re.compile(r"(?:y |label )?(?:gold|true|truth|actual|target|reference|ground truth)(?: \w+)?")
_NOT_LABELS = ("correct", "is correct", "right", "fold", "seed", "index", "unnamed: 0", "")
_CHANCES = ("p yes", "probability", "prob", "confidence", "score")
_FEWEST_TO_SUSPECT = 30


def has_id_header(lines: Sequence[str]) -> bool:
    return any(re.search(r'(?i)(?:^|[\t,;|])[ "]*id[ "]*(?:[\t,;|]|$)', line) for line in lines[:HEADER_SEARCH_LINES])


def read_prediction_table(
    path: Path, column: str | None, task: Task, dataset: DatasetConfig, known: Mapping[str, Prediction]
) -> tuple[list[Prediction], str]:
    ids = [*_IDS, *filter(None, [dataset.columns.get("id")])]
    rows = read_rows(path, {"id": ids}, ["id"], keep_others=True)
    if not rows:
        raise InputError(f"{path} holds no predictions.")
    names = [name if name in known else from_cell(name) for name in (row.value("id") for row in rows)]
    headers = list(dict.fromkeys(header for row in rows for header in row.cells if header != "id"))
    chosen = _label_column(path, column, headers, rows, task, dataset)
    labels = _labels(rows, chosen, task, dataset)
    probability = next((name for name in _CHANCES if name in headers and any(row.value(name) for row in rows)), None)
    chances: list[float | None] = [None] * len(rows)
    meaning = ""
    if probability and task.binary:
        chances, meaning = _chances(path, rows, probability, labels)
    is_gold = all(name in known and known[name].gold.label == label for name, label in zip(names, labels, strict=True))
    if is_gold and column is None and not _PREDICTED.fullmatch(chosen):
        contradicted = any(chances) and not _separates(chances, labels)
        if contradicted or (len(rows) >= _FEWEST_TO_SUSPECT and set(headers) - {chosen, probability}):
            raise InputError(
                f"{path}: the column '{chosen}' equals the gold labels in every row, so it is likely not a prediction. "
                f"Name the column of predictions as in {path}#COLUMN."
            )
    predictions = [
        Prediction(
            name, "unparsed" if label is None else "ok", label, None if p is None or not label else {YES: p, NO: 1 - p}
        )
        for name, label, p in zip(names, labels, chances, strict=True)
    ]
    return predictions, f"predictions were read from the column '{chosen}'{meaning}."


def _label_column(
    path: Path, column: str | None, headers: list[str], rows: Sequence[Row], task: Task, dataset: DatasetConfig
) -> str:
    def holds_labels(header: str) -> bool:
        try:
            return any(_labels(rows, header, task, dataset))
        except InputError:
            return False

    if column:
        candidates = [header for header in headers if header == folded(column)]
    elif not (candidates := list(filter(_PREDICTED.fullmatch, headers))):
        plain = [header for header in headers if header in ("label", folded(dataset.columns.get("label", "label")))]
        others = (h for h in headers if h not in (*plain, *_CHANCES, *_NOT_LABELS) and not _GOLD.fullmatch(h))
        candidates = plain and [*plain, *filter(holds_labels, others)]
    if not candidates:
        raise InputError(
            f"{path} has no column named {column or 'prediction or label'}. Found: {listing(headers, 20)}. "
            f"Name the column of predictions as in {path}#COLUMN."
        )
    if len(candidates) > 1:
        raise InputError(
            f"{path} has labels in more than one column: {listing(candidates)}. "
            f"Name the one with the predictions, as in '{path}#{candidates[-1]}'."
        )
    return candidates[0]


def _labels(rows: Sequence[Row], column: str, task: Task, dataset: DatasetConfig) -> list[Label | None]:
    found = {row.value(column) for row in rows} - {""}
    values = values_for(task, dataset.labels, found)

    def label(row: Row) -> Label | None:
        cell = row.value(column)
        names = names_in(cell, values) if task.multi_label else [cell] if cell else []
        if not all(folded(name) in values for name in names):
            raise row.error(f"{column} is '{cell[:80]}', which is not one of {listing(list(values))}.")
        if names:
            return label_of(task, (values[folded(name)] for name in names))
        return () if task.multi_label and not task.at_least_one and (cell or not task.has_negative) else None

    return list(map(label, rows))


def _chance(row: Row, column: str) -> float | None:
    if not (text := row.value(column).replace(",", ".")):
        return None
    try:
        chance = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        chance = math.nan
    if not 0 <= chance <= 1:
        raise row.error(f"{column} is '{row.value(column)}', which is not a probability from 0 to 1.")
    return chance


def _separates(chances: Sequence[float | None], labels: Sequence[Label | None], at: float | None = None) -> bool:
    """Whether a threshold on these, `at` or any, gives the labels."""
    yes, no = (
        [p for p, said in zip(chances, labels, strict=True) if said == name and p is not None] for name in (YES, NO)
    )
    lowest_yes, highest_no = min(yes, default=1.0), max(no, default=0.0)
    return highest_no <= lowest_yes if at is None else highest_no <= at <= lowest_yes


def _chances(
    path: Path, rows: Sequence[Row], column: str, labels: Sequence[Label | None]
) -> tuple[list[float | None], str]:
    """P(YES) for each row, and what the column was found to be."""
    if column == "score" and not all(
        re.fullmatch(r"(?:0?[.,]\d+|[01](?:[.,]0*)?|\d[.,\d]*e-\d+)?", r.value(column)) for r in rows
    ):
        return [None] * len(rows), ""  # some other kind of score
    given = [_chance(row, column) for row in rows]
    readings = {
        "P(YES)": given,
        "the confidence in each label": [
            p if p is None or said == YES else 1 - p for p, said in zip(given, labels, strict=True)
        ],
        "P(NO)": [None if p is None else 1 - p for p in given],
    }
    fitting = [name for name, chances in readings.items() if _separates(chances, labels, 0.5)][:1]
    at_another_threshold = {YES, NO} <= set(labels) and _separates(given, labels) and fitting != ["P(YES)"]
    fitting = ["P(YES)"] if column == "p yes" else fitting + ["P(YES)"] * at_another_threshold
    if column == "confidence" and "the confidence in each label" in fitting:
        fitting = fitting[:1]
    if len(fitting) != 1:
        raise InputError(
            f"{path}: the labels do not show what the column '{column}' is the probability of. "
            "Call it p_yes if it is P(YES), or leave it out."
        )
    return readings[fitting[0]], f", and '{column}' as {fitting[0]}"
