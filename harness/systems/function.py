"""A Python function as the model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.decisions import decide
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.systems import System
from harness.core.tasks import NO, YES, Label, Task
from harness.data.labels import label_of, usual_values
from harness.data.rows import folded
from harness.engines.session import Session
from harness.support.errors import InputError, listing
from harness.support.files import digest
from harness.support.progress import say


@dataclass(frozen=True)
class Shown:
    """What the function gets. It holds no label and no votes."""

    id: str
    text: str
    image: Path | None
    caption: str | None
    lang: str | None

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


Function = Callable[[Shown], Any]


def name_of(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")


class FunctionSystem(System):
    """Nothing shows that two functions are the same but their answers, so those are its identity."""

    def __init__(self, session: Session, function: Function, task: Task) -> None:
        self._session, self._function, self.task = session, function, task
        self._values, self._answers = usual_values(task), dict[Shown, Prediction]()

    def check(self, items: Sequence[Item]) -> None:
        self._session.gallery.problems(items)  # the function may need none of the images

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        answers = [(p.label, p.probs) for p in self.predict([*items, *validation])]
        return {"model": {"name": name_of(self._function), "backend": "function", "answers": digest(answers)}}

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        predictions = []
        for item in items:
            picture = self._session.gallery.of(item)
            shown = Shown(item.id, item.text, picture.path if picture else None, item.caption, item.lang)
            if shown not in self._answers:
                self._answers[shown] = self._call(shown)
            said = self._answers[shown]
            predictions.append(Prediction.of(item, self.task, said.status, said.label, said.probs, None, said.details))
        return predictions

    def _call(self, item: Shown) -> Prediction:
        try:
            answer = self._function(item)
        except Exception as error:
            if not any(p.status == "error" for p in self._answers.values()):
                say(f"{name_of(self._function)} failed on item {item.id}: {error!r}")
            return Prediction(item.id, "error", details={"error": repr(error)})
        answer = answer.tolist() if isinstance(answer, np.generic | np.ndarray) else answer
        if answer is None:
            return Prediction(item.id, "unparsed")
        try:
            probs = self._probabilities(answer)
            return Prediction(item.id, "ok", decide(self.task, probs) if probs else self._label(answer), probs)
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{name_of(self._function)} gave {repr(answer)[:80]} for item {item.id}. It must give a label of "
                f"{self.task.name} ({listing(self.task.labels)}), a probability for each class, or P(YES)."
            ) from None

    def _label(self, answer: Any) -> Label:
        task = self.task
        names = answer if task.multi_label and isinstance(answer, list | tuple | set | frozenset) else [answer]
        classes = {self._values[folded(name)] for name in names}
        if NO in classes and len(classes) > 1:
            raise ValueError
        return label_of(task, classes) if classes or task.parent else task.negative

    def _probabilities(self, answer: Any) -> dict[str, float] | None:
        task = self.task
        if task.binary and isinstance(answer, Real) and not isinstance(answer, int):
            answer = {YES: answer}
        if not isinstance(answer, Mapping):
            return None
        given = {self._values[folded(name)]: float(chance) for name, chance in answer.items()}
        probs = {name: given.get(name, 0.0) for name in task.labels}
        if task.has_negative and NO not in given:
            probs[NO] = max(0.0, 1 - (max if task.multi_label else sum)(probs.values()))
        elif task.binary and YES not in given:
            probs[YES] = 1 - probs[NO]
        sums_to_one = task.multi_label or math.isclose(sum(probs.values()), 1, abs_tol=0.02)
        if not (sums_to_one and all(0 <= chance <= 1 for chance in probs.values())):
            raise ValueError
        return probs
