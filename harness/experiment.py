"""One run, from its settings to its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Protocol

from harness.core import Item, Prediction, Task
from harness.datasets import load_dataset
from harness.datasets.base import Dataset, content_hash
from harness.errors import InputError, listing, require
from harness.files import digest
from harness.methods.prompted import PromptedSystem
from harness.metrics.summary import fit_baseline
from harness.progress import say
from harness.runner import Runner
from harness.runs import Destination, Run, save_run
from harness.settings import PROMPTED_ONLY, TRAINED_ONLY, RunSettings


class System(Protocol):
    """A prompted or trained classifier, already checked against the items it was made for."""

    fitted: dict[str, Any]  # for the manifest: what `predict` chose on validation

    def record(self) -> dict[str, Any]: ...

    def prepare(self) -> None:
        """Get captions and translations into the reply store, so that their model need not be loaded again."""

    def predict(self) -> list[Prediction]: ...

    def transcript(self, item: Item) -> Mapping[str, Any]: ...


class Experiment:
    """Making one raises for any bad input, and spends nothing."""

    def __init__(self, runner: Runner, settings: RunSettings, dataset: Dataset | None = None) -> None:
        self.runner, self.settings = runner, settings
        trained = runner.config.model(settings.model, settings.backend).backend == "trained"
        misplaced = [name for name in (PROMPTED_ONLY if trained else TRAINED_ONLY) if name in settings.changed()]
        if misplaced:
            options = listing([f"--{name.replace('_', '-')}" for name in misplaced])
            raise InputError(
                f"'{settings.model}' is a {'trained' if trained else 'chat'} model, and takes no {options}."
            )
        self.dataset = dataset or load_dataset(runner.config, settings.dataset, settings.data)
        self.task = self.dataset.task(settings.task)
        self.items = self.dataset.select(settings.split, settings.limit)
        if settings.split != "challenge" and not any(settings.task in item.golds for item in self.items):
            raise InputError(f"{self.dataset.config.location} has no labels for {settings.task}.")
        self.validation = self.dataset.select("validation", settings.limit) if settings.calibrate else []
        self.system: System
        if trained:
            require("train", "torch", "transformers")
            from harness.trained.system import TrainedSystem

            if settings.split not in ("validation", "all") and self.dataset.of_split("validation"):
                self.validation = self.dataset.select("validation", settings.limit)
            self.system = TrainedSystem(runner, settings, self.dataset, self.items, self.validation)
        else:
            self.system = PromptedSystem(runner, settings, self.dataset, [*self.items, *self.validation])

    def destination(self, name: str | None, overwrite: bool) -> Destination:
        # Paths are left out: what they point at is in the hashes, and a folder may move.
        settings = self.settings.model_dump(
            exclude_defaults=True, exclude={"data", "captions", "checkpoint", "backbone", "backend"}
        )
        identity = digest(
            [settings, content_hash([*self.items, *self.validation], self.task.name), self.system.record()]
        )
        chosen = self.settings.default_name() if name is None else name
        return Destination(self.runner.config.results, chosen, name is not None, identity, overwrite)

    def run(self, destination: Destination) -> Run:
        runner, dataset = self.runner, self.dataset
        runner.begin_run()
        predictions = self.system.predict()
        predictions, validation = predictions[: len(self.items)], predictions[len(self.items) :]
        calibration = None
        if self.settings.calibrate:
            predictions, calibration = calibrated(self.task, predictions, validation)
        manifest = {
            "settings": self.settings.model_dump(),
            "dataset": dataset.record(self.settings.split) | {"hash": content_hash(self.items, self.task.name)},
            **self.system.record(),
            **self.system.fitted,
            "baseline": baseline_of(dataset, self.task, self.items),
            "calibration": calibration,
            "served_by": sorted(runner.served_by),
            "usage": asdict(runner.used),
            "spent": asdict(runner.spent),
            "stopped": runner.stopped,
        }
        pictures = {path: picture.plain() for path, picture in dataset.checked.items()}
        shown = (
            {"id": item.id, "text": item.text, "image": item.image and pictures.get(item.image)}
            | dict(self.system.transcript(item))
            for item in self.items
        )
        return save_run(destination, self.task, manifest, predictions, validation, shown)


def baseline_of(dataset: Dataset, task: Task, items: Sequence[Item]) -> dict[str, Any] | None:
    sources = {"train": dataset.of_split("train"), "validation": dataset.of_split("validation"), "these items": items}
    fitted = (fit_baseline(task, [item.gold(task.name) for item in part], name) for name, part in sources.items())
    return next(filter(None, fitted), None)


def calibrated(
    task: Task, predictions: Sequence[Prediction], validation: Sequence[Prediction]
) -> tuple[list[Prediction], dict[str, Any] | None]:
    from harness.calibration import Calibration

    failed = sum(prediction.status == "error" for prediction in validation)
    try:
        if failed:
            raise InputError(f"Calibration needs every validation item, and {failed} failed.")
        calibration = Calibration.fit(task, validation)
    except InputError as error:
        # Uncalibrated labels under a calibrated run's name would be a wrong score.
        say(str(error))
        unfinished = [
            replace(p, status="error", label=None, probs=None, details={"error": str(error)}) for p in predictions
        ]
        return unfinished, None
    return calibration.apply(task, predictions), asdict(calibration)
