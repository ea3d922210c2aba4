"""A task's entry in harness.toml."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from harness.config.strict import Strict, lookup
from harness.core.tasks import NO, YES, Task
from harness.support.errors import InputError, listing

EVERY_TASK = "all"
MAX_CLASSES = 200
MAX_RUBRIC = 64


def class_name(name: object) -> str:
    """YES and NO mean the same in any letter case."""
    text = str(name).strip()
    return text.upper() if text.upper() in (YES, NO) else text


class TaskConfig(Strict):
    classes: dict[str, str] = Field(min_length=1, max_length=MAX_CLASSES)
    question: str | None = None
    parent: str | None = None
    multi_label: bool = False
    at_least_one: bool = False
    name: str | None = None
    topic: str = ""
    synonyms: dict[str, tuple[str, ...]] = {}
    rubric: tuple[str, ...] = Field((), max_length=MAX_RUBRIC)

    @field_validator("classes", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        if not isinstance(given, list | dict):
            return given
        names = list(map(class_name, given))
        if len({name.casefold() for name in names} - {""}) < len(names):
            raise ValueError("each class needs a name of its own")
        return dict(zip(names, given.values() if isinstance(given, dict) else [""] * len(names), strict=True))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        positives = self.classes.keys() - {NO}
        if not positives or (len(self.classes) < 2 and not self.multi_label and positives != {YES}):
            raise ValueError("a task needs two classes or more")
        if positives == {YES} and not (self.question or self.classes[YES]):
            raise ValueError("a yes-or-no task needs a question, or a meaning for YES")
        if unknown := sorted(self.synonyms.keys() - self.classes.keys()):
            raise ValueError(f"synonyms names {listing(unknown)}, which is not among its classes")
        return self


def task_of(entries: Mapping[str, TaskConfig], key: str, children: tuple[str, ...] = ()) -> Task:
    entry = lookup("task", key, entries)
    if key in children:
        raise InputError(f"harness.toml: these tasks are each other's parents: {listing(children)}.")
    if (entry.name or key) == EVERY_TASK:
        raise InputError(f"harness.toml: no task may be named '{EVERY_TASK}', which stands for all of them.")
    parent = task_of(entries, entry.parent, (*children, key)) if entry.parent else None
    if parent and not parent.has_negative:
        raise InputError(
            f"harness.toml: task '{key}' is asked of what '{entry.parent}' finds, so that one needs the class NO."
        )
    positives = tuple(name for name in entry.classes if name != NO)
    return Task(
        name=entry.name or key,
        labels=(*positives, NO) if parent or NO in entry.classes or positives == (YES,) else positives,
        multi_label=entry.multi_label,
        parent=parent,
        # Without a parent, NO already says that no class applies.
        at_least_one=entry.at_least_one or (NO in entry.classes and not parent),
        entry=key,
        question=entry.question,
        meanings={name: text for name, text in entry.classes.items() if text},
        topic=entry.topic,
        synonyms=entry.synonyms,
        rubric=entry.rubric,
    )
