"""How annotators agree with the majority, and how a run agrees with each group of annotators."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import NotRequired, TypedDict, get_args

from harness.config.datasets import Trait
from harness.core.items import content_mark, same_content
from harness.data.annotators import named_votes, overlap, ranked
from harness.data.dataset import Dataset
from harness.runs.folder import Run
from harness.support.errors import InputError, listing

_TRAITS = get_args(Trait)


class GroupAgreement(TypedDict):
    trait: str
    group: str
    votes: int
    agreement: float


class AnnotatorReport(TypedDict):
    dataset: str
    task: str
    split: str
    measure: str
    annotators: Sequence[Mapping[str, object]]  # an annotator's fields, with `items` and `agreement`
    run: NotRequired[str]
    groups: NotRequired[list[GroupAgreement]]


def annotator_report(dataset: Dataset, split: str, run: Run | None) -> AnnotatorReport:
    task, items = dataset.task().name, dataset.select(split)
    measure = "jaccard" if dataset.task().multi_label else "accuracy"
    if not any(named_votes(items, task)):
        raise InputError(f"The {split} split of '{dataset.name}' has no votes of individual annotators.")
    ranking = [
        asdict(annotator) | {"items": n, "agreement": mean} for annotator, n, mean in ranked(items, dataset.task())
    ]
    result: AnnotatorReport = {
        "dataset": dataset.name,
        "task": task,
        "split": split,
        "measure": measure,
        "annotators": ranking,
    }
    return {**result, "run": run.name, "groups": _groups(dataset, run)} if run else result


def _groups(dataset: Dataset, run: Run) -> list[GroupAgreement]:
    task, said = run.task.name, {record.id: record for record in run.records}
    items = {item.id: item for item in dataset.of_split("all")}
    strange = [
        name
        for name, record in said.items()
        if name not in items
        or items[name].gold(task) != record.gold
        or not same_content(record.content, content_mark(items[name].text, None))
    ]
    if strange:
        raise InputError(f"Run {run.name} is not on this copy of '{dataset.name}': see items {listing(strange)}.")
    groups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for item, annotator, vote in named_votes([items[name] for name in said], task):
        for trait in _TRAITS:
            if value := getattr(annotator, trait):
                groups[trait, value].append(overlap(said[item.id].label, vote))
    ordered = sorted(groups.items(), key=lambda group: (_TRAITS.index(group[0][0]), -len(group[1]), group[0][1]))
    return [
        {"trait": trait, "group": value, "votes": len(each), "agreement": fmean(each)}
        for (trait, value), each in ordered
    ]
