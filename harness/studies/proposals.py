"""Definitions and rubric questions that a model writes after seeing a system's errors on train."""

import re
from collections.abc import Iterator, Sequence

from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.requests import Request
from harness.core.tasks import Task, classes_of
from harness.engines.reasoning import final_part
from harness.engines.session import Model, Session
from harness.support.files import derived_seed, digest
from harness.systems.prompted.concept import dataset_context, task_context
from harness.systems.prompted.reading.replies import failure
from harness.systems.prompted.templates import ItemView, Prompt

DEFINITIONS = 3
_ERRORS_SHOWN, _LONGEST_SHOWN, _MOST_QUESTIONS = 8, 300, 8
_RULE = re.compile(r"\bif (it\b[^\n]{10,400}?)(?:[.\"”](?:\s|$)|$)", re.IGNORECASE | re.MULTILINE)
_QUESTION = re.compile(r"\b(?:Does|Is|Are|Do|Would|Could|Can|Has) [^\n?]{8,200}\?")


def proposals(
    session: Session, writer: Model, task: Task, subject: str, errors: Sequence[tuple[Item, Prediction]], seed: int
) -> Iterator[dict[str, object]]:
    """Each as the settings that it changes."""
    context = {**task_context(task, subject), "dataset": dataset_context(task, subject), "first_turn": True}
    names, requests = ["propose-definition"] * DEFINITIONS * task.binary + ["propose-rubric"], []
    for number, name in enumerate(names if errors else ()):
        shown = sorted(errors, key=lambda error: digest([seed, number, error[0].id]))[:_ERRORS_SHOWN]
        prompt, view = Prompt(name), ItemView("\n\n".join(_described(*error) for error in shown), None, None, ())
        messages = (*prompt.opening(context), prompt.turn(view, None, context, "errors"))
        requests.append(Request(messages, prompt.declared.max_tokens or 256, 0.7, derived_seed(seed, number)))
    for index, reply in sorted(session.ask(writer, requests, "Proposals"), key=lambda pair: pair[0]):
        text = "" if failure(reply) else final_part(reply.text)[0]
        if names[index] == "propose-definition":
            yield from ({"definition": rule} for rule in _RULE.findall(text)[:1])
        elif questions := tuple(dict.fromkeys(_QUESTION.findall(text)))[:_MOST_QUESTIONS]:
            yield {"rubric": True, "questions": questions}


def _described(item: Item, said: Prediction) -> str:
    right = ", ".join(classes_of(said.gold.label or ())) or "none"
    return f"Text: {' '.join(item.text.split())[:_LONGEST_SHOWN]}\nRight answer: {right}"
