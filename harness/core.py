"""The types that carry an item from a dataset to a score."""

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, get_args

YES = "YES"
NO = "NO"

Label = str | tuple[str, ...]
Status = Literal["ok", "unparsed", "refused", "error"]
TaskName = Literal["identification", "intention", "categories"]
Benchmark = Literal["exist", "mami", "table"]
STATUSES: tuple[Status, ...] = get_args(Status)
TASK_NAMES: tuple[TaskName, ...] = get_args(TaskName)


def classes_of(label: Label) -> tuple[str, ...]:
    return (label,) if isinstance(label, str) else label


@dataclass(frozen=True)
class Task:
    name: TaskName
    benchmark: Benchmark
    labels: tuple[str, ...]  # NO comes last

    @property
    def multi_label(self) -> bool:
        return self.name == "categories"

    @property
    def positives(self) -> tuple[str, ...]:
        return self.labels[:-1]

    @property
    def negative(self) -> Label:
        return (NO,) if self.multi_label else NO


@dataclass(frozen=True, slots=True)
class Gold:
    label: Label | None = None  # by the dataset's own protocol
    official: Label | None = None  # by the EXIST organisers' rule, which drops ties
    soft: Mapping[str, float] | None = None
    identification: str | None = None  # lets all three tasks fit one and the same YES threshold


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
    votes: Mapping[str, tuple[Label | None, ...]] = field(default_factory=dict)  # by task; None is UNKNOWN
    golds: Mapping[str, Gold] = field(default_factory=dict)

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


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    parts: tuple[str | Picture, ...]

    def plain(self) -> dict[str, Any]:
        return {"role": self.role, "content": [p if isinstance(p, str) else p.plain() for p in self.parts]}


def without_system_role(messages: Sequence[Message]) -> Sequence[Message]:
    """For a model that has none: the system message opens the user's first turn."""
    if messages[0].role != "system":
        return messages
    system, first, *rest = messages
    return [Message(first.role, (f"{system.parts[0]}\n\n", *first.parts)), *rest]


@dataclass(frozen=True, slots=True)
class Request:
    messages: tuple[Message, ...]
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    choices: tuple[str, ...] = ()  # label words whose probabilities are wanted

    @property
    def pictures(self) -> list[Picture]:
        return [part for message in self.messages for part in message.parts if isinstance(part, Picture)]

    def content(self) -> list[list[str]]:
        """The messages with images named by content: what is hashed, and what is sorted to group shared prefixes."""
        return [
            [message.role, *("t" + p if isinstance(p, str) else "i" + p.digest for p in message.parts)]
            for message in self.messages
        ]


TokenChoices = list[tuple[str, list[tuple[str, float]]]]


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    finish: Literal["stop", "length", "scored", "refusal", "error", "planned"] = "stop"
    scores: Mapping[str, float] | None = None  # probability of each of the request's choices
    tokens: TokenChoices | None = None  # each generated token with the log-probabilities of its rivals
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    escaped: int = 0  # control tokens in the text that were defused
    cost: float | None = None
    seconds: float = 0.0
    served_by: str | None = None  # the model, with any fingerprint and provider
    served_model: str | None = None


@dataclass(frozen=True, slots=True)
class Prediction:
    id: str
    status: Status
    label: Label | None = None
    probs: Mapping[str, float] | None = None
    raw: str | None = None
    gold: Gold = Gold()
    lang: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    content: str | None = field(default=None, compare=False)  # see `content_mark`


def content_mark(text: str, image_digest: str | None) -> str:
    """What an item is, whatever its id: a hash of its words, then one of its image if that was read."""
    words = " ".join(unicodedata.normalize("NFC", text).split())
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:12] + (image_digest or "")[:12]


def same_content(first: str | None, second: str | None) -> bool:
    """As far as both marks tell."""
    return not first or not second or first.startswith(second) or second.startswith(first)


@dataclass(frozen=True)
class Capabilities:
    scores_choices: bool  # scores a request's choices exactly and generates nothing for it
    holds_weights: bool


class Backend(Protocol):
    """An engine. Making one and taking its fingerprint load no model and call nothing."""

    capabilities: Capabilities
    retries: int
    most_images: int  # in any request to come; an engine that must know it at its start then starts once

    def fingerprint(self) -> dict[str, Any]:
        """Everything besides the request that can change a reply."""

    def learnt(self) -> dict[str, Any]:
        """What it found out about its server, for the manifest."""

    def forget(self) -> None:
        """Find that out again."""

    def check(self) -> None:
        """Raise if a key or a library is missing."""

    def estimate(self, request: Request) -> float | None:
        """In USD, for a reply as long as its limit."""

    def stands(self, request: Request, reply: Reply) -> bool:
        """Whether a stored reply is still as good as a new one."""

    def prepare(self, requests: Sequence[Request]) -> None:
        """Load what `answer` will need for these, so that loading is not timed as answering."""

    def answer(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        """Replies as they finish. A failure of one request is an error reply; a failure of all raises."""

    def close(self) -> None:
        """Free the model or connections. A later `answer` gets them again."""
