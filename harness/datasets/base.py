"""A loaded dataset, and how its items are chosen."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.config import DatasetConfig
from harness.core import Item, Picture, Task, content_mark
from harness.errors import InputError, listing
from harness.files import digest
from harness.tasks import tasks_of

SPLITS = ("train", "validation", "test", "challenge")
MAX_TEXT_CHARACTERS = 100_000


@dataclass(frozen=True)
class Dataset:
    name: str
    config: DatasetConfig
    subject: str  # meme, tweet or post
    items: Sequence[Item]
    root: Path  # images must lie below it, or below a configured folder
    notes: tuple[str, ...] = ()
    year: int | None = None  # of the unlabelled test file, where its name says
    checked: dict[Path, Picture] = field(default_factory=dict)  # so that an ablation's cells check each image once

    def __post_init__(self) -> None:
        if not self.items:
            raise InputError(f"{self.config.location} holds no items.")
        repeated = [key[1] for key, n in Counter((item.split, item.id) for item in self.items).items() if n > 1]
        if repeated:
            raise InputError(f"{self.config.location}: these ids occur more than once: {listing(repeated)}.")
        for item in self.items:
            check_length(item.text, f"{self.config.location}: the text of item {item.id}")
            check_length(item.caption or "", f"{self.config.location}: the caption of item {item.id}")

    @property
    def has_images(self) -> bool:
        return any(item.image for item in self.items)

    def record(self, split: str) -> dict[str, Any]:
        """What a manifest says of it."""
        return {
            "name": self.name,
            "format": self.config.format,
            "subject": self.subject,
            "path": self.config.path,
            "split": split,
            "split_size": len(self.of_split(split)),
            "year": self.year,
            "notes": self.notes,
            "labels": self.config.labels,
            "words": self.config.words,
        }

    def content_of(self, item: Item) -> str:
        picture = self.checked.get(item.image) if item.image else None
        return content_mark(item.text, picture.digest if picture else None)

    def task(self, name: str) -> Task:
        tasks = tasks_of(self.config.format, self.subject)
        if name not in tasks:
            raise InputError(f"Dataset '{self.name}' has no {name} task. It has: {listing(list(tasks))}.")
        return tasks[name]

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
                " ".join([f"{self.config.location} has no {split} items. It has: {listing(present)}.", *self.notes])
            )
        return sample(items, limit) if limit else items


def check_length(text: str, what: str) -> None:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{what} has {len(text):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}.")


def sample(items: Sequence[Item], size: int) -> list[Item]:
    """A fixed sample in dataset order, in proportion by class and language. A smaller one lies within a larger."""
    strata: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        strata[str(item.gold("identification").label), str(item.lang)].append(index)
    ranked = [
        ((rank + 0.5) / len(members), stratum, index)
        for stratum, members in strata.items()
        for rank, index in enumerate(sorted(members, key=lambda i: digest(items[i].id)))
    ]
    return [items[index] for index in sorted(index for *_, index in sorted(ranked)[:size])]


def content_hash(items: Sequence[Item], task: str) -> str:
    return digest([(i.id, i.text, i.caption, i.lang, i.gold(task).label, i.votes.get(task)) for i in items])


def image_path(folder: Path, name: str, where: object) -> Path:
    if "://" in name or name.startswith("data:") or "\0" in name:
        raise InputError(f"{where}: the image '{name[:80]}' is not a file path. Images are never downloaded.")
    return folder / name.strip().replace("\\", "/")
