"""What a task is about, in the words that templates use."""

import re
from collections.abc import Mapping

from harness.core.tasks import NO, YES, Task

_ADJECTIVE = re.compile(r".*(?:ful|ous|ive|ic|ist|al|ing|ant|ent|able|ible|ory|ish|ate|safe|rude|ed)")


def dataset_context(task: Task, subject: str) -> dict[str, object]:
    """What templates see as `dataset`: the task that this one starts from."""
    root = task.root
    defined = root.binary and not root.topic and YES in root.meanings
    return {
        "format": task.benchmark,
        "subject": subject,
        "topic": root.topic,
        "meaning": root.meanings.get(YES, "") if root.topic else "",
        "definitions": {NO: ""} | dict(root.meanings) if defined else {},
        "words": root.words,
        "term": _term(root, subject) if root.binary else "",
        "question": question_of(root, subject),
    }


def task_context(task: Task, subject: str) -> Mapping[str, object]:
    return {
        "task": task.name,
        "shape": task.shape,
        "question": question_of(task, subject),
        "classes": {name: task.meanings.get(name, "") for name in task.labels},
        "rubric": task.rubric,
    }


def _given_question(task: Task, subject: str) -> str:
    return (task.question or "").replace("{subject}", subject)


def question_of(task: Task, subject: str) -> str:
    if task.question or task.multi_label:
        return _given_question(task, subject)
    if not task.binary:
        return f"Which of these fits this {subject} best?"
    term = _term(task, subject)
    return f"Should this {subject} be {term}?" if term.startswith("labelled") else f"Is this {subject} {term}?"


def _term(task: Task, subject: str) -> str:
    """The word for YES."""
    if asked := re.fullmatch(rf"Is this {re.escape(subject)} ([^?]+)\?", _given_question(task, subject)):
        return asked[1]
    if task.topic:  # a bare "sexist" has no definition to say towards whom
        return task.topic + " towards women" * (task.topic == "sexist" and not task.meanings)
    word = task.words.get(YES, "").lower().removeprefix("yes")
    term = word if _ADJECTIVE.fullmatch(word) else word and f'labelled "{word}"'
    return term or ("" if task.question else "to be flagged")
