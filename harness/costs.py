"""Tokens and money: counted from replies, estimated for requests."""

import math
from dataclasses import dataclass

from harness.config import ModelConfig
from harness.core import Picture, Reply, Request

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


def estimated_cost(model: ModelConfig, request: Request) -> float | None:
    """From four characters a token, and a reply as long as its limit."""
    if model.prices is None:
        return None
    tokens = sum(
        len(part) / _CHARACTERS_PER_TOKEN if isinstance(part, str) else _image_tokens(model, part)
        for message in request.messages
        for part in message.parts
    )
    return model.prices.cost(tokens, 0, request.max_tokens)


def _image_tokens(model: ModelConfig, picture: Picture) -> int:
    if model.image_detail == "low":
        return model.image_tokens.base
    sides = picture.width, picture.height
    scale = min(1, 2048 / max(sides), 768 / min(sides))
    tiles = math.prod(math.ceil(side * scale / 512) for side in sides)
    return model.image_tokens.base + tiles * model.image_tokens.tile
