"""Choosing examples from the training split."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

import numpy as np

from harness.core.items import Item
from harness.core.tasks import classes_of
from harness.data.audit import kin_keys, twin_keys
from harness.data.pictures import Pictures
from harness.data.votes import agreement
from harness.engines.session import Session
from harness.support.errors import InputError
from harness.support.files import digest
from harness.systems.prompted.design import Design
from harness.systems.prompted.questions import Question

WELL_AGREED = 5 / 6
_SPARE = 8  # examples of a class that a saved system keeps for items that are duplicates of its first choices
Vectors = Mapping[str, np.ndarray]  # by text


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
        vectors: Vectors | None,
        order: Sequence[str] | None,
    ) -> None:
        self._rule, self._pictures, self._embedded, self._shots = rule, pictures, vectors, shots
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
        # The rarest class picks first, since one item can stand for several.
        self.order = order or sorted(self._members, key=lambda name: len(self._members[name]))
        self._about = f" ({question.category})" if question.category else ""
        self._rankings: dict[tuple[str, str | None], list[Item]] = {}
        self._vectors: dict[str, np.ndarray] = {}

    def _identity(self, item: Item) -> set[tuple[str, str]]:
        return twin_keys(item, self._pictures) | {("id", f"{item.split}/{item.id.removeprefix(item.split + '/')}")}

    def _ranking(self, name: str, item: Item) -> Iterable[Item]:
        members = self._members[name]
        if self._embedded is not None and members:
            if name not in self._vectors:
                self._vectors[name] = np.stack([self._embedded[member.text] for member in members])
            tiers = np.minimum([self._agreement[member.id] for member in members], WELL_AGREED)
            return (members[i] for i in np.lexsort((-(self._vectors[name] @ self._embedded[item.text]), -tiers)))
        if (name, item.lang) not in self._rankings:
            weight = self._rule == "agreement"
            self._rankings[name, item.lang] = sorted(
                members, key=lambda member: (-weight * self._agreement[member.id], member.lang != item.lang)
            )
        return self._rankings[name, item.lang]

    def examples(self, item: Item) -> list[Item]:
        barred = self._identity(item)
        chosen: list[Item] = []
        for name in self.order:
            wanted = len(chosen) + self._quota[name]
            for candidate in self._ranking(name, item):
                if barred.isdisjoint(self._keys[candidate.id]) and not (item.group and item.group == candidate.group):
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

    def candidates(self) -> Iterator[Item]:
        """All that it could choose for any item."""
        for name, members in self._members.items():
            if self._embedded is not None:
                yield from members
                continue
            for lang in {None, *(member.lang for member in members)}:
                seen, distinct = set[tuple[str, str]](), 0
                for candidate in self._ranking(name, Item("", "", "", lang)):
                    yield candidate
                    distinct += seen.isdisjoint(keys := kin_keys(candidate, self._pictures))
                    seen |= keys
                    if distinct == self._shots + _SPARE:
                        break


class Examples:
    """A pool of training items, and those of it that each question shows for each item."""

    def __init__(
        self,
        session: Session,
        design: Design,
        questions: Sequence[Question],
        pool: Sequence[Item],
        orders: Sequence[Sequence[str]] = (),
    ) -> None:
        """A saved pool is only part of the training split, so it comes with each selector's `order`."""
        self._session, self._design, self._questions, self._orders = session, design, questions, orders
        self._vectors: dict[str, np.ndarray] | None = {} if design.selection == "similar" else None
        session.gallery.problems(pool)  # images that are not shown still reveal duplicates
        self._draw_from(pool)

    def _draw_from(self, pool: Sequence[Item]) -> None:
        settings, rule, pictures = self._design.settings, self._design.selection, self._session.gallery.known
        self.pool, self._chosen = pool, dict[object, Mapping[Question, list[Item]]]()
        self._selectors = {
            question: Selector(question, pool, settings.shots, rule, settings.seed, pictures, self._vectors, order)
            for question, order in zip_longest(self._questions, self._orders)
            if rule
        }

    def drop(self, ids: Container[str]) -> None:
        self._draw_from([item for item in self.pool if item.id not in ids])

    def of(self, item: Item) -> Mapping[Question, list[Item]]:
        """Once it has been among those `shown_for`."""
        if not self._selectors:
            return {}
        if (key := (item.key, item.text, item.image, item.lang, item.group)) not in self._chosen:
            self._chosen[key] = {question: selector.examples(item) for question, selector in self._selectors.items()}
        return self._chosen[key]

    def shown_for(self, items: Sequence[Item]) -> list[Item]:
        if not self._selectors:
            return []
        self._session.gallery.problems(items)
        if self._vectors is not None and (new := [i.text for i in (*items, *self.pool) if i.text not in self._vectors]):
            self._vectors |= self._session.sentence_vectors(new)
        chosen = (example for question in self._questions for item in items for example in self.of(item)[question])
        return list({example.id: example for example in chosen}.values())

    def worth_saving(self) -> tuple[list[Item], list[Sequence[str]]]:
        """The part of the pool that can ever be shown, and the selectors' orders."""
        wanted = {item.id for selector in self._selectors.values() for item in selector.candidates()}
        wanted |= {item.id for chosen in self._chosen.values() for items in chosen.values() for item in items}
        return [item for item in self.pool if item.id in wanted], [each.order for each in self._selectors.values()]
