"""What a dataset holds, and what is wrong with it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypedDict

from harness.core.items import Item
from harness.core.tasks import Task, classes_of
from harness.data.dataset import SPLITS, Dataset
from harness.data.pictures import Gallery, Pictures

_LINK = re.compile(r"https?://\S+|www\.\S+|\[url\]")


def twin_keys(item: Item, pictures: Pictures) -> set[tuple[str, str]]:
    """Two items are duplicates if they share a key: the image's bytes, or the words apart from links and case."""
    keys = set()
    text = _LINK.sub(" ", unicodedata.normalize("NFKC", item.text).casefold())
    if words := " ".join(re.findall(r"\w+", text) or text.split()):
        keys.add(("text", words))
    if item.image in pictures:
        keys.add(("image", pictures[item.image].digest))
    return keys


class SplitCounts(TypedDict):
    n: int
    labels: dict[str, int]
    languages: dict[str, int]


class Overlap(TypedDict):
    same: str
    items: list[str]


class Audit(TypedDict):
    dataset: str
    n: int
    splits: dict[str, SplitCounts]
    tasks: dict[str, dict[str, int]]
    unusable_images: list[str]
    duplicates_across_splits: list[Overlap]
    notes: list[str]


def kin_keys(item: Item, pictures: Pictures) -> set[tuple[str, str]]:
    """Items that share one of these must not be on two sides of a split."""
    return twin_keys(item, pictures) | ({("group", item.group)} if item.group else set())


def _class_counts(items: Sequence[Item], task: Task) -> dict[str, int]:
    labels = (item.gold(task.name).label for item in items if task.name in item.golds or item.split == "challenge")
    return dict(Counter(name for label in labels for name in classes_of(label or "none")))


def audit(dataset: Dataset, gallery: Gallery) -> Audit:
    problems = gallery.problems(dataset.items)
    groups: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in dataset.items:
        for key in sorted(kin_keys(item, gallery.known)):
            groups[key].append(item)
    splits = {split: items for split in SPLITS if (items := dataset.of_split(split))}
    return {
        "dataset": dataset.name,
        "n": len(dataset.items),
        "splits": {
            split: {
                "n": len(items),
                "labels": _class_counts(items, dataset.task()),
                "languages": dict(Counter(item.lang for item in items if item.lang)),
            }
            for split, items in splits.items()
        },
        "tasks": {task.name: _class_counts(dataset.of_split("all"), task) for task in dataset.tasks},
        "unusable_images": problems,
        "duplicates_across_splits": [
            {"same": kind, "items": [f"{item.split}/{item.id}" for item in items]}
            for (kind, _), items in groups.items()
            if len({item.split for item in items}) > 1
        ],
        "notes": list(dataset.notes),
    }
