"""Training models, and looking inside them."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from harness.api.arguments import REPORTS, Source, StrPath, tell
from harness.config.entries import load_config
from harness.config.recipe import recipe_of
from harness.config.settings import REWRITING, RunSettings, SessionSettings, readable_name
from harness.data.dataset import Dataset
from harness.data.splits import with_splits
from harness.engines.session import Session
from harness.runs.experiment import Experiment
from harness.support.destinations import Destination, read_manifest
from harness.support.errors import require


class Job:
    """Training with the options given. Making one raises for any bad input, and spends nothing."""

    def __init__(
        self, session: Session, given: Mapping[str, object], dataset_for: Callable[[str | None], Dataset]
    ) -> None:
        """`dataset_for` takes the task's name, and is called only once the options are known to be good."""
        self.recipe, self._usual = recipe_of(session.config, given), session.config.checkpoints / readable_name(given)
        require("train", "torch", "transformers", "accelerate")
        from harness.systems.trained.training import Training

        self.training = Training(session, self.recipe, dataset_for(self.recipe.task))

    def run(self, out: StrPath | None = None, overwrite: bool = False) -> Path:
        place = Path(out).absolute() if out else self._usual
        return self.training.run(
            Destination(place.parent, place.name, bool(out), self.training.identity, overwrite, "checkpoint")
        )


def for_training(session: Session, source: Source, task: str | None) -> Dataset:
    loaded = with_splits(source.load(session.config, task), session.gallery, needs_validation=True)
    tell(loaded)
    return loaded.for_task(task)


def train(
    model: str,
    dataset: Any,
    *,
    data: Any = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    max_cost: float | None = None,
    **settings: Any,
) -> Mapping[str, Any]:
    """Train a model and save its best checkpoint. `settings` are the options of `harness train`, with underscores."""
    source, config = Source.of(dataset, data), load_config()
    given = {key: value for key, value in ({"model": model} | source.settings | settings).items() if value is not None}
    with Session(config, SessionSettings.checked({"max_cost": max_cost}, "train")) as session:
        job = Job(session, given, partial(for_training, session, source))
        folder = job.run(out, overwrite)
    manifest = read_manifest(folder, "checkpoint")
    record = manifest["training"]
    shared = job.recipe.model_dump(include={"model", "dataset", "data", "task", *REWRITING})
    return {
        "checkpoint": str(folder),
        "validation_macro_f1": record["macro_f1"],
        "threshold": manifest["threshold"],
        "batch_size": manifest["batch_size"],
        "best_epoch": record.get("best_epoch"),
        "run": {key: value for key, value in shared.items() if value} | {"checkpoint": str(folder)},
    }


def analyse(
    checkpoint: StrPath,
    dataset: Any,
    *,
    data: Any = None,
    without_graph: StrPath | None = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    model: str = "memeweaver",
    **settings: Any,
) -> Mapping[str, Any]:
    """Draw the MemeWeaver paper's analyses of a checkpoint, and give their figures."""
    source = Source.of(dataset, data)
    checked = RunSettings.checked({"model": model, "checkpoint": checkpoint, **source.settings, **settings}, "analyse")
    require("train", "torch", "transformers", "sklearn")
    with Session(load_config()) as session:
        from harness.reports.analyses import analyse_checkpoint

        experiment = Experiment(session, checked, source.load(session.config, checked.task))
        folder = Path(out or REPORTS / f"analysis_{checked.default_name()}")
        return analyse_checkpoint(experiment, str(without_graph) if without_graph else None, folder, overwrite)
