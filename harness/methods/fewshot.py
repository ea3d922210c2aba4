"""Choosing examples from the training split."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from harness.core import Item, classes_of
from harness.datasets.audit import twin_keys
from harness.datasets.pictures import Pictures
from harness.datasets.votes import agreement
from harness.errors import InputError
from harness.files import digest
from harness.methods.questions import Question

WELL_AGREED = 5 / 6
Embed = Callable[[Item], np.ndarray]


class Selector:
    """The examples for one question. They depend on the training split and the item's content, never on its label."""

    def __init__(
        self,
        question: Question,
        pool: Sequence[Item],
        shots: int,
        rule: str,
        seed: int,
        pictures: Pictures,
        embed: Embed | None,
    ) -> None:
        self._rule, self._pictures, self._embed, self._shots = rule, pictures, embed, shots
        self._draw = {item.id: digest([seed, item.id]) for item in pool}
        self._keys = {item.id: self._identity(item) for item in pool}
        task = question.task.name
        classes = sorted(question.words.words, key=lambda name: digest([seed, name]))
        self._quota = {name: len(range(rank, shots, len(classes))) for rank, name in enumerate(classes)}
        self._members: dict[str, list[Item]] = {name: [] for name in classes if self._quota[name]}
        self._agreement: dict[str, float] = {}
        for item in sorted(pool, key=lambda item: self._draw[item.id]):
            if (answer := question.right_answer(item)) is not None:
                votes = item.votes.get(task)
                self._agreement[item.id] = agreement(votes, item.gold(task).label or ()) if votes else 1.0
                for name in self._members.keys() & classes_of(answer):
                    self._members[name].append(item)
        self._about = f" ({question.category})" if question.category else ""
        self._rankings: dict[tuple[str, str | None], list[Item]] = {}
        self._vectors: dict[str, np.ndarray] = {}

    def _identity(self, item: Item) -> set[tuple[str, str]]:
        return twin_keys(item, self._pictures) | {("id", f"{item.split}/{item.id.removeprefix(item.split + '/')}")}

    def _ranking(self, name: str, item: Item) -> Iterable[Item]:
        members = self._members[name]
        if self._embed and members:
            if name not in self._vectors:
                self._vectors[name] = np.stack([self._embed(member) for member in members])
            tiers = np.minimum([self._agreement[member.id] for member in members], WELL_AGREED)
            return (members[i] for i in np.lexsort((-(self._vectors[name] @ self._embed(item)), -tiers)))
        if (name, item.lang) not in self._rankings:
            weight = self._rule == "agreement"
            self._rankings[name, item.lang] = sorted(
                members, key=lambda member: (-weight * self._agreement[member.id], member.lang != item.lang)
            )
        return self._rankings[name, item.lang]

    def examples(self, item: Item) -> list[Item]:
        barred = self._identity(item)
        chosen: list[Item] = []
        # The rarest class picks first, since one item can stand for several categories.
        for name in sorted(self._members, key=lambda name: len(self._members[name])):
            wanted = len(chosen) + self._quota[name]
            for candidate in self._ranking(name, item):
                if barred.isdisjoint(self._keys[candidate.id]):
                    chosen.append(candidate)
                    barred |= self._keys[candidate.id]
                    if len(chosen) == wanted:
                        break
            else:
                found = self._quota[name] - wanted + len(chosen)
                raise InputError(
                    f"--shots {self._shots} needs {self._quota[name]} examples of {name}{self._about}, but for item "
                    f"{item.id} the training split has {found} that are not duplicates."
                )
        return sorted(chosen, key=lambda example: digest(["order", self._draw[example.id]]))
