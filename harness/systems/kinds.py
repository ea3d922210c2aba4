"""Making a system of the kind that a model is, and loading one of the kind that was saved."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.config.models import CHAT_BACKENDS
from harness.config.settings import CHAT, REWRITING, TRAINED, RunSettings
from harness.core.systems import System
from harness.data.dataset import Dataset
from harness.data.tasks import redefined
from harness.engines.session import Session
from harness.support.errors import InputError, listing, require
from harness.systems.blend import Blend, Mixture, member_folder
from harness.systems.calibrated import Calibrated, SavedCalibration
from harness.systems.classifier import ClassifierSystem
from harness.systems.function import Function, FunctionSystem
from harness.systems.prompted.system import PromptedSystem
from harness.systems.readout import Readout
from harness.systems.saving import adopt_models, read_system
from harness.systems.targeted import SavedPoint, Targeted
from harness.systems.wrapping import INNER

if TYPE_CHECKING:
    from harness.systems.trained.system import TrainedSystem


def make_system(session: Session, settings: RunSettings, dataset: Dataset, function: Function | None = None) -> System:
    """For the dataset's first task, and not yet calibrated."""
    backend = None if function else session.config.model(settings.model, settings.backend).backend
    kind = CHAT if backend in CHAT_BACKENDS else backend
    rewrites = kind in (CHAT, TRAINED)
    texts = [
        f"--{name.replace('_', '-')}" for name in ("backend", *REWRITING) if not rewrites and getattr(settings, name)
    ]
    if misplaced := settings.misplaced(kind) + texts:
        what = f"a {kind} model" if kind else "a function"
        raise InputError(f"'{settings.model}' is {what}, and takes no {listing(misplaced)}.")
    if function:
        return FunctionSystem(session, function, dataset.task())
    if kind == TRAINED:
        if settings.labels:
            raise InputError(
                f"'{settings.model}' has had its labels. To train on fewer, give `harness train` a --limit."
            )
        return _trained().of(session, settings, dataset)
    if kind != CHAT:
        return ClassifierSystem.of(session, settings, dataset)
    if settings.definition:
        dataset = replace(dataset, tasks=[redefined(dataset.task(), settings.definition)])
    return (Readout if settings.learns else PromptedSystem).of(session, settings, dataset)


def prompted_in(system: System) -> PromptedSystem | None:
    inner = system.inner if isinstance(system, Readout) else system
    return inner if isinstance(inner, PromptedSystem) else None


def load_system(session: Session, folder: Path) -> System:
    match adopt_models(session, folder):
        case "prompted":
            return PromptedSystem.load(session, folder)
        case "trained":
            return _trained().load(session, folder)
        case "calibrated":
            return Calibrated(load_system(session, folder / INNER), read_system(folder, SavedCalibration).calibration)
        case "classifier":
            return ClassifierSystem.load(session, folder)
        case "targeted":
            point = read_system(folder, SavedPoint).point
            return Targeted(load_system(session, folder / INNER), point.target, point)
        case "readout":
            return Readout.load(session, folder, load_system(session, folder / INNER))
        case "blend":
            mixture = read_system(folder, Mixture)
            return Blend([load_system(session, member_folder(folder, i)) for i in range(len(mixture.maps))], mixture)
        case kind:
            raise InputError(
                f"{folder} holds a system of the kind '{kind}', which this release does not know. Upgrade."
            )


def _trained() -> "type[TrainedSystem]":
    require("train", "torch", "transformers")
    from harness.systems.trained.system import TrainedSystem

    return TrainedSystem
