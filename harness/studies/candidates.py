"""The systems that a search tries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from harness.config.models import CHAT_BACKENDS
from harness.config.settings import RunSettings, TuneSettings
from harness.data.dataset import Dataset
from harness.engines.session import Session
from harness.support.files import digest

WORDINGS = ("question", "question-bare", "question-defined", "question-moderator")
_SHOTS = (4, 8)
_SHARED = {"model", "dataset", "data", "task", "limit", "labels", "seed"}


@dataclass(frozen=True)
class Candidate:
    settings: RunSettings
    members: tuple[Self, ...] = ()  # of a blend

    def but(self, **changes: object) -> "Candidate":
        return Candidate(self.settings.model_copy(update=changes))

    @property
    def name(self) -> str:
        if self.members:
            return "blend of " + " and ".join(f"({member.name})" for member in self.members)
        words = [self.settings.model]
        for key, value in self.settings.model_dump(exclude_defaults=True, exclude=_SHARED).items():
            shown = (
                digest(value)[:6]
                if key in ("definition", "questions")
                else "+".join(value)
                if key == "inputs"
                else value
            )
            words.append(key if value is True else f"{key} {shown}")
        return ", ".join(words)


def plain(settings: TuneSettings, model: str) -> Candidate:
    return Candidate(RunSettings.checked(settings.model_dump(include=_SHARED) | {"model": model}, "tune"))


def variations(session: Session, base: Candidate, dataset: Dataset, own_prompts: Sequence[str]) -> Iterator[Candidate]:
    """One change at a time from a model's default."""
    entry = session.config.model(base.settings.model)
    if entry.backend not in CHAT_BACKENDS:
        return
    yield from (base.but(prompt=name) for name in (*own_prompts, *([] if entry.prompt else WORDINGS)))
    if entry.vision and dataset.has_images:
        yield from (base.but(inputs=(only,)) for only in ("text", "image"))
    if dataset.of_split("train") and not entry.prompt:
        yield from (base.but(shots=shots) for shots in _SHOTS)
