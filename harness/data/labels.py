"""What the values in a column of labels mean. Datasets and prediction files both ask here."""

import re
from collections.abc import Iterable, Mapping, Sequence

from harness.core.tasks import NO, YES, Label, Task
from harness.data.rows import TRUTH, folded
from harness.data.sheets import cell_text, structure_of
from harness.support.errors import InputError, nearest

Declared = Mapping[str, Sequence[object]]
_CONCEPTS = ("sexist", "misogynous", "misogynistic")


def declared_values(task: Task, declared: Declared, where: object) -> dict[str, str]:
    """By `folded` value. A yes-or-no task takes only the values declared; any other takes its classes' names too."""
    values: dict[str, str] = {}
    for label, spellings in declared.items():
        if label not in task.labels:
            raise InputError(f"harness.toml: task '{task.name}' has no class '{label}'. {nearest(label, task.labels)}")
        for value in map(folded, spellings):
            if values.setdefault(value, label) != label:
                raise InputError(
                    f"harness.toml: the label value '{value}' of {where} is listed as both {values[value]} and {label}."
                )
    return values if declared and task.binary else usual_values(task) | values


def usual_values(task: Task) -> dict[str, str]:
    if not task.binary:
        values = {folded(name): name for name in task.labels}
        if len(values) < len(task.labels):
            raise InputError(f"harness.toml: two classes of '{task.name}' differ only in their spacing or hyphens.")
        return values
    values = {value: YES if flag else NO for value, flag in TRUTH.items()}
    for word in (*_CONCEPTS, folded(task.name)):
        values |= {word: YES, f"not {word}": NO, f"non {word}": NO}
    return values | {folded(word): label for label, word in task.words.items()}


def values_for(task: Task, declared: Declared, found: Iterable[str]) -> dict[str, str]:
    """For a column from elsewhere: the dataset's own values if it uses any of them, else the usual ones."""
    own = declared_values(task, declared, "the dataset")
    return own if any(folded(value) in own for value in found) else usual_values(task)


def listed(cell: str) -> list[str]:
    """The cells within a cell: those of a list, or the text between ; or |. Empty ones keep their place."""
    if isinstance(value := structure_of(cell), list | tuple):
        return [cell_text(element).strip() for element in value]
    return [part.strip() for part in re.split("[;|]", cell)]


def names_in(cell: str, known: Mapping[str, object]) -> list[str]:
    """The classes in a cell that may hold several. A comma parts them too, unless it is within a known name."""
    if folded(cell) in known:
        return [cell]
    names = (name for part in listed(cell) for name in ([part] if folded(part) in known else part.split(",")))
    return [name.strip() for name in names if name.strip()]


def label_of(task: Task, classes: Iterable[str]) -> Label:
    """In the task's own order."""
    chosen = set(classes)
    return tuple(name for name in task.labels if name in chosen) if task.multi_label else chosen.pop()
