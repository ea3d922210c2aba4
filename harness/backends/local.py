"""What the two in-process engines share: identity, lazy loading, request order, and isolating failures."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from harness import images
from harness.backends.load_errors import brief, explain
from harness.backends.spellings import SPELLINGS_VERSION
from harness.backends.weights import can_think, resolve_dtype, resolve_revision, switch_point
from harness.config import ModelConfig
from harness.core import Capabilities, Reply, Request
from harness.errors import InputError, Stopped, require
from harness.progress import say

_SHAPING_SETTINGS = {"backend", "model", "processor", "max_pixels", "image_placeholder", "vision_adapter", "engine"}


class Engine(Protocol):
    most_images: float

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]: ...

    def close(self) -> None: ...


class LocalBackend:
    capabilities = Capabilities(scores_choices=True, holds_weights=True)
    retries = most_images = 0

    def __init__(self, name: str, model: ModelConfig, store: Path) -> None:
        if model.vision_adapter and model.backend != "vllm":
            raise InputError(f"Model '{name}' needs its vision adapter, which only the vllm backend applies.")
        self.name, self.model, self.store = name, model, store
        self._engine: Engine | None = None

    def check(self) -> None:
        require(self.model.backend, *dict.fromkeys(["torch", "transformers", self.model.backend]))
        if self.model.max_pixels:
            require("qwen", "qwen_vl_utils", "torchvision")

    @cached_property
    def pinned(self) -> ModelConfig:
        """The entry with its revision and dtype resolved."""
        self.check()
        revision = resolve_revision(self.model.model, self.model.revision)
        return self.model.model_copy(update={"revision": revision, "dtype": self._dtype()})

    def _dtype(self) -> str:
        return resolve_dtype(self.model.dtype, self.model.device)

    def fingerprint(self) -> dict[str, Any]:
        from importlib.util import find_spec

        pinned = self.pinned
        source = pinned.model, pinned.revision
        # Only for the models that they concern, so that other models' stored replies are found.
        special = {
            "no_thinking": not pinned.thinking and can_think(*source),
            "switch_point": pinned.backend == "vllm" and switch_point(*source),
        }
        return pinned.model_dump(include={*_SHAPING_SETTINGS, "revision", "dtype", "max_model_len"}) | {
            "image_library": "torchvision" if find_spec("torchvision") else "pillow",  # they resize differently
            "pixels": images.PIXELS_VERSION,
            "spellings": SPELLINGS_VERSION,
            "sampling": {"top_p": 1, "top_k": None, "repetition_penalty": 1},
            **{name: value for name, value in special.items() if value},
        }

    def learnt(self) -> dict[str, Any]:
        return {}

    def forget(self) -> None:
        """There is no server."""

    def estimate(self, request: Request) -> None:
        """It costs no money."""

    def stands(self, request: Request, reply: Reply) -> bool:
        return True

    def prepare(self, requests: Sequence[Request]) -> None:
        most_images = max([self.most_images, *(len(request.pictures) for request in requests)])
        if self._engine is None or self._engine.most_images < most_images:
            self.close()
            self._engine = self._load(most_images)

    def answer(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        if ordered := in_prefix_order(requests):
            self.prepare(ordered)
            assert self._engine
            yield from self._engine.answer(ordered)

    def _load(self, most_images: int) -> Engine:
        say(f"Loading {self.model.model} ({self.model.backend}, {self.pinned.dtype})")
        try:
            with redirect_stdout(sys.stderr):
                if self.model.backend == "vllm":
                    from harness.backends.vllm_engine import VLLMEngine

                    return VLLMEngine(self.pinned, most_images)
                from harness.backends.transformers_engine import load_engine

                return load_engine(self.pinned, self.store)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Model '{self.name}' could not be loaded. {explain(error)}") from error

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()
            self._engine = None
            gc.collect()
            sys.modules["torch"].cuda.empty_cache()


def in_prefix_order(requests: Iterable[Request]) -> list[Request]:
    """Requests that share a prefix become neighbours, which is what makes the engines' caches hit."""
    return sorted(requests, key=lambda request: (not request.choices, request.content()))


def isolating(
    work: Callable[[Sequence[Request]], Sequence[Reply]], batch: Sequence[Request]
) -> Iterator[tuple[Request, Reply]]:
    """Halve a batch that fails until the requests at fault stand alone."""
    try:
        replies = work(batch)
    except (InputError, Stopped):
        raise
    except Exception as error:
        replies = [Reply(brief(error), "error")] if len(batch) == 1 else []
    if replies:
        yield from zip(batch, replies, strict=True)
    else:
        yield from isolating(work, batch[: len(batch) // 2])
        yield from isolating(work, batch[len(batch) // 2 :])


class PromptTooLong(Exception):
    def __init__(self, needed: int, allowed: int) -> None:
        super().__init__(
            f"the prompt needs {needed} tokens, images included, and the model allows {allowed}. "
            "Use fewer shots or raise max_model_len."
        )


class NotFinite(ArithmeticError):
    def __init__(self, dtype: str) -> None:
        advice = ': its values overflow. Set dtype = "float32" in its harness.toml entry' if dtype == "float16" else ""
        super().__init__(f"the model's output is not finite (NaN) in {dtype}{advice}.")
