"""The settings that define a run. The command line, the Python API and ablation grids all give these."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness.config.models import BackendName
from harness.config.strict import Strict, declared, like, option
from harness.config.tasks import MAX_RUBRIC
from harness.support.files import digest

Split = Literal["train", "validation", "test", "all", "challenge"]
Input = Literal["image", "text", "caption"]
Readout = Literal["score", "generate"]
Selection = Literal["agreement", "similar", "random"]
CHAT, TRAINED = "chat", "trained"
REWRITING = ("caption", "caption_model", "captions", "translate_model")


class SessionSettings(Strict):
    """How a command's requests are sent. None of it changes a reply, so it is no part of any key."""

    max_cost: float | None = option(None, "Stop before spending more than this many USD.", "USD", ge=0)
    batch: bool = option(False, "Use OpenAI's Batch API.")
    ray_workers: int | None = option(None, "Spread a local model over N workers of a Ray cluster.", "N", ge=1)
    fresh: bool = option(False, "Ask again what is stored, and replace it.")
    dry_run: bool = option(False, "Show each step's first request, the counts and the estimated cost; call nothing.")


class JobSettings(Strict):
    """What running and training share: the model, the items, and what is written about them first."""

    caption: str | None = option(None, "Add a caption: a, b, social, or a template.", "KIND")
    caption_model: str | None = option(None, "The model that writes the captions.", "NAME")
    captions: str | None = option(None, "Take captions from a table with id and caption columns.", "FILE")
    translate_model: str | None = option(None, "Translate other languages to English with this model.", "NAME")
    model: str = option(..., "A model's name in harness.toml. `run` also takes a run's, for its system.", "NAME")
    dataset: str = option(..., "A dataset's name in harness.toml, or the path of a table.", "NAME")
    backend: BackendName | None = option(None, "Override the model's backend.")
    data: str | None = option(None, "Override a named dataset's path.", "PATH")
    task: str | None = option(None, "One of the dataset's tasks, by default its first. `run` also takes 'all'.", "NAME")
    split: Split = option("test", "'all' is every labelled item; 'challenge' is the unlabelled test set.")
    limit: int | None = option(None, "A fixed sample of N items, in proportion by class and language.", "N", gt=0)

    @field_validator("*", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class RunSettings(JobSettings):
    seed: int = option(0, "Seeds examples, sampling and --labels; not --limit.", ge=0, lt=2**31)
    calibrate: bool = option(False, "Fit thresholds and soft labels on validation.")
    precision: float | None = option(None, "Set the threshold so that this precision holds.", "P", gt=0, lt=1)
    recall: float | None = option(
        None, "The same for recall. With both, items between the two thresholds are for review.", "R", gt=0, lt=1
    )
    prevalence: float | None = option(None, "Restate precision for this share of YES.", "SHARE", gt=0, lt=1)

    prompt: str | None = option(None, "A template's name or path.", "NAME", CHAT)
    template: str | None = Field(None, json_schema_extra={"only": CHAT})
    inputs: tuple[Input, ...] | None = option(
        None, "What the model sees, such as image,text,caption.", "LIST", CHAT, min_length=1
    )
    cascade: bool = option(True, "Ask a task that has a parent only after that.")
    readout: Readout | None = option(None, "Score the labels (default) or parse text.", only=CHAT)
    temperature: float | None = option(None, "Default 0, or 1 with --samples.", only=CHAT, ge=0, le=2)
    max_tokens: int | None = option(None, "The longest reply.", "N", CHAT, gt=0)
    shots: int = option(0, "Examples from the training split.", "K", CHAT, ge=0)
    select: Selection | None = option(None, "Default: agreement, or random without votes.", only=CHAT)
    personas: bool = option(False, "Ask once for each annotator's profile.", only=CHAT)
    samples: int = option(1, "Independent samples that vote.", "N", CHAT, gt=0, le=1000)
    definition: str | None = option(None, "What YES means, in place of the task's own: 'it insults ...'.", "TEXT", CHAT)
    rubric: bool = option(False, "Also ask the task's narrow questions, and weigh them on labels.", only=CHAT)
    questions: tuple[str, ...] | None = Field(
        None, json_schema_extra={"only": CHAT}, min_length=1, max_length=MAX_RUBRIC
    )
    probe: bool = option(False, "Fit a linear readout of a local model's hidden states.", only=CHAT)
    labels: int | None = option(None, "Fit on at most N labelled items, train and validation together.", "N", ge=8)

    checkpoint: str | None = option(None, "A trained model's folder.", "DIR", TRAINED)
    backbone: str | None = option(None, "A trained model's encoder, tokenizer and image statistics.", "NAME", TRAINED)
    batch_size: int | None = option(None, "Memes that MemeWeaver's graph joins.", "N", TRAINED, gt=0)
    order_seed: int | None = option(None, "Shuffle MemeWeaver's batches with this seed.", only=TRAINED, ge=0)

    @field_validator("inputs", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return re.findall(r"[^\s,+]+", value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.needs_validation and self.split in ("validation", "all"):
            name = "calibrate" if self.calibrate else "precision" if self.precision else "recall"
            raise ValueError(f"--{name} fits on the validation split, so it cannot report on '{self.split}'")
        if self.learns and self.split in ("train", "all"):
            raise ValueError(
                f"--probe and --rubric learn from the training split, so they cannot report on '{self.split}'"
            )
        if self.questions and not self.rubric:
            raise ValueError("questions needs rubric=True")
        if self.samples > 1 and (self.temperature == 0 or self.readout == "score"):
            raise ValueError("--samples needs generated text at a temperature above 0")
        if self.select and not self.shots:
            raise ValueError("--select needs --shots")
        if self.prompt and self.template:
            raise ValueError("give prompt or template, not both")
        return self

    @property
    def needs_validation(self) -> bool:
        return bool(self.calibrate or self.precision or self.recall)

    @property
    def learns(self) -> bool:
        return self.probe or self.rubric

    def changed(self) -> dict[str, object]:
        return self.model_dump(exclude_defaults=True)

    def misplaced(self, kind: str | None) -> list[str]:
        """The options given that this kind of model does not take."""
        names = (name for name in self.changed() if declared(RunSettings, name, "only") not in (None, kind))
        return [f"--{name.replace('_', '-')}" for name in names]

    def default_name(self) -> str:
        return readable_name(self.changed())


class TuneSettings(Strict):
    model: tuple[str, ...] = option(
        ..., "A model to try; repeat it for more. The first is the default to beat.", "NAME", min_length=1
    )
    dataset: str = like(JobSettings, "dataset")
    data: str | None = like(JobSettings, "data")
    task: str | None = option(None, "One of the dataset's tasks, by default its first.", "NAME")
    prompt: tuple[str, ...] = option((), "A template of your own to try too; repeat it for more.", "NAME")
    metric: str = option("macro_f1", "What to make best: a key of metrics.json.", "KEY")
    labels: int | None = option(None, "Use at most N labelled items, train and validation together.", "N", ge=16)
    limit: int | None = option(None, "Test on a fixed sample of N items.", "N", gt=0)
    budget: int | None = option(None, "Plan for at most this many requests, the test's included.", "REQUESTS", gt=0)
    writer: str | None = option(None, "A model that proposes definitions and rubric questions from errors.", "MODEL")
    seed: int = like(RunSettings, "seed")

    @field_validator("model", "prompt", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return tuple(dict.fromkeys(map(str, value if isinstance(value, list | tuple) else [value] if value else [])))


class PredictSettings(Strict):
    text_column: str | None = option(None, "Default: as in the run's dataset, or 'text'.", "NAME")
    image_column: str | None = option(None, "Default: as in the run's dataset, or 'image'.", "NAME")
    images: Path | None = option(None, "The images' folder, if it is not the table's.", "DIR")
    allowed_folders: tuple[str, ...] = option((), "Another folder that images may lie in; repeat it for more.", "DIR")
    ocr: bool | None = option(None, "Read empty texts from the images. By default only where there is no text column.")


def readable_name(given: Mapping[str, Any]) -> str:
    parts = [given["model"], _short(given["dataset"])]
    for key, value in given.items():
        if key in ("task", "split", "backend", "prompt", "readout", "select", "fusion"):
            parts.append(_short(value))
        elif key in ("template", "definition", "questions"):
            parts.append(f"{key}-{digest(value)[:8]}")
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


def split_options(options: Mapping[str, Any], command: str) -> tuple[SessionSettings, dict[str, object]]:
    """Those that say how requests are sent, and the rest."""
    sending = {name: value for name, value in options.items() if name in SessionSettings.model_fields}
    return SessionSettings.checked(sending, command), {k: v for k, v in options.items() if k not in sending}
