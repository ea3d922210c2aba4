"""A dataset's tasks, with the wording that its own entry gives them."""

from collections.abc import Sequence
from dataclasses import replace

from harness.config.datasets import DatasetConfig
from harness.core.tasks import YES, Task
from harness.support.errors import InputError, listing


def plain_task(name: str) -> Task:
    """What a table is asked if nothing says otherwise."""
    return Task(name, topic="sexist")


def worded(tasks: Sequence[Task], entry: DatasetConfig) -> list[Task]:
    """`words`, `definitions` and `question` describe the yes-or-no task that the first one starts from."""
    names = [task.name for task in tasks]
    if len(set(names)) < len(names):
        raise InputError(f"harness.toml: two tasks of {entry.where} have the same name: {listing(names)}.")
    if not (entry.words or entry.definitions or entry.question or entry.rubric):
        return list(tasks)
    root = tasks[0].root
    if not root.binary:
        raise InputError(
            f"harness.toml: words, definitions and question are for a yes-or-no task, which '{root.name}' is not. "
            "Put its question and meanings in its own [tasks] entry."
        )
    word = entry.words.get(YES, "").lower().removeprefix("yes")
    # A concept of the user's own has no topic, so that no definition of sexism is sent with it.
    own_concept = entry.definitions or entry.question or not (word or "sexis").startswith(("sexis", "misog"))
    new = replace(
        root,
        question=entry.question or root.question,
        meanings=entry.definitions or ({} if own_concept and root.topic else root.meanings),
        topic="" if own_concept else root.topic and ("misogynistic" if word.startswith("misog") else root.topic),
        words=entry.words,
        rubric=entry.rubric or (() if own_concept and root.topic else root.rubric),
    )
    return [_under(new, task) if task.root == root else task for task in tasks]


def redefined(task: Task, definition: str) -> Task:
    """With another meaning for YES in the task that it starts from."""
    if not task.root.binary:
        raise InputError(f"--definition is for a yes-or-no task, which '{task.root.name}' is not.")
    return _under(replace(task.root, meanings={YES: definition.strip().rstrip(".")}), task)


def _under(root: Task, task: Task) -> Task:
    return replace(task, parent=_under(root, task.parent)) if task.parent else root
