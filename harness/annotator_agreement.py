"""How annotators agree with the majority, and how a run agrees with each group of annotators."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from harness.core import Annotator, Item, Label, classes_of, same_content
from harness.datasets.base import Dataset
from harness.errors import InputError, listing
from harness.runs import Run

_TRAITS = ("gender", "age", "study_level", "ethnicity", "country")


def _overlap(first: Label | None, second: Label) -> float:
    """Jaccard, which for single labels is accuracy. No label agrees with nobody."""
    a, b = set(classes_of(first or ())), set(classes_of(second))
    return len(a & b) / len(a | b)


def _votes(items: Sequence[Item], task: str) -> Iterator[tuple[Item, Annotator, Label]]:
    for item in items:
        for annotator, vote in zip(item.annotators, item.votes.get(task, ()), strict=False):
            if vote is not None:
                yield item, annotator, vote


def annotator_report(dataset: Dataset, task: str, split: str, run: Run | None) -> dict[str, Any]:
    measure = "jaccard" if dataset.task(task).multi_label else "accuracy"
    votes = list(_votes(dataset.select(split), task))
    if not votes:
        raise InputError(f"The {split} split of '{dataset.name}' has no votes of individual annotators.")
    scores: dict[Annotator, list[float]] = defaultdict(list)
    for item, annotator, vote in votes:
        if annotator.id and (majority := item.gold(task).official) is not None:
            scores[annotator].append(_overlap(vote, majority))
    ranking = [asdict(annotator) | {"items": len(each), "agreement": fmean(each)} for annotator, each in scores.items()]
    ranking.sort(key=lambda row: (-row["agreement"], -row["items"], row["id"]))
    result = {"dataset": dataset.name, "task": task, "split": split, "measure": measure, "annotators": ranking}
    return result | ({"run": run.name, "groups": _groups(dataset, run)} if run else {})


def _groups(dataset: Dataset, run: Run) -> list[dict[str, Any]]:
    task, said = run.task.name, {record.id: record for record in run.records}
    items = {item.id: item for item in dataset.of_split("all")}
    strange = [
        name
        for name, record in said.items()
        if name not in items
        or items[name].gold(task) != record.gold
        or not same_content(record.content, dataset.content_of(items[name]))
    ]
    if strange:
        raise InputError(f"Run {run.name} is not on this copy of '{dataset.name}': see items {listing(strange)}.")
    groups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for item, annotator, vote in _votes([items[name] for name in said], task):
        for trait in _TRAITS:
            if value := getattr(annotator, trait):
                groups[trait, value].append(_overlap(said[item.id].label, vote))
    ordered = sorted(groups.items(), key=lambda group: (_TRAITS.index(group[0][0]), -len(group[1]), group[0][1]))
    return [
        {"trait": trait, "group": value, "votes": len(each), "agreement": fmean(each)}
        for (trait, value), each in ordered
    ]
