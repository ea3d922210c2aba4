"""A finished run's system, as the model of a run on other labelled items."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.config.settings import RunSettings
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.tasks import Task
from harness.engines.session import Session
from harness.runs.folder import SYSTEM, Run
from harness.support.errors import InputError, listing
from harness.systems.saving import link_or_copy
from harness.systems.wrapping import Wrapping

_TAKEN = {"model", "dataset", "data", "task", "split", "limit", "precision", "recall", "prevalence"}


class Reused(Wrapping):
    """It asks what it was made to ask, whatever the new task's wording."""

    def __init__(self, session: Session, run: Run, settings: RunSettings, task: Task) -> None:
        if others := [f"--{name.replace('_', '-')}" for name in settings.changed() if name not in _TAKEN]:
            raise InputError(
                f"'{run.name}' is a run, whose system is used as it was saved. It takes no {listing(others)}."
            )
        if (run.task.labels, run.task.multi_label) != (task.labels, task.multi_label):
            raise InputError(f"Run {run.name} predicts {listing(run.task.labels)}, and {task.name} has other classes.")
        super().__init__(run.system(session))
        self._run, self.task, self.learnt_from = run, task, run.manifest.get("cut", {})

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        return [
            Prediction.of(item, self.task, p.status, p.label, p.probs, p.raw, p.details)
            for item, p in zip(items, self.inner.predict(items), strict=True)
        ]

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        origin = {"name": self._run.name, "backend": "run", "identity": self._run.manifest["identity"]}
        return {**self.inner.record(items, validation), "model": origin}

    def save(self, folder: Path) -> None:
        shutil.copytree(self._run.folder / SYSTEM, folder, copy_function=link_or_copy)
