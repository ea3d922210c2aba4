"""What a chat model is sent, what it answers, and the engine between the two."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypedDict

from harness.core.items import Picture


class Turn(TypedDict):
    role: str
    content: list[str | dict[str, str]]


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    parts: tuple[str | Picture, ...]

    def plain(self) -> Turn:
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
    blank: Message | None = None  # asks for hidden states alone; the last turn without its item shows where that is

    @property
    def writes(self) -> bool:
        return not (self.choices or self.blank)

    @property
    def pictures(self) -> list[Picture]:
        return [part for message in self.messages for part in message.parts if isinstance(part, Picture)]

    @property
    def texts(self) -> list[str]:
        return [part for message in self.messages for part in message.parts if isinstance(part, str)]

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
    features: bytes | None = None  # pooled hidden states, in float16


@dataclass(frozen=True)
class Capabilities:
    scores_choices: bool  # scores a request's choices exactly and generates nothing for it
    holds_weights: bool


class Backend(Protocol):
    """An engine. Making one and taking its fingerprint load no model and call nothing."""

    capabilities: Capabilities
    retries: int
    most_images: int  # in any request to come; an engine that must know it at its start then starts once

    def fingerprint(self) -> Mapping[str, object]:
        """Everything besides the request that can change a reply."""

    def learnt(self) -> Mapping[str, object]:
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
