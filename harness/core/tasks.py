"""A question about items, and its classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

YES = "YES"
NO = "NO"
OWN_DATA = "table"  # in place of a benchmark's name

Label = str | tuple[str, ...]
Shape = Literal["yes-or-no", "choice", "several"]


def classes_of(label: Label) -> tuple[str, ...]:
    return (label,) if isinstance(label, str) else label


@dataclass(frozen=True)
class Task:
    """Two tasks are equal if their labels can be compared, however they are worded."""

    name: str
    labels: tuple[str, ...] = (YES, NO)  # NO, if it is one, comes last
    multi_label: bool = False
    benchmark: str = OWN_DATA  # whose official metrics apply
    parent: "Task | None" = field(default=None, compare=False)
    at_least_one: bool = field(default=False, compare=False)  # whether several classes may not be none
    entry: str = field(default="", compare=False)  # its key in harness.toml
    question: str | None = field(default=None, compare=False)
    meanings: Mapping[str, str] = field(default_factory=dict, compare=False)
    topic: str = field(default="", compare=False)  # a concept that the built-in prompts know
    words: Mapping[str, str] = field(default_factory=dict, compare=False)  # a dataset's own for YES and NO
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    rubric: tuple[str, ...] = field(default=(), compare=False)
    fallback: Label | None = field(default=None, compare=False)  # for an item that was found, and then got no class
    vote_share: float = field(default=0.5, compare=False)  # one of several classes needs more of the votes than this

    @property
    def binary(self) -> bool:
        return self.labels == (YES, NO) and not self.multi_label

    @property
    def shape(self) -> Shape:
        return "several" if self.multi_label else "yes-or-no" if self.binary else "choice"

    @property
    def has_negative(self) -> bool:
        return self.labels[-1] == NO

    @property
    def positives(self) -> tuple[str, ...]:
        return self.labels[:-1] if self.has_negative else self.labels

    @property
    def negative(self) -> Label:
        """Where NO is no class, the label with no class in it."""
        return () if not self.has_negative else (NO,) if self.multi_label else NO

    @property
    def root(self) -> "Task":
        """The task that says which items this one is about."""
        return self.parent.root if self.parent else self

    def found(self, label: Label | None) -> str | None:
        """The label as YES or NO, where NO is a class."""
        return None if label is None or not self.has_negative else NO if NO in classes_of(label) else YES
