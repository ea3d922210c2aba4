"""One run, from its settings to its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Protocol

from harness.calibration import Calibration, check_fittable, cross_fitted, fit_decision
from harness.core import Item, Prediction, Task
from harness.datasets import load_dataset
from harness.datasets.base import Dataset, content_hash
from harness.destinations import Destination
from harness.errors import InputError, listing, require
from harness.files import digest
from harness.methods.prompted import PromptedSystem
from harness.metrics.summary import fit_baseline
from harness.progress import say
from harness.runner import Runner
from harness.runs import Run, save_run
from harness.settings import PROMPTED_ONLY, TRAINED_ONLY, RunSettings
from harness.tasks import Decision


class System(Protocol):
    """A prompted or trained classifier, already checked against the items it was made for."""

    decision: Decision
    fitted: dict[str, Any]  # for the manifest: what it found out in `fit` and `predict`
    fits_threshold: bool

    def record(self) -> dict[str, Any]: ...

    def prepare(self) -> None:
        """Get captions and translations into the reply store, so that their model need not be loaded again."""

    def fit(self) -> list[Prediction]:
        """Gives its predictions for the validation items."""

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
        if settings.calibrate:
            check_fittable([item.gold(settings.task) for item in self.validation], self.dataset.config.location)
        self.system: System
        if trained:
            require("train", "torch", "transformers")
            from harness.trained.system import TrainedSystem

            if settings.split not in ("validation", "all") and self.dataset.of_split("validation"):
                self.validation = self.dataset.select("validation", settings.limit)
            self.system = TrainedSystem(runner, settings, self.dataset, self.items, self.validation)
        else:
            self.system = PromptedSystem(runner, settings, self.dataset, self.items, self.validation)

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

    def rehearse(self) -> None:
        """Asks for all that `run` would, and saves nothing."""
        self.system.fit()
        self.system.predict()

    def held_out(self, calibrate: bool) -> list[Prediction]:
        """Of a run on validation: each item's prediction, with what a test run fits there fitted on the others."""
        self.system.fit()
        predictions = self.system.predict()
        if not (calibrate or self.system.fits_threshold) or any(p.status == "error" for p in predictions):
            return predictions
        try:
            return cross_fitted(self.task, predictions, Calibration.fit if calibrate else fit_decision)
        except InputError as error:
            return _unfinished(predictions, error)

    def run(self, destination: Destination) -> Run:
        runner, dataset, system = self.runner, self.dataset, self.system
        runner.served_by.clear()
        if self.validation:
            system.prepare()
        runner.begin_count()
        validation = self._marked(self.validation, system.fit())
        fitting = runner.used
        runner.begin_count()
        predictions, calibration = self._marked(self.items, system.predict()), None
        if self.settings.calibrate:
            predictions, calibration = calibrated(self.task, predictions, validation)
        manifest = {
            "settings": self.settings.model_dump(),
            "dataset": dataset.record(self.settings.split) | {"hash": content_hash(self.items, self.task.name)},
            **system.record(),
            **system.fitted,
            **asdict(calibration.decision if calibration else system.decision),
            "baseline": baseline_of(dataset, self.task, self.items),
            "calibration": calibration and asdict(calibration),
            "served_by": sorted(runner.served_by),
            "usage": asdict(runner.used),
            "fitting": asdict(fitting) if validation else None,
            "spent": asdict(runner.spent),
            "stopped": runner.stopped,
        }
        pictures = {path: picture.plain() for path, picture in dataset.checked.items()}
        shown = (
            {"id": item.id, "text": item.text, "image": item.image and pictures.get(item.image)}
            | dict(system.transcript(item))
            for item in self.items
        )
        return save_run(destination, self.task, manifest, predictions, validation, shown)

    def _marked(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> list[Prediction]:
        return [replace(p, content=self.dataset.content_of(item)) for item, p in zip(items, predictions, strict=True)]


def baseline_of(dataset: Dataset, task: Task, items: Sequence[Item]) -> dict[str, Any] | None:
    sources = {"train": dataset.of_split("train"), "validation": dataset.of_split("validation"), "these items": items}
    fitted = (fit_baseline(task, [item.gold(task.name) for item in part], name) for name, part in sources.items())
    return next(filter(None, fitted), None)


def calibrated(
    task: Task, predictions: Sequence[Prediction], validation: Sequence[Prediction]
) -> tuple[list[Prediction], Calibration | None]:
    failed = sum(prediction.status == "error" for prediction in validation)
    try:
        if failed:
            raise InputError(f"Calibration needs every validation item, and {failed} failed.")
        calibration = Calibration.fit(task, validation)
    except InputError as error:
        return _unfinished(predictions, error), None
    return calibration.apply(task, predictions), calibration


def _unfinished(predictions: Sequence[Prediction], error: InputError) -> list[Prediction]:
    """Uncalibrated labels under a calibrated run's name would be a wrong score."""
    say(str(error))
    return [replace(p, status="error", label=None, probs=None, details={"error": str(error)}) for p in predictions]
