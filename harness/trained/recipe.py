"""The settings of a training job."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from harness.config import Config
from harness.core import TaskName
from harness.errors import InputError, listing
from harness.settings import TextSettings

Fusion = Literal["concat", "mfb", "gmu"]
_NEURAL = {"epochs", "batch_size", "head_learning_rate", "start_from"}


class Recipe(TextSettings):
    model: str
    dataset: str
    backbone: str
    data: str | None = None
    task: TaskName = "identification"
    limit: int | None = Field(None, gt=0)
    seed: int = Field(42, ge=0, lt=2**31)
    frozen: bool = False
    fusion: Fusion = "concat"
    graph: bool = False
    start_from: str | None = None
    epochs: int = Field(3, gt=0)
    batch_size: int = Field(32, gt=0)
    learning_rate: float = Field(5e-6, gt=0)
    head_learning_rate: float | None = Field(None, gt=0)
    graph_learning_rate: float | None = Field(None, gt=0)
    schedule: Literal["linear", "constant"] = "linear"
    weight_decay: float = Field(0, ge=0)
    dropout: float = Field(0, ge=0, lt=1)
    patience: int | None = Field(None, gt=0)
    soft_labels: bool = False
    text_tokens: int | None = Field(None, gt=2)
    gradient_checkpointing: bool | None = None  # by default, on CUDA
    trees: int = Field(300, gt=0)
    depth: int = Field(10, gt=0)


def recipe_of(config: Config, given: Mapping[str, Any]) -> Recipe:
    """The user's options over the entry's settings for a frozen backbone, for this dataset, and in general."""
    name = given["model"]
    entry = config.model(name)
    if entry.architecture in (None, "prompt-clip"):
        trainable = [key for key, other in config.models.items() if other.architecture not in (None, "prompt-clip")]
        raise InputError(f"'{name}' is used without training. These can be trained: {listing(trainable)}.")
    unused = set() if entry.architecture == "memeweaver" else {"fusion", "graph"}
    if misplaced := sorted(given.keys() & (unused | (_NEURAL if entry.architecture == "xgboost" else set()))):
        raise InputError(f"'{name}' takes no {listing(['--' + key.replace('_', '-') for key in misplaced])}.")
    values = {"backbone": entry.model} | entry.training | entry.training_on.get(str(given["dataset"]), {})
    if entry.architecture == "xgboost":
        given = {**given, "frozen": True}
    elif {**values, **given}.get("frozen"):
        if "learning_rate" in given:  # the head is all that learns
            given = {"head_learning_rate": given["learning_rate"], **given}
        values |= entry.training_frozen
    values |= given
    if values.get("caption") == "none":
        values["caption"] = None
    return Recipe.checked(values, f"train {name}")
