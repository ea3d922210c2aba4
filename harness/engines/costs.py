"""Tokens and money: counted from replies, estimated for plans, and bounded for a budget."""

import math
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TypedDict, cast

from harness.config.models import ImageTokens, ModelConfig, Prices
from harness.core.items import Picture
from harness.core.requests import Reply, Request
from harness.support.errors import Stopped

_BYTES_PER_TOKEN = 4
_TOKENS_AROUND_A_MESSAGE = 8
_USUAL_IMAGE = {"base": 85, "tile": 170}
_DEAREST_IMAGE = {"base": 2833, "tile": 5667}  # gpt-4o-mini's
_SMALLEST_PATCH, _MOST_PATCHES = 28, 16_384  # Qwen's
_UNPROVEN_MARGIN = 32  # until a reply shows how the server counts


class UsageRecord(TypedDict):
    requests: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    escaped_tokens: int
    cost: float | None
    seconds: float


@dataclass
class Usage:
    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    escaped_tokens: int = 0
    cost: float | None = None
    seconds: float = 0.0

    def record(self) -> "UsageRecord":
        return cast(UsageRecord, asdict(self))

    def add(self, reply: Reply) -> None:
        if reply.finish == "error":
            return
        self.requests += reply.features is None
        self.input_tokens += reply.input_tokens
        self.cached_tokens += reply.cached_tokens
        self.output_tokens += reply.output_tokens
        self.escaped_tokens += reply.escaped
        self.seconds += reply.seconds
        if reply.cost is not None:
            self.cost = (self.cost or 0.0) + reply.cost


def text_bytes(request: Request) -> int:
    return sum(len(text.encode(errors="replace")) for text in request.texts)


class Tariff:
    """What one model's requests may cost."""

    def __init__(self, model: ModelConfig, prices: Prices | None) -> None:
        self._model, self.prices = model, prices
        self._excess: dict[bool, tuple[float, float]] = {}  # with and without images: most tokens, and times, over ours

    def _image_tokens(self, picture: Picture, default: Mapping[str, int]) -> int:
        rates = self._model.image_tokens or ImageTokens.model_validate(default)
        if self._model.image_detail == "low":
            return rates.base
        sides = picture.width, picture.height
        scale = min(1, 2048 / max(sides), 768 / min(sides))
        return rates.base + math.prod(math.ceil(side * scale / 512) for side in sides) * rates.tile

    def likely_tokens(self, request: Request) -> float:
        images = sum(self._image_tokens(picture, _USUAL_IMAGE) for picture in request.pictures)
        return text_bytes(request) / _BYTES_PER_TOKEN + images

    def _most_tokens(self, request: Request) -> int:
        """No tokenizer makes more tokens than there are bytes."""
        total = text_bytes(request) + _TOKENS_AROUND_A_MESSAGE * (len(request.messages) + 1)
        for picture in request.pictures:
            patches = math.prod(math.ceil(side / _SMALLEST_PATCH) for side in (picture.width, picture.height))
            by_area = 0 if self._model.image_tokens else min(patches, _MOST_PATCHES)
            total += max(self._image_tokens(picture, _DEAREST_IMAGE), by_area)
        return total

    def learn(self, request: Request, reply: Reply) -> None:
        """A server may add a prompt of its own, or count images in a way that we do not know."""
        if reply.input_tokens:
            ours, (extra, times) = self._most_tokens(request), self._excess.get(bool(request.pictures), (0, 1))
            self._excess[bool(request.pictures)] = (
                max(extra, reply.input_tokens - ours),
                max(times, reply.input_tokens / ours),
            )

    def estimate(self, request: Request, output_tokens: int, batched: bool = False) -> float | None:
        return self.prices.cost(self.likely_tokens(request), 0, output_tokens, 0, batched) if self.prices else None

    def worst_case(self, request: Request, output_tokens: int, batched: bool = False) -> float:
        assert self.prices
        ours, (extra, times) = self._most_tokens(request), self._excess.get(bool(request.pictures), (0, 1))
        tokens = max(ours + extra, ours * times)
        return max(self.prices.cost(tokens, 0, output_tokens, written, batched) for written in (0, tokens))

    def margin(self, request: Request) -> int:
        return 1 if bool(request.pictures) in self._excess else _UNPROVEN_MARGIN


class Budget:
    """One command's money. A request goes out only once its worst case is set aside."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self.paid: float | None = None
        self.halt: Stopped | None = None  # why nothing more may be sent, whatever is left
        self._doubtful = 0.0  # the worst case of calls whose answers were lost, which may be billed all the same
        self._reserved: dict[int, float] = {}
        self._promised = 0.0
        self._lock = threading.Lock()

    def _left(self) -> float:
        assert self.limit is not None
        return self.limit - (self.paid or 0.0) - self._doubtful - self._promised + 1e-12

    def reserve(self, request: Request, worst_case: float, margin: int = 1) -> bool:
        """With a `margin`, requests go side by side only if all of them may cost that many times more."""
        with self._lock:
            cushion = (margin - 1) * (self._promised + worst_case) if self._reserved else 0
            if worst_case + cushion > self._left():
                return False
            self._reserved[id(request)] = worst_case
            self._promised += worst_case
            return True

    def holds(self, request: Request) -> bool:
        return id(request) in self._reserved

    def settle(self, request: Request, cost: float | None, lost: bool = False) -> None:
        with self._lock:
            reserved = self._reserved.pop(id(request), 0.0)
            self._promised = self._promised - reserved if self._reserved else 0.0
            self._doubtful += reserved * lost
            if cost is not None:
                self.paid = (self.paid or 0.0) + cost

    def exhausted(self) -> Stopped:
        lost = f" Calls whose answers were lost may have cost up to ${self._doubtful:.4f}." if self._doubtful else ""
        return Stopped(f"The next request could pass --max-cost ${self.limit:g}.{lost}")


def per_million(usage: UsageRecord, items: int) -> dict[str, float | None]:
    """Items, at a run's own rate."""
    cost, seconds = usage.get("cost"), usage.get("seconds")
    return {
        "usd": None if cost is None else 1e6 * cost / items,
        "hours": 1e6 * seconds / items / 3600 if seconds else None,
    }
