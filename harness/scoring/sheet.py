"""Predictions and golds as matrices: a row per item, a column per class."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from harness.core.predictions import Prediction, submitted_label
from harness.core.tasks import Label, Task, classes_of

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class Sheet:
    task: Task
    predicted: Array  # all False where the model gave no label
    answered: Array
    submitted: Array  # `predicted` with the fallback filled in
    probs: Array  # NaN where there are none
    submitted_probs: Array
    gold: Array
    has_gold: Array
    official: Array  # all False where the organisers' rule drops the item
    soft: Array  # NaN where there are no votes
    calibrated_on: Array  # the items that may count in the calibration error
    groups: Array  # a number for each item; those that share one are resampled together

    @property
    def has_probs(self) -> Array:
        return np.asarray(~np.isnan(self.probs).any(1))

    @cached_property
    def voted(self) -> Array:
        return np.asarray(~np.isnan(self.soft).all(1))

    @property
    def right(self) -> Array:
        return np.asarray((self.predicted == self.gold).all(1) & self.answered & self.has_gold)

    def take(self, rows: Array) -> "Sheet":
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)[1:]})


def label_matrix(task: Task, labels: Sequence[Label | None]) -> Array:
    kinds = {label: row for row, label in enumerate(dict.fromkeys(labels))}
    patterns = [[name in classes_of(label or ()) for name in task.labels] for label in kinds]
    return np.array(patterns, dtype=bool).reshape(-1, len(task.labels))[[kinds[label] for label in labels]]


def value_matrix(task: Task, rows: Iterable[Mapping[str, float] | None]) -> Array:
    values = [(row or {}).get(name, np.nan) for row in rows for name in task.labels]
    return np.array(values, dtype=float).reshape(-1, len(task.labels))


def group_numbers(predictions: Sequence[Prediction]) -> Array:
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(p.group or row, len(numbers)) for row, p in enumerate(predictions)], int)


def sheet_of(task: Task, predictions: Sequence[Prediction], golds_as: Sheet | None = None) -> Sheet:
    """`golds_as` is a sheet of the same items, whose golds are then shared."""
    predicted = label_matrix(task, [p.label for p in predictions])
    answered = np.array([p.label is not None for p in predictions], bool)
    submitted = predicted if answered.all() else label_matrix(task, [submitted_label(task, p) for p in predictions])
    probs = value_matrix(task, (p.probs for p in predictions))
    answers = {
        "predicted": predicted,
        "answered": answered,
        "submitted": submitted,
        "probs": probs,
        "submitted_probs": np.where(np.isnan(probs), submitted, probs) if np.isnan(probs).any() else probs,
    }
    if golds_as:
        return replace(golds_as, **answers)  # type: ignore[arg-type]
    return Sheet(
        task=task,
        **answers,
        gold=label_matrix(task, [p.gold.label for p in predictions]),
        has_gold=np.array([p.gold.label is not None for p in predictions]),
        official=label_matrix(task, [p.gold.official for p in predictions]),
        soft=value_matrix(task, (p.gold.soft for p in predictions)),
        calibrated_on=np.ones(len(predictions), bool),
        groups=group_numbers(predictions),
    )


def agreement_of(sheet: Sheet) -> Array:
    """The share of each item's annotators who are on the larger side: of YES or NO, where NO is a class."""
    shares = sheet.soft[:, -1:] if sheet.task.has_negative else sheet.soft
    either_way = sheet.task.has_negative or sheet.task.multi_label
    return np.asarray(np.maximum(shares, 1 - shares).min(1) if either_way else shares.max(1))
