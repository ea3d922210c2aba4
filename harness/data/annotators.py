"""How far each annotator agrees with the majority."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from harness.core.items import Annotator, Gold, Item
from harness.core.tasks import OWN_DATA, Label, Task, classes_of
from harness.data.votes import verdict, vote_shares
from harness.support.errors import InputError


def overlap(first: Label | None, second: Label) -> float:
    """Jaccard, which for single labels is accuracy. No label agrees with nobody."""
    a, b = set(classes_of(first or ())), set(classes_of(second))
    return len(a & b) / len(a | b) if a | b else float(first is not None)


def named_votes(items: Sequence[Item], task: str) -> Iterator[tuple[Item, Annotator, Label]]:
    for item in items:
        for annotator, vote in zip(item.annotators, item.votes.get(task, ()), strict=False):
            if vote is not None:
                yield item, annotator, vote


def ranked(items: Sequence[Item], task: Task) -> list[tuple[Annotator, int, float]]:
    """Best first, each with the number of items and the mean agreement."""
    scores: dict[Annotator, list[float]] = defaultdict(list)
    for item, annotator, vote in named_votes(items, task.name):
        gold = item.gold(task.name)
        if annotator.id and (agreed := gold.label if task.benchmark == OWN_DATA else gold.official) is not None:
            scores[annotator].append(overlap(vote, agreed))
    rows = ((annotator, len(each), fmean(each)) for annotator, each in scores.items())
    return sorted(rows, key=lambda row: (-row[2], -row[1], row[0].id))


def by_the_best(items: Sequence[Item], task: Task, count: int) -> list[Item]:
    """With the golds that so many of the best annotators give. An item that none of them saw has none."""
    if not (best := {annotator for annotator, *_ in ranked(items, task)[:count]}):
        raise InputError("--best-annotators needs the votes of named annotators.")

    def relabelled(item: Item) -> Item:
        votes = [vote for _, annotator, vote in named_votes([item], task.name) if annotator in best]
        return replace(item, golds={task.name: Gold(verdict(task, votes), soft=vote_shares(task, votes))})

    return list(map(relabelled, items))
