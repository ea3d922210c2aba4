"""harness.toml: the built-in file with the working folder's laid over it."""

import codecs
import datetime
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from harness.core import Benchmark
from harness.errors import InputError, nearest
from harness.files import read_text

PACKAGE = Path(__file__).parent
# A wheel carries the repository's top-level harness.toml and prompts/ inside the package.
BUILTIN = PACKAGE / "builtin" if (PACKAGE / "builtin").is_dir() else PACKAGE.parent
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm"}
_TABLE_NAME = re.compile(rf".+(?:{'|'.join(map(re.escape, TABLE_SUFFIXES))})(?:\.(?:gz|bz2|xz|zip))?", re.IGNORECASE)
ADDRESS = re.compile(
    r"https?://[^/@?\s]+(?:/[^?\s]*)?(?:\?api-version=[\w.-]+)?"
)  # a password or key would be recorded
_CACHE_WRITE_SURCHARGE = 1.25

BackendName = Literal["vllm", "openai", "transformers", "trained"]
Architecture = Literal["memeweaver", "prompt-clip", "ti-clip", "timv-clip", "xgboost", "text"]
BinaryLabel = Literal["YES", "NO"]
T = TypeVar("T")


class Strict(BaseModel):
    """Settings in which an unknown key is an error that names the nearest known one."""

    model_config: ClassVar[ConfigDict] = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {nearest(key, cls.model_fields)}")
        return values

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (
                ": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")]))
                for e in error.errors()
            )
            raise InputError(f"{where}: {'; '.join(problems)}") from None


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
    training: dict[str, Any] = {}
    training_on: dict[str, dict[str, Any]] = {}
    training_frozen: dict[str, Any] = {}
    sentences: dict[BinaryLabel, str] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.backend == "trained") != (self.architecture is not None):
            raise ValueError("an architecture goes with backend = 'trained', and only with it")
        if self.base_url is not None and not ADDRESS.fullmatch(self.base_url):
            raise ValueError("base_url must be an http(s) address with no password, and no query but api-version")
        if len(self.sentences) == 1:
            raise ValueError("sentences needs both YES and NO")
        return self


class DatasetConfig(Strict):
    format: Benchmark = "table"
    path: str
    subject: Literal["meme", "tweet", "post"] | None = None
    prompt: str | None = None
    train_share: float = Field(0.8, ge=0, lt=1)
    validation_share: float = Field(0.1, ge=0, lt=1)
    encoding: str | None = None
    sheet: str | None = None
    images: str | None = None
    allowed_folders: list[str] = []
    columns: dict[Literal["id", "text", "label", "image", "split", "lang", "caption"], str] = {}
    labels: dict[BinaryLabel, list[str | int | float | bool]] = {}
    words: dict[BinaryLabel, str] = {}
    definitions: dict[BinaryLabel, str] = {}
    question: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.train_share + self.validation_share >= 1:
            raise ValueError("train_share and validation_share leave nothing for the test split")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from None
        for key in ("words", "definitions"):
            if len(getattr(self, key)) == 1:
                raise ValueError(f"{key} needs both YES and NO")
        return self

    @property
    def location(self) -> Path:
        return PACKAGE / "demo" if self.path == "builtin:demo" else Path(self.path).expanduser()


class Config(Strict):
    results: Path = Path("results")
    checkpoints: Path = Path("checkpoints")
    store: Path = Path(".harness")
    embedding_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    models: dict[str, ModelConfig]
    datasets: dict[str, DatasetConfig]
    grids: dict[str, dict[str, Any]] = {}
    keys: dict[str, str] = {}

    def model(self, name: str, backend: BackendName | None = None) -> ModelConfig:
        entry = lookup("model", name, self.models)
        if backend and (backend == "trained") != (entry.backend == "trained"):
            raise InputError(f"Model '{name}' cannot run on the {backend} backend.")
        if entry.base_url and entry.base_url.startswith("https://") and entry.api_key_env is None:
            entry = entry.model_copy(update={"api_key_env": self.keys.get(urlsplit(entry.base_url).netloc)})
        return entry.model_copy(update={"backend": backend}) if backend else entry

    def dataset(self, name: str, data: str | None = None) -> DatasetConfig:
        if name not in self.datasets and _TABLE_NAME.fullmatch(name):
            entry = DatasetConfig.model_validate({"path": name})
        elif name not in self.datasets and Path(name).is_file():
            raise InputError(
                f"{name} is not a kind of table that is read. Save it as CSV, xlsx, JSON Lines or Parquet."
            )
        else:
            entry = lookup("dataset", name, self.datasets)
        return entry.model_copy(update={"path": data}) if data else entry


def lookup(kind: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise InputError(f"Unknown {kind} '{name}'. {nearest(name, known)} Add your own in harness.toml.")
    return known[name]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a Windows path single ones."
        ) from None


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = overlay(merged[key], value) if both_tables else value
    return merged


def load_config() -> Config:
    values = read_toml(BUILTIN / "harness.toml")
    local = Path("harness.toml")
    if local.exists():
        values = overlay(values, read_toml(local))
    return Config.checked(values, local)
