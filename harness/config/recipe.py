"""The settings of a training job."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from harness.config.entries import Config
from harness.config.settings import JobSettings
from harness.config.strict import option
from harness.support.errors import InputError, listing

Fusion = Literal["concat", "mfb", "gmu"]
NOT_FOR_TRAINING = ("backend", "split")
UNUSUAL = (
    "label_smoothing",
    "clean_text",
    "best_annotators",
    "row_share",
    "column_share",
)  # part of a job's identity only if set
_NEURAL = {"epochs", "batch_size", "head_learning_rate", "start_from"}


class Recipe(JobSettings):
    own_defaults: ClassVar[bool] = False

    backbone: str = option("", "The encoders to build on: a model's name or folder, or TEXT+VISION.", "NAME")
    seed: int = option(42, "Seeds the head's weights and the order. Default: 42.", ge=0, lt=2**31)
    frozen: bool = option(False, "Embed each meme once and train the head alone.")
    fusion: Fusion = option("concat", "How MemeWeaver joins text and image.")
    graph: bool | None = option(None, "MemeWeaver's graph layer.")
    start_from: str | None = option(None, "Start from this checkpoint.", "DIR")
    epochs: int = option(3, "Passes over the training split.", "N", gt=0)
    batch_size: int = option(32, "Items in a step, on each device.", "N", gt=0)
    learning_rate: float = option(5e-6, "The encoders', or with --frozen the head's.", gt=0)
    head_learning_rate: float | None = option(None, "The head's own rate.", gt=0)
    clean_text: bool = option(False, "Lower the text's case, and drop its symbols.")
    best_annotators: int | None = option(
        None, "Learn from the votes of the N who agree most with the majority.", "N", gt=0
    )
    graph_learning_rate: float | None = Field(None, gt=0)
    schedule: Literal["linear", "constant"] = "linear"
    weight_decay: float = Field(0, ge=0)
    label_smoothing: float = Field(0, ge=0, lt=1)
    dropout: float = Field(0, ge=0, lt=1)
    patience: int | None = Field(None, gt=0)
    soft_labels: bool = False
    text_tokens: int | None = Field(None, gt=2)
    gradient_checkpointing: bool | None = None  # by default, on CUDA
    trees: int = Field(300, gt=0)
    depth: int = Field(10, gt=0)
    row_share: float = Field(1, gt=0, le=1)
    column_share: float = Field(1, gt=0, le=1)


def recipe_of(config: Config, given: Mapping[str, Any]) -> Recipe:
    """The user's options over the entry's settings for a frozen backbone, for this dataset, and in general."""
    name = given["model"]
    entry = config.model(name)
    if entry.architecture in (None, "prompt-clip"):
        trainable = [key for key, other in config.models.items() if other.architecture not in (None, "prompt-clip")]
        raise InputError(f"'{name}' is used without training. These can be trained: {listing(trainable)}.")
    unused = set() if entry.architecture == "memeweaver" else {"fusion", "graph"}
    if misplaced := sorted(
        given.keys() & (unused | set(NOT_FOR_TRAINING) | (_NEURAL if entry.architecture == "xgboost" else set()))
    ):
        raise InputError(f"'{name}' takes no {listing(['--' + key.replace('_', '-') for key in misplaced])}.")
    values: dict[str, object] = {"backbone": entry.model, "graph": False, **entry.training}
    values |= entry.training_on.get(given["dataset"], {})
    if entry.architecture == "xgboost":
        given = {**given, "frozen": True}
    elif {**values, **given}.get("frozen"):
        if "learning_rate" in given:  # the head is all that learns
            given = {"head_learning_rate": given["learning_rate"], **given}
        values |= entry.training_frozen
    values |= given
    if values.get("caption") == "none":
        values |= {"caption": None, "caption_model": None}
    return Recipe.checked(values, f"train {name}")
