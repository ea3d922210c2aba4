"""A dataset's entry in harness.toml."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from harness.config.strict import Strict
from harness.config.tasks import MAX_RUBRIC, class_name
from harness.core.tasks import NO, OWN_DATA, YES

PACKAGE = Path(__file__).parents[1]
DEMO = "builtin:demo"


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


ClassName = Annotated[str, AfterValidator(class_name)]
Values = Annotated[list[str | int | float | bool], BeforeValidator(_listed)]
Trait = Literal["gender", "age", "study_level", "ethnicity", "country"]


class TaskColumn(Strict):
    """Where a table holds one task's labels."""

    column: str | None = None
    values: dict[ClassName, Values] = {}
    skip: Values = []
    votes: bool = False
    annotator: str | None = None
    traits: dict[Trait, str] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.annotator and not self.votes) or (self.traits and not self.annotator):
            raise ValueError("annotator needs votes = true, and traits need an annotator")
        return self


class DatasetConfig(Strict):
    format: str = OWN_DATA
    path: str = ""
    files: dict[str, str] = {}
    url: str | None = Field(None, pattern=r"^https?://.+/[^/]+$")
    sha256: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    subject: str | None = Field(None, pattern=r"^\w[\w -]*$")
    prompt: str | None = None
    train_share: float = Field(0.8, ge=0, lt=1)
    validation_share: float = Field(0.1, ge=0, lt=1)
    encoding: str | None = None
    sheet: str | None = None
    images: str | None = None
    ocr: bool | None = None
    allowed_folders: list[str] = []
    columns: dict[Literal["id", "text", "label", "image", "split", "lang", "caption"], str] = {}
    tasks: dict[str, TaskColumn] = {}
    slices: Annotated[list[str], BeforeValidator(_listed)] = []
    group: str | None = None
    # The short form of one yes-or-no task
    labels: dict[ClassName, Values] = {}
    words: dict[ClassName, str] = {}
    definitions: dict[ClassName, str] = {}
    question: str | None = None
    rubric: tuple[str, ...] = Field((), max_length=MAX_RUBRIC)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.url) != bool(self.sha256):
            raise ValueError("url and sha256 go together")
        if not (self.path or self.files or self.url):
            raise ValueError("give a path, or files with one for each split")
        if self.train_share + self.validation_share >= 1:
            raise ValueError("train_share and validation_share leave nothing for the test split")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from None
        for key in ("words", "definitions"):
            if getattr(self, key).keys() not in (set(), {YES, NO}):
                raise ValueError(f"{key} needs both YES and NO, and no more. For other classes, add a [tasks] entry")
        if not self.labels.keys() <= {YES, NO}:
            raise ValueError("labels takes YES and NO. For other classes, add a [tasks] entry")
        if self.tasks and (self.labels or "label" in self.columns):
            raise ValueError("with tasks, each one names its own column and values: leave out labels and columns.label")
        if self.format != OWN_DATA and (self.files or self.tasks or self.slices or self.group or self.url or self.ocr):
            raise ValueError("files, tasks, slices, group, url and ocr are for tables")
        return self

    @property
    def location(self) -> Path:
        """With `files`, the folder that they are named from."""
        return PACKAGE / "demo" if self.path == DEMO else Path(self.path).expanduser()

    @property
    def where(self) -> str:
        """For messages."""
        return ", ".join(str(self.location / name) for name in self.files.values()) or str(self.location)

    def image_folders(self, *roots: Path) -> tuple[str, ...]:
        return (*map(str, roots), *self.allowed_folders, *filter(None, [self.images]))
