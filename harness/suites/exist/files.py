"""EXIST gold and run files of any year, with every problem named that the official scorer would pass over."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from harness.config.entries import builtin_tasks
from harness.core.tasks import NO, Task, classes_of
from harness.scoring.sheet import Array, value_matrix
from harness.suites.exist.tasks import exist_tasks
from harness.support.errors import InputError, listing
from harness.support.files import parse_json

_KEYS = {"test_case", "id", "value"}
_SUM_TOLERANCE = 0.02  # room for values rounded to two decimals


@dataclass(frozen=True)
class ExistFile:
    path: Path
    values: Mapping[str, Any]  # by id: a label, a tuple of labels, or a share for each class
    soft: bool
    test_case: str | None
    problems: list[str]

    def names(self) -> set[str]:
        values = self.values.values()
        return set(chain.from_iterable(values if self.soft else map(classes_of, set(values))))

    def where(self, faulty: Callable[[Any], object]) -> str:
        return listing([name for name, value in self.values.items() if faulty(value)])

    def check_labels(self, task: Task) -> None:
        if unknown := sorted(self.names() - set(task.labels)):
            ids = self.where(lambda value: set(value if self.soft else classes_of(value)) & set(unknown))
            raise InputError(
                f"{self.path}: unknown labels {listing([repr(name) for name in unknown])} at ids {ids}. "
                f"The labels of {task.name} are {listing(task.labels)}."
            )
        if self.soft or not self.values:
            return
        listed = isinstance(next(iter(self.values.values())), tuple)
        if listed != task.multi_label:
            raise InputError(f"{self.path}: for {task.name}, each value must be {'one label' if listed else 'a list'}.")
        if listed and any(NO in value and len(value) > 1 for value in set(self.values.values())):
            self.problems.append(
                f"{self.path}: NO stands beside a category at ids {self.where(lambda v: NO in v and len(v) > 1)}."
            )

    def shares(self, task: Task) -> Array:
        """A row per id, with NaN for a class that the row leaves out."""
        ids, rows = np.array(list(self.values)), self.values.values()
        if not set(map(type, chain.from_iterable(row.values() for row in rows))) <= {int, float}:
            where = self.where(lambda row: not set(map(type, row.values())) <= {int, float})
            raise InputError(f"{self.path}: values that are not numbers at ids {where}.")
        matrix = value_matrix(task, rows)
        sizes = np.fromiter(map(len, rows), int)
        for faulty, cause in (
            (np.isfinite(matrix).sum(1) < sizes, "NaN or infinite values"),
            (((matrix < 0) | (matrix > 1 + 1e-6)).any(1), "values outside 0 to 1"),
        ):
            if faulty.any():
                raise InputError(f"{self.path}: {cause} at ids {listing(ids[faulty].tolist())}.")
        far_from_one = (np.abs(np.nansum(matrix, axis=1) - 1) > _SUM_TOLERANCE) & (not task.multi_label)
        for faulty, cause in ((far_from_one, "do not sum to 1"), (sizes < len(task.labels), "leave out a class")):
            if faulty.any():
                self.problems.append(
                    f"{self.path}: {faulty.sum()} rows {cause}, at ids {listing(ids[faulty].tolist())}."
                )
        return matrix


def read_exist_file(path: Path, text: str, prefer_soft: bool = False) -> ExistFile:
    problems: list[str] = []
    if text.lstrip().startswith("{"):
        pairs, test_case = _pairs_of_2023(path, text, prefer_soft), None
    else:
        pairs, test_case = _pairs(path, parse_json(text, path), problems)
    if empty := [name for name, value in pairs if value in ("", [], {})]:
        problems.append(f"{path}: empty values, taken as missing, at ids {listing(empty)}.")
        pairs = [(name, value) for name, value in pairs if value not in ("", [], {})]
    if not pairs:
        raise InputError(f"{path} holds no values.")
    kind = type(pairs[0][1])
    if odd := [name for name, value in pairs if type(value) is not kind or kind not in (str, list, dict)]:
        raise InputError(f"{path}: values must be all labels, all lists or all objects. See ids {listing(odd)}.")
    if kind is list:
        if repeats := [name for name, value in pairs if len(set(map(str, value))) < len(value)]:
            problems.append(f"{path}: a label is repeated within the list at ids {listing(repeats)}.")
        pairs = [(name, tuple(dict.fromkeys(map(str, value)))) for name, value in pairs]
    values = dict(pairs)
    if len(values) < len(pairs):
        if conflicts := [name for name, value in pairs if values[name] != value]:
            raise InputError(f"{path}: ids repeated with different values: {listing(conflicts)}.")
        repeated = [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]
        problems.append(f"{path}: ids repeated with the same value, counted once: {listing(repeated)}.")
    return ExistFile(path, values, kind is dict, test_case, problems)


def _pairs(path: Path, rows: Any, problems: list[str]) -> tuple[list[tuple[str, Any]], str | None]:
    try:
        pairs = [(row["id"], row["value"]) for row in rows]
    except (TypeError, KeyError):
        number = next(
            i for i, row in enumerate(rows, 1) if not isinstance(row, dict) or not {"id", "value"} <= row.keys()
        )
        raise InputError(f"{path}, entry {number}: expected an object with 'test_case', 'id' and 'value'.") from None
    cases = {str(row.get("test_case")) for row in rows}
    if len(cases) > 1:
        raise InputError(f"{path} mixes the test cases {listing(sorted(cases))}. Score one at a time.")
    if odd := [row["id"] for row in rows if row.keys() != _KEYS or type(row["id"]) is not str]:
        problems.append(
            f"{path}: the official scorer rejects ids that are not strings, and keys beyond {listing(sorted(_KEYS))}. "
            f"See ids {listing(odd)}."
        )
        pairs = [(str(name), value) for name, value in pairs]
    return pairs, next(iter(cases), None)


class _Entries(dict[str, Any]):
    """A JSON object that remembers its repeated keys."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _pairs_of_2023(path: Path, text: str, prefer_soft: bool) -> list[tuple[str, Any]]:
    pairs = []
    fields = ("soft_label", "hard_label") if prefer_soft else ("hard_label", "soft_label")
    for name, entry in parse_json(text, path, object_pairs_hook=_Entries).pairs:
        field = next((field for field in fields if isinstance(entry, dict) and field in entry), None)
        if field is None:
            raise InputError(f"{path}, id {name}: expected 'hard_label' or 'soft_label'. Is it a gold or a run file?")
        pairs.append((name, dict(entry[field]) if isinstance(entry[field], dict) else entry[field]))
    return pairs


def subtask_of(gold: ExistFile, predicted: ExistFile) -> Task:
    """The subtask, from the gold's labels; the run's count only where the gold says nothing but NO."""
    names = gold.names() if gold.names() != {NO} else predicted.names()
    reported = "REPORTED" in names or (not gold.soft and "REPORTED" in predicted.names())
    tasks = exist_tasks(builtin_tasks(), "tweet" if reported else "meme")
    if names & set(tasks["categories"].positives) or isinstance(next(iter(gold.values.values())), tuple):
        return tasks["categories"]
    return tasks["intention" if names & set(tasks["intention"].positives) else "identification"]


def language_of(name: str) -> str | None:
    """EXIST's six-digit ids begin with an odd digit for Spanish and an even one for English."""
    return ("es" if name[0] in "135" else "en") if len(name) == 6 and name.isdigit() and name[0] in "123456" else None
