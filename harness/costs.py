"""Tokens and money: counted from replies, estimated for requests."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from harness.config import ModelConfig
from harness.core import Picture, Reply, Request
from harness.errors import Stopped

_CHARACTERS_PER_TOKEN = 4


@dataclass
class Usage:
    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    escaped_tokens: int = 0
    cost: float | None = None
    seconds: float = 0.0

    def add(self, reply: Reply) -> None:
        if reply.finish == "error":
            return
        self.requests += 1
        self.input_tokens += reply.input_tokens
        self.cached_tokens += reply.cached_tokens
        self.output_tokens += reply.output_tokens
        self.escaped_tokens += reply.escaped
        self.seconds += reply.seconds
        if reply.cost is not None:
            self.cost = (self.cost or 0.0) + reply.cost


def estimated_cost(model: ModelConfig, request: Request, batched: bool = False) -> float | None:
    """From four characters a token, and a reply as long as its limit."""
    if model.prices is None:
        return None
    tokens = sum(
        len(part) / _CHARACTERS_PER_TOKEN if isinstance(part, str) else _image_tokens(model, part)
        for message in request.messages
        for part in message.parts
    )
    return model.prices.cost(tokens, 0, request.max_tokens) * (model.prices.batch_share if batched else 1)


def _image_tokens(model: ModelConfig, picture: Picture) -> int:
    if model.image_detail == "low":
        return model.image_tokens.base
    sides = picture.width, picture.height
    scale = min(1, 2048 / max(sides), 768 / min(sides))
    tiles = math.prod(math.ceil(side * scale / 512) for side in sides)
    return model.image_tokens.base + tiles * model.image_tokens.tile


def describe_plan(plan: Mapping[str, Any]) -> str:
    cost = plan["estimated_cost"]
    price = "no prices apply" if cost is None else f"about ${cost:.4f} if every reply reaches its token limit"
    return f"{plan['requests']} requests to send, {plan['stored']} stored; {price}."


class Budget:
    """Lets requests out only while the money spent, and that promised to requests in flight, stays within the limit."""

    def __init__(
        self, model: ModelConfig, limit: float | None, spent: Usage, queue: deque[Request], batched: bool
    ) -> None:
        self._model, self._spent, self._queue, self._batched = model, spent, queue, batched
        self._limit = limit if model.prices else None
        self._promised = self._estimated = self._paid = 0.0

    def _estimate(self, request: Request) -> float:
        return estimated_cost(self._model, request, self._batched) or 0.0

    def affordable(self) -> Iterator[Request]:
        released = 0
        while self._queue:
            if self._limit is not None:
                estimate = self._estimate(self._queue[0])
                correction = self._paid / self._estimated if self._estimated else 1.0
                if (self._spent.cost or 0.0) + (self._promised + estimate) * correction > self._limit:
                    if released:
                        return
                    raise Stopped(f"The next request would pass --max-cost ${self._limit:g}.")
                if released and not self._estimated and not self._batched:
                    return  # one request goes ahead alone, to learn how far off the estimates are
                self._promised += estimate
            released += 1
            yield self._queue.popleft()

    def settle(self, request: Request, reply: Reply) -> None:
        if self._limit is not None:
            estimate = self._estimate(request)
            self._promised -= estimate
            if reply.cost:
                self._estimated += estimate
                self._paid += reply.cost
