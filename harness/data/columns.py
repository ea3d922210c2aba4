"""A table's columns of labels or votes, read into each item's golds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest

from harness.config.datasets import TaskColumn
from harness.core.items import Annotator, Gold
from harness.core.tasks import NO, YES, Label, Task
from harness.data.labels import declared_values, label_of, listed, names_in
from harness.data.rows import Row, folded
from harness.data.votes import majority, vote_shares
from harness.support.errors import listing

_annotator = cache(Annotator)  # the same people label many items


class Column:
    """Where one task's labels are, and what their values mean."""

    def __init__(self, task: Task, given: TaskColumn, headers: Sequence[str], where: str) -> None:
        self.task, self.given, self.key = task, given, f"label of {task.name}"
        self.values = declared_values(task, given.values, where)
        self._skipped = set(map(folded, given.skip))
        self._known = self.values | dict.fromkeys(self._skipped)
        people = dict([("id", given.annotator), *given.traits.items()]) if given.annotator else {}
        self._people = {trait: f"{trait} of {task.name}'s annotator" for trait in people}
        self.headers = {self.key: headers} | {self._people[trait]: [str(name)] for trait, name in people.items()}

    def _names(self, cell: str) -> list[str]:
        return names_in(cell, self._known) if self.task.multi_label else [cell] if cell else []

    def fits(self, cell: str) -> bool:
        return all(folded(name) in self._known for name in self._names(cell))

    def skips(self, cell: str) -> bool:
        return bool(self._skipped) and folded(cell) in self._skipped

    def label(self, cell: str, row: Row, found: str | None) -> Label | None:
        """`found` is what the parent says. None where the cell is empty and cannot be."""
        task, names = self.task, [name for name in self._names(cell) if not self.skips(name)]
        classes = [self.values.get(folded(name)) for name in names]
        if found == NO:
            if contrary := [name for name in classes if name not in (None, NO)]:
                raise row.error(f"{task.name} is '{contrary[0]}', but is asked only where {task.root.name} is not NO.")
            return task.negative
        if None in classes:
            raise row.error(
                f"'{names[classes.index(None)][:80]}' is not a class of {task.name} ({listing(task.labels)}). Say "
                "what it means in harness.toml, with `values` (or `labels`), or leave such rows out with `skip`."
            )
        if NO in classes and (found == YES or len(set(classes)) > 1):
            raise row.error(f"{task.name} is NO, which contradicts {task.root.name if found else 'its other classes'}.")
        if classes:
            return label_of(task, map(str, classes))
        if task.multi_label and task.has_negative and not found:
            return task.negative
        return () if task.multi_label and not task.at_least_one else None

    def ballots(self, rows: Sequence[Row], row_per_vote: bool) -> list[tuple[Annotator, str, Row]]:
        """Each vote's cell, with who cast it. Those without a name are told apart by their place."""
        ballots = []
        for row in rows:
            split = (lambda cell: [cell]) if row_per_vote and self.task.multi_label else listed
            cells = split(row.value(self.key))
            people = {trait: split(row.value(key)) for trait, key in self._people.items()}
            if any(len(each) != len(cells) for each in people.values() if any(each)) and any(cells):
                raise row.error(f"{self.task.name} has {len(cells)} votes, but another number of annotators.")
            for cell, *traits in zip_longest(cells, *people.values(), fillvalue=""):
                known = {trait: value for trait, value in zip(people, traits, strict=True) if value}
                ballots.append((_annotator(**known), cell, row))
        return ballots


@dataclass
class Labelling:
    """All that the columns say of one item."""

    golds: dict[str, Gold] = field(default_factory=dict)
    seats: dict[str | int, Annotator] = field(default_factory=dict)  # by name, or else by place
    cast: dict[str, dict[str | int, Label | None]] = field(default_factory=dict)

    @property
    def votes(self) -> Mapping[str, tuple[Label | None, ...]]:
        return {task: tuple(map(votes.get, self.seats)) for task, votes in self.cast.items()}

    @property
    def annotators(self) -> tuple[Annotator, ...]:
        return tuple(self.seats.values()) if any(annotator.id for annotator in self.seats.values()) else ()

    def read(self, column: Column, name: str, rows: Sequence[Row], has_parent: bool, row_per_vote: bool) -> None:
        """Parents come first. One that has no column follows from its child."""
        task = column.task
        if has_parent and task.root.name not in self.golds:
            return
        found = self.golds[task.root.name].found if has_parent else None
        if column.given.votes:
            self._read_votes(column, name, rows, found, has_parent, row_per_vote)
        elif not column.skips(cell := one_value(rows, column.key, name)):
            if (label := column.label(cell, rows[0], found)) is None and (found or not has_parent):
                raise rows[0].error(
                    f"item {name} has no label for {task.name}. Label it, put it in the split 'challenge', or leave it "
                    'out with skip = [""].'
                )
            tied = has_parent and found is None
            self.golds[task.name] = Gold(None if tied else label, found=found if has_parent else task.found(label))
        if task.parent and not has_parent and task.root.binary and (gold := self.golds.get(task.name)):
            self.golds.setdefault(task.root.name, Gold(gold.found, found=gold.found))

    def _read_votes(
        self, column: Column, name: str, rows: Sequence[Row], found: str | None, has_parent: bool, row_per_vote: bool
    ) -> None:
        task, votes, skipped = column.task, dict[str | int, Label | None](), False
        for_root = self.cast.get(task.root.name, {}) if has_parent else {}
        for place, (annotator, cell, row) in enumerate(column.ballots(rows, row_per_vote)):
            if (seat := annotator.id or place) in votes:
                raise row.error(f"annotator {seat} votes twice on item {name}.")
            if annotator.id and seat not in self.seats and place in for_root:  # the parent's votes have no names
                seat = place
            elif not annotator.id and place < len(self.seats):
                seat = list(self.seats)[place]
            if annotator.id or seat not in self.seats:
                self.seats[seat] = annotator
            own = task.root.found(for_root.get(seat))
            skipped |= column.skips(cell)
            abstains = column.skips(cell) or (not cell and not row_per_vote and not own)
            votes[seat] = None if abstains and own != NO else column.label(cell, row, own)
        votes |= {seat: task.negative for seat, vote in for_root.items() if task.root.found(vote) == NO}
        cast = list(votes.values())
        if all(vote is None for vote in cast) and found != NO:
            if skipped or has_parent:
                return
            raise rows[0].error(f"item {name} has no votes for {task.name}. Put it in the split 'challenge'.")
        if task.parent and not has_parent:
            found = task.found(majority(Task(task.name), [task.found(vote) for vote in cast], None))
        label = majority(task, cast, found)
        self.cast[task.name] = votes
        self.golds[task.name] = Gold(label, None, vote_shares(task, cast), found if task.parent else task.found(label))


def one_value(rows: Sequence[Row], column: str, name: str) -> str:
    """Of an item that has a row per vote. A row may leave it out."""
    if len(rows) == 1:
        return rows[0].value(column)
    given = [row for row in rows if row.value(column)]
    for row in given:
        if row.value(column) != given[0].value(column):
            raise row.error(f"item {name} has another {column} than in row {given[0].number}. Is the id unique?")
    return given[0].value(column) if given else ""
