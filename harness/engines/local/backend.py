"""What the two in-process engines share: identity, lazy loading and request order."""

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path

from harness.config.models import ModelConfig
from harness.core.requests import Capabilities, Reply, Request
from harness.engines.local.engine import Engine
from harness.engines.local.load_errors import explain
from harness.engines.local.spellings import SPELLINGS_VERSION
from harness.engines.local.weights import can_think, resolve_dtype, resolve_revision, switch_point
from harness.support import images
from harness.support.errors import InputError, require
from harness.support.progress import say

_SHAPING_SETTINGS = {"backend", "model", "processor", "max_pixels", "image_placeholder", "vision_adapter", "engine"}


class LocalBackend:
    capabilities = Capabilities(scores_choices=True, holds_weights=True)
    retries = most_images = 0

    def __init__(self, name: str, model: ModelConfig, store: Path) -> None:
        if model.vision_adapter and model.backend != "vllm":
            raise InputError(f"Model '{name}' needs its vision adapter, which only the vllm backend applies.")
        self.name, self.model, self.store = name, model, store
        self._engine: Engine | None = None

    def check(self) -> None:
        extra = "vllm" if self.model.backend == "vllm" else "transformers"
        require(extra, *dict.fromkeys(["torch", "transformers", extra]))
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

    def fingerprint(self) -> dict[str, object]:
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

    def learnt(self) -> dict[str, object]:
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
            self._engine = self._load(most_images, bool(requests) and all(request.blank for request in requests))

    def answer(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        if ordered := in_prefix_order(requests):
            self.prepare(ordered)
            assert self._engine
            yield from self._engine.answer(ordered)

    def _load(self, most_images: int, pooling: bool = False) -> Engine:
        say(f"Loading {self.model.model} ({self.model.backend}, {self.pinned.dtype})")
        try:
            with redirect_stdout(sys.stderr):
                if self.model.backend == "vllm":
                    from harness.engines.local.vllm.engine import VLLMEngine

                    return VLLMEngine(self.pinned, most_images, pooling)
                if self.model.backend == "classifier":
                    from harness.engines.local.classifier import ClassifierEngine

                    return ClassifierEngine(self.pinned)
                from harness.engines.local.transformers.sharing import load_engine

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
    return sorted(requests, key=lambda request: (request.writes, request.content(), not request.choices))
