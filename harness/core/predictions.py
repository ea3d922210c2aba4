"""A system's answer for one item."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict, get_args

from harness.core.items import Gold, Item
from harness.core.tasks import YES, Label, Task, classes_of

Status = Literal["ok", "unparsed", "refused", "error"]
STATUSES: tuple[Status, ...] = get_args(Status)


class Answered(TypedDict):
    label: Label | None
    probs: Mapping[str, float] | None


class Details(TypedDict, total=False):
    error: str
    failed_step: str
    label_mass: float
    partial: bool
    generated: bool
    asked_again: bool
    planned: bool  # in a dry run, the reply is still to come
    votes: list[Label | None]
    irregular_votes: bool
    found: str | None  # the first answer of a cascade, as YES or NO
    conditional_missing: bool
    uncalibrated: Answered
    zero_shot: Answered  # the model's own answer, which a readout started from
    rubric: dict[str, float | None]  # P(Yes) by question
    reasons: dict[str, float]  # what each answer added to the log-odds of the label
    review: bool
    cut: bool  # a classifier read only the start of the text


@dataclass(frozen=True, slots=True)
class Prediction:
    id: str
    status: Status
    label: Label | None = None
    probs: Mapping[str, float] | None = None
    raw: str | None = None
    gold: Gold = Gold()
    lang: str | None = None
    details: Details = field(default_factory=Details)
    content: str | None = field(default=None, compare=False)  # see `content_mark`
    slices: Mapping[str, str] | None = None
    group: str | None = None
    votes: tuple[Label | None, ...] | None = field(default=None, compare=False)  # the annotators'

    @staticmethod
    def of(
        item: Item,
        task: Task,
        status: Status,
        label: Label | None = None,
        probs: Mapping[str, float] | None = None,
        raw: str | None = None,
        details: Details | None = None,
    ) -> "Prediction":
        gold, tail = item.gold(task.name), (item.slices, item.group, item.votes.get(task.name))
        return Prediction(item.id, status, label, probs, raw, gold, item.lang, details or {}, None, *tail)

    def uncalibrated(self) -> "Prediction":
        details = self.details.copy()
        if (raw := details.pop("uncalibrated", None)) is None:
            return self
        return replace(self, status="ok", label=as_label(raw["label"]), probs=raw["probs"], details=details)


def as_label(value: Label | list[str] | None) -> Label | None:
    """JSON gives a list for a tuple."""
    return tuple(value) if isinstance(value, list) else value


def certain(classes: Iterable[str], label: Label) -> dict[str, float]:
    return {name: float(name in classes_of(label)) for name in classes}


def submitted_label(task: Task, prediction: Prediction) -> Label:
    """For scores and exports that need a label for every item."""
    if prediction.label is not None:
        return prediction.label
    return task.fallback if task.fallback is not None and prediction.details.get("found") == YES else task.negative


def submitted_probs(task: Task, prediction: Prediction) -> Mapping[str, float]:
    return prediction.probs or certain(task.labels, submitted_label(task, prediction))
