"""A loaded dataset, and how its items are chosen."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NotRequired, Self, TypedDict

from harness.config.datasets import DatasetConfig
from harness.core.items import Item
from harness.core.tasks import Task
from harness.support.errors import InputError, listing
from harness.support.files import digest

SPLITS = ("train", "validation", "test", "challenge")
MAX_TEXT_CHARACTERS = 100_000


class DatasetRecord(TypedDict):
    """What a manifest says of a dataset."""

    name: str
    format: str
    subject: str
    path: str
    split: str
    split_size: int
    year: int | None
    notes: Sequence[str]
    labels: NotRequired[Mapping[str, Sequence[object]]]
    words: NotRequired[Mapping[str, str]]
    columns: NotRequired[Mapping[Any, str]]
    ocr: NotRequired[bool | None]
    hash: NotRequired[str]


@dataclass(frozen=True)
class Dataset:
    name: str
    config: DatasetConfig
    subject: str  # such as meme, tweet or post
    tasks: Sequence[Task]  # the first is the default
    items: Sequence[Item]
    notes: tuple[str, ...] = ()
    year: int | None = None  # of the unlabelled test file, where its name says
    splits: Literal["given", "none", "cut"] = "given"
    budgeted: bool = False  # train and validation hold just the labels that may be used

    def checked(self) -> Self:
        where = self.config.where
        if not self.items:
            raise InputError(f"{where} holds no items.")
        if repeated := [name for (_, name), n in Counter(item.key for item in self.items).items() if n > 1]:
            raise InputError(f"{where}: these ids occur more than once: {listing(repeated)}.")
        for item in self.items:
            if max(len(item.text), len(item.caption or "")) > MAX_TEXT_CHARACTERS:
                check_length(item.text, f"{where}: the text of item {item.id}")
                check_length(item.caption or "", f"{where}: the caption of item {item.id}")
        return self

    @property
    def has_images(self) -> bool:
        return any(item.image for item in self.items)

    def record(self, split: str) -> DatasetRecord:
        column = self.config.tasks.get(self.tasks[0].entry)
        return {
            "name": self.name,
            "format": self.config.format,
            "subject": self.subject,
            "path": self.config.path,
            "split": split,
            "split_size": len(self.of_split(split)),
            "year": self.year,
            "notes": self.notes,
            "labels": column.values if column else self.config.labels,
            "words": self.config.words,
            "columns": self.config.columns,
            "ocr": self.config.ocr,
        }

    def task(self, name: str | None = None) -> Task:
        for task in self.tasks:
            if name in (None, task.name, task.entry):
                return task
        known = [task.name for task in self.tasks]
        raise InputError(f"Dataset '{self.name}' has no {name} task. It has: {listing(known)}.")

    def for_task(self, name: str | None) -> Self:
        """With that task alone, and without the items that it skips."""
        task = self.task(name)
        items = [item for item in self.items if task.name in item.golds or item.split == "challenge"]
        if all(item.split == "challenge" for item in items):  # `select` then says what is lacking
            items = list(self.items)
        return replace(self, tasks=[task], items=items)

    def of_split(self, split: str) -> list[Item]:
        if split != "all":
            return [item for item in self.items if item.split == split]
        labelled = [item for item in self.items if item.split != "challenge"]
        counts = Counter(item.id for item in labelled)
        return [replace(item, id=f"{item.split}/{item.id}") if counts[item.id] > 1 else item for item in labelled]

    def select(self, split: str, limit: int | None = None) -> list[Item]:
        items = self.of_split(split)
        if not items:
            present = [f"{name} ({n})" for name, n in Counter(item.split for item in self.items).items()]
            raise InputError(
                " ".join([f"{self.config.where} has no {split} items. It has: {listing(present)}.", *self.notes])
            )
        if split != "challenge" and len(self.tasks) == 1 and not any(self.task().name in item.golds for item in items):
            raise InputError(f"{self.config.where} has no labels for {self.task().name}.")
        return sample(items, limit, self.task()) if limit else items


def check_length(text: str, what: str) -> None:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{what} has {len(text):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}.")


def stratum_of(item: Item, task: Task) -> tuple[str, str]:
    """Sets of several classes are mostly too rare to be kept in proportion."""
    gold = item.gold(task.root.name)
    return str(gold.found if task.root.multi_label else gold.label), str(item.lang)


def sample(items: Sequence[Item], size: int, task: Task, salt: str = "") -> list[Item]:
    """A fixed sample in dataset order, in proportion by class and language. A smaller one lies within a larger."""
    strata: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        strata[stratum_of(item, task)].append(index)
    ranked = [
        ((rank + 0.5) / len(members), stratum, index)
        for stratum, members in strata.items()
        for rank, index in enumerate(sorted(members, key=lambda i: digest(salt + items[i].id)))
    ]
    return [items[index] for index in sorted(index for *_, index in sorted(ranked)[:size])]


def content_hash(items: Sequence[Item], task: str) -> str:
    rows = [(i.id, i.text, i.caption, i.lang, i.gold(task).label, i.votes.get(task)) for i in items]
    return digest([*rows, *((item.slices, item.group) for item in items if item.slices or item.group)])


def image_path(folder: Path, name: str, where: object) -> Path:
    if "://" in name or name.startswith("data:") or "\0" in name:
        raise InputError(f"{where}: the image '{name[:80]}' is not a file path. Images are never downloaded.")
    return folder / name.strip().replace("\\", "/")
