"""A system that works on another one's predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.config.strict import Strict
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.systems import System, Transcript
from harness.support.errors import InputError
from harness.support.progress import say
from harness.systems.saving import write_system

INNER = "inner"  # the folder of the system within


class Wrapping(System):
    def __init__(self, inner: System) -> None:
        self.inner, self.task, self.decision, self.needs = inner, inner.task, inner.decision, inner.needs

    def save_around(self, folder: Path, kind: str, state: Strict) -> None:
        """Unless the system within cannot be saved."""
        self.inner.save(folder / INNER)
        if folder.exists():
            write_system(folder, kind, state)

    def check(self, items: Sequence[Item]) -> None:
        self.inner.check(items)

    def rehearse(self, items: Sequence[Item]) -> None:
        self.inner.rehearse(items)

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        return self.inner.record(items, validation)

    def transcript(self, item: Item) -> Transcript:
        return self.inner.transcript(item)


def unfinished(predictions: Sequence[Prediction], error: InputError) -> list[Prediction]:
    """Labels that were not fitted, under a fitted run's name, would be a wrong score."""
    say(str(error))
    return [replace(p, status="error", label=None, probs=None, details={"error": str(error)}) for p in predictions]
