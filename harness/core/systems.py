"""Anything that labels items."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypedDict

from harness.core.decisions import Decision
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.requests import Turn
from harness.core.tasks import Task


class Transcript(TypedDict, total=False):
    examples: list[list[str]]
    requests: list[list[Turn]]


class System(Protocol):
    """It is made from settings and training items, never from the items that it will label.

    Making one and `check` spend nothing. A subclass gets the methods that have a body.
    """

    task: Task
    decision: Decision = Decision()
    needs: frozenset[str] = frozenset({"text"})  # of an item: its text, its image, or both
    uses_validation: bool = False  # wherever the dataset has that split
    fits_threshold: bool = False
    train: Sequence[Item] = ()  # what `fit` asks about besides validation
    learnt_from: Mapping[str, Sequence[str]] = {}  # marks of the rows, where the harness cut their splits

    def predict(self, items: Sequence[Item]) -> list[Prediction]: ...

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        """For the manifest, and the run's identity: all that decides its answers for these items."""
        ...

    def check(self, items: Sequence[Item]) -> None:
        """Raise for whatever would keep it from labelling these."""
        return

    def fit(self, validation: Sequence[Item]) -> list[Prediction]:
        """Gives its predictions for these."""
        return self.predict(validation) if validation else []

    def finished(self, predictions: list[Prediction]) -> list[Prediction]:
        """What `fit` gave, on the scale that `predict` now has."""
        return predictions

    def save(self, folder: Path) -> None:
        """Write all that `load_system` needs into a new folder. One that cannot be saved makes none."""
        return

    def prepare(self, items: Sequence[Item]) -> None:
        """Get captions and translations into the reply store, so that their model need not be loaded again."""
        return

    def rehearse(self, items: Sequence[Item]) -> None:
        """Ask its session for all that `predict` would, and compute nothing."""
        self.prepare(items)

    def findings(self) -> Mapping[str, object]:
        """For the manifest: what it found out in `fit` and `predict`."""
        return {}

    def transcript(self, item: Item) -> Transcript:
        """What was sent for an item in the last `predict`."""
        return {}
