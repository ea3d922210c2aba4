"""harness.toml: the built-in file with the working folder's laid over it."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness.config.datasets import PACKAGE, DatasetConfig
from harness.config.models import CHAT_BACKENDS, BackendName, ModelConfig
from harness.config.strict import Strict, lookup
from harness.config.tasks import TaskConfig, class_name
from harness.core.tasks import NO
from harness.support.errors import InputError
from harness.support.files import read_text

# A wheel carries the repository's top-level harness.toml and prompts/ inside the package.
BUILTIN = PACKAGE / "builtin" if (PACKAGE / "builtin").is_dir() else PACKAGE.parent
FRAME = "data frame"  # stands for its path
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm"}
_TABLE_NAME = re.compile(rf".+(?:{'|'.join(map(re.escape, TABLE_SUFFIXES))})(?:\.(?:gz|bz2|xz|zip))?", re.IGNORECASE)


class Config(Strict):
    results: Path = Path("results")
    checkpoints: Path = Path("checkpoints")
    store: Path = Path(".harness")
    embedding_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    table_task: str
    tasks: dict[str, TaskConfig]
    models: dict[str, ModelConfig]
    datasets: dict[str, DatasetConfig]
    grids: dict[str, dict[str, object]] = {}
    keys: dict[str, str] = {}

    def model(self, name: str, backend: BackendName | None = None) -> ModelConfig:
        entry = lookup("model", name, self.models)
        if backend and backend != entry.backend and not {backend, entry.backend} <= set(CHAT_BACKENDS):
            raise InputError(f"Model '{name}' cannot run on the {backend} backend.")
        if entry.base_url and entry.base_url.startswith("https://") and entry.api_key_env is None:
            entry = entry.model_copy(update={"api_key_env": self.keys.get(urlsplit(entry.base_url).netloc)})
        return entry.model_copy(update={"backend": backend}) if backend else entry

    def dataset(self, name: str, data: str | None = None) -> DatasetConfig:
        if name not in self.datasets and (name == FRAME or _TABLE_NAME.fullmatch(name)):
            entry = DatasetConfig.model_validate({"path": name})
        elif name not in self.datasets and Path(name).is_file():
            raise InputError(
                f"{name} is not a kind of table that is read. Save it as CSV, xlsx, JSON Lines or Parquet."
            )
        else:
            entry = lookup("dataset", name, self.datasets)
        if not data:
            return entry
        return entry.model_copy(update={"path": data, "files": entry.files if Path(data).is_dir() else {}})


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


@cache
def builtin_tasks() -> dict[str, TaskConfig]:
    """For what must not depend on the working folder: official scores, and runs of an earlier format."""
    return {
        key: TaskConfig.model_validate(entry) for key, entry in read_toml(BUILTIN / "harness.toml")["tasks"].items()
    }


def _without_replaced(built_in: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A table with columns of its own, or a task with classes of its own, shares only its name with a built-in one."""

    def entry(section: str, name: str) -> Mapping[str, Any]:
        found = own[section].get(name) if isinstance(own.get(section), dict) else None
        return found if isinstance(found, dict) else {}

    tables = {
        name: theirs
        for name, theirs in built_in["datasets"].items()
        if "url" not in theirs or not entry("datasets", name).keys() & {"columns", "labels", "tasks"}
    }
    tasks = {
        name: theirs
        for name, theirs in built_in["tasks"].items()
        if not isinstance(classes := entry("tasks", name).get("classes"), dict | list)
        or set(map(class_name, classes)) <= {*theirs["classes"], NO}
    }
    return built_in | {"datasets": tables, "tasks": tasks}


def load_config() -> Config:
    values = read_toml(BUILTIN / "harness.toml")
    local = Path("harness.toml")
    if local.exists():
        values = overlay(_without_replaced(values, own := read_toml(local)), own)
    return Config.checked(values, local)
