"""What a checkpoint says about itself. In our own, this is manifest.json."""

from typing import Any

from pydantic import Field

from harness.config.models import Architecture
from harness.config.recipe import Fusion
from harness.config.strict import Strict


class Description(Strict):
    format: int = 1
    identity: str = ""
    architecture: Architecture
    task: str = "a yes-or-no task"
    labels: tuple[str, ...]
    multi_label: bool = False
    # The encoders
    backbone: str = ""
    revisions: tuple[str, ...] = ()
    own_encoders: bool = False  # their weights are in the checkpoint
    dtype: str = "float32"
    text_tokens: int | None = None
    # The head
    widths: dict[str, int] = Field(default_factory=dict)
    projection: int | None = None
    fusion: Fusion = "concat"
    graph_layers: int = 0
    dropout: float = 0
    # The text that it was trained on
    captioned: bool = False
    caption: str | None = None
    translated: bool = False
    clean_text: bool = False
    # Chosen on validation
    batch_size: int = 32
    order_seed: int | None = None
    threshold: float = 0.5
    cuts: dict[str, float] | None = None
    training: dict[str, Any] = Field(default_factory=dict)

    @property
    def with_tokens(self) -> bool:
        return self.architecture == "timv-clip"
