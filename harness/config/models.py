"""A model's entry in harness.toml."""

import datetime
import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from harness.config.strict import Strict

# A password or key in it would be recorded.
ADDRESS = re.compile(r"https?://[^/@?\s]+(?:/[^?\s]*)?(?:\?api-version=[\w.-]+)?")
_CACHE_WRITE_SURCHARGE = 1.25

BackendName = Literal["vllm", "openai", "transformers", "trained", "classifier", "moderation"]
CHAT_BACKENDS = ("vllm", "openai", "transformers")
Architecture = Literal["memeweaver", "prompt-clip", "ti-clip", "timv-clip", "xgboost", "text"]
Defaults = dict[str, str | bool | int | float]


class Prices(Strict):
    """USD per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)
    batch_share: float = Field(0.5, gt=0)

    def cost(self, read: float, cached: float, output: float, written: float = 0, batched: bool = False) -> float:
        """Of the tokens `read`, some came from the server's cache and some were `written` to it."""
        total = max(0, read - cached - written) * self.input + output * self.output
        total += cached * (self.input if self.cached is None else self.cached)
        total += written * (_CACHE_WRITE_SURCHARGE * self.input if self.cache_write is None else self.cache_write)
        return total / 1e6 * (self.batch_share if batched else 1)


class ImageTokens(Strict):
    base: int = Field(85, ge=0)
    tile: int = Field(170, ge=0)


class ModelConfig(Strict):
    backend: BackendName
    model: str
    vision: bool = True
    max_tokens: int = Field(64, gt=0)
    min_label_mass: float = Field(0.5, gt=0, le=1)
    thinking: bool | None = None
    prompt: str | None = None  # for a model that was made for one format
    classes: dict[str, list[str]] = {}  # for a classifier: which of its labels mean each class

    # Local engines
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"
    trust_remote_code: bool = False
    max_model_len: int | None = Field(None, gt=0)
    batch_tokens: int | None = Field(None, gt=0)
    processor: dict[str, Any] = {}
    max_pixels: int | None = Field(None, ge=3136)
    image_placeholder: str | None = None
    vision_adapter: str | None = None
    tensor_parallel_size: int = Field(1, gt=0)
    engine: dict[str, Any] = {}
    # Servers
    base_url: str | None = None
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    concurrency: int = Field(32, gt=0, le=4096)
    timeout: float = Field(120, gt=0)
    max_attempts: int = Field(6, gt=0)
    image_detail: Literal["low", "high", "auto", "original"] = "low"
    image_tokens: ImageTokens | None = None
    thinking_tokens: int = Field(4096, ge=0)
    batch_queue_tokens: int | None = Field(None, gt=0)
    parameters: dict[str, Any] = {}
    unsupported: list[str] = []
    prices: Prices | None = None
    retires: datetime.date | None = None
    successor: str | None = None
    # Trained models, for which `model` is the default backbone
    architecture: Architecture | None = None
    training: Defaults = {}
    training_on: dict[str, Defaults] = {}
    training_frozen: Defaults = {}
    sentences: dict[str, str] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.backend == "trained") != (self.architecture is not None):
            raise ValueError("an architecture goes with backend = 'trained', and only with it")
        if self.base_url is not None and not ADDRESS.fullmatch(self.base_url):
            raise ValueError("base_url must be an http(s) address with no password, and no query but api-version")
        if len(self.sentences) == 1 and self.architecture:
            raise ValueError("sentences needs one for each class")
        return self

    @property
    def on_a_server(self) -> bool:
        return self.backend in ("openai", "moderation")
