"""Hidden states, pooled into what a probe reads. Every engine gives the same kind."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from harness.core.requests import Reply
from harness.engines.local.engine import NotFinite

_DEPTHS = (0.17, 0.58, 0.83, 1.0)
_ANCHOR_TOKENS = 6


@dataclass(frozen=True)
class Span:
    """Where the item is in a prompt, told in a way that holds once images have become many tokens."""

    anchor: list[int]  # the tokens just before it
    after: int  # how many follow it

    @staticmethod
    def between(tokens: Sequence[int], blank: Sequence[int]) -> "Span":
        before = shared_length(tokens, blank)
        after = shared_length(tokens[before:][::-1], blank[before:][::-1])
        return Span(list(tokens[max(0, before - _ANCHOR_TOKENS) : before]), max(1, after))

    def pool(self, tokens: Sequence[int], states: torch.Tensor) -> Reply:
        """`states` is token x layer x width. Gives each layer's mean and extremes over the item, which keep a single
        telling word from being averaged away, and its mean over the question after it."""
        end, size = len(tokens) - self.after, len(self.anchor)
        start = next((at for at in range(end, size - 1, -1) if size and tokens[at - size : at] == self.anchor), 0)
        # Each token at the same length, or a few very large ones would rule the mean.
        unit = torch.nn.functional.rms_norm(states[start:].float(), states.shape[-1:])
        item, question = unit[: max(1, end - start)], unit[end - start :]
        pooled = torch.stack([item.mean(0), item.amax(0), item.amin(0), question.mean(0)])
        if not pooled.isfinite().all():
            raise NotFinite(str(states.dtype).removeprefix("torch."))
        return Reply("", "scored", features=pooled.half().cpu().numpy().tobytes())


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


@contextmanager
def watching(decoder: Any, wanted: bool) -> Iterator[list[torch.Tensor]]:
    """A list that gets the outputs of the chosen layers, token x width each, as the decoder runs on one row."""
    seen: list[torch.Tensor] = []

    def keep(layer: Any, inputs: Any, output: Any) -> None:
        seen.append((output[0] if isinstance(output, tuple) else output)[0])

    with ExitStack() as hooks:
        for layer in _chosen(decoder) if wanted else ():
            hooks.enter_context(layer.register_forward_hook(keep))
        yield seen


def _chosen(decoder: Any) -> list[Any]:
    layers = max((module for module in decoder.modules() if isinstance(module, torch.nn.ModuleList)), key=len)
    return [layers[index] for index in sorted({max(0, round(depth * len(layers)) - 1) for depth in _DEPTHS})]
