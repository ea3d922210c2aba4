"""What is labelled, and what is known of it."""

import hashlib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.tasks import Label

Key = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Gold:
    label: Label | None = None  # by the dataset's own protocol
    official: Label | None = None  # by a benchmark's rule for its leaderboard, which may drop items
    soft: Mapping[str, float] | None = None
    found: str | None = None  # YES or NO by the root task, so that a hierarchy fits one and the same threshold


@dataclass(frozen=True, slots=True)
class Annotator:
    id: str = ""
    gender: str | None = None
    age: str | None = None
    study_level: str | None = None
    ethnicity: str | None = None
    country: str | None = None


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    text: str
    split: str
    lang: str | None = None
    image: Path | None = None
    caption: str | None = None
    annotators: tuple[Annotator, ...] = ()
    votes: Mapping[str, tuple[Label | None, ...]] = field(default_factory=dict)  # by task; None is unknown
    golds: Mapping[str, Gold] = field(default_factory=dict)  # by task; a labelled item belongs to these alone
    slices: Mapping[str, str] | None = None
    group: str | None = None
    image_folders: tuple[str, ...] = ()  # its image is read only if it lies below one of these

    @property
    def key(self) -> Key:
        """An id is unique only within its split."""
        return self.split, self.id

    def gold(self, task: str) -> Gold:
        return self.golds.get(task) or Gold()


@dataclass(frozen=True, slots=True)
class Picture:
    """An image file that was checked, identified by its content."""

    path: Path
    digest: str
    width: int
    height: int
    media_type: str | None  # set when the file's own bytes show the same to every decoder

    def plain(self) -> dict[str, str]:
        return {"image": str(self.path), "sha256": self.digest}


def content_mark(text: str, image_digest: str | None) -> str:
    """What an item is, whatever its id: a hash of its words, then one of its image if that was read."""
    words = " ".join(unicodedata.normalize("NFC", text).split())
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:12] + (image_digest or "")[:12]


def same_content(first: str | None, second: str | None) -> bool:
    """As far as both marks tell."""
    return not first or not second or first.startswith(second) or second.startswith(first)
