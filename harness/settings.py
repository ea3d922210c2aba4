"""The settings that define a run. The command line, the Python API and ablation grids all give these."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness.config import BackendName, Strict
from harness.core import TaskName
from harness.prompting import Input

Split = Literal["train", "validation", "test", "all", "challenge"]
TRAINED_ONLY = ("checkpoint", "backbone", "batch_size", "order_seed")
PROMPTED_ONLY = ("prompt", "inputs", "readout", "temperature", "max_tokens", "shots", "select", "personas", "samples")


class TextSettings(Strict):
    """What is written about an item before it is classified."""

    caption: str | None = None
    caption_model: str | None = None
    captions: str | None = None
    translate_model: str | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class RunSettings(TextSettings):
    model: str
    dataset: str
    backend: BackendName | None = None
    data: str | None = None
    task: TaskName = "identification"
    split: Split = "test"
    limit: int | None = Field(None, gt=0)
    seed: int = Field(0, ge=0, lt=2**31)
    calibrate: bool = False
    prompt: str | None = None
    inputs: tuple[Input, ...] | None = Field(None, min_length=1)
    cascade: bool = True
    readout: Literal["score", "generate"] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, gt=0)
    shots: int = Field(0, ge=0)
    select: Literal["agreement", "similar", "random"] | None = None
    personas: bool = False
    samples: int = Field(1, gt=0, le=1000)
    checkpoint: str | None = None
    backbone: str | None = None
    batch_size: int | None = Field(None, gt=0)
    order_seed: int | None = Field(None, ge=0)

    @field_validator("inputs", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return re.findall(r"[^\s,+]+", value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.calibrate and self.split in ("validation", "all"):
            raise ValueError(f"--calibrate fits on the validation split, so it cannot report on '{self.split}'")
        if self.samples > 1 and (self.temperature == 0 or self.readout == "score"):
            raise ValueError("--samples needs generated text at a temperature above 0")
        if self.select and not self.shots:
            raise ValueError("--select needs --shots")
        return self

    def changed(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def default_name(self) -> str:
        return readable_name(self.changed())


def readable_name(given: Mapping[str, Any]) -> str:
    parts = [given["model"], _short(given["dataset"])]
    for key, value in given.items():
        if key in ("task", "split", "backend", "prompt", "readout", "select", "fusion"):
            parts.append(_short(value))
        elif key == "inputs":
            parts.append("+".join(value))
        elif isinstance(value, bool):
            parts.append(key if value else f"no-{key}")
        elif key == "checkpoint":  # its name usually begins with the model's and the dataset's
            parts.append(_short(value).removeprefix("_".join(parts[:2])).lstrip("_"))
        elif key not in ("model", "dataset", "data"):
            parts.append(f"{key.replace('_', '-')}-{_short(value)}")
    return re.sub(r"[^\w.+-]+", "-", "_".join(filter(None, parts))).lstrip(".")[:120]


def _short(value: Any) -> str:
    path = Path(str(value))
    return path.stem if path.is_file() else path.name
