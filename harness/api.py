"""The Python API. Each function does what the command of the same name does, and raises InputError on bad input."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness.annotator_agreement import annotator_report
from harness.backends import Spread
from harness.config import BUILTIN, BackendName, load_config
from harness.core import STATUSES
from harness.datasets import load_dataset
from harness.datasets.audit import audit
from harness.datasets.base import Dataset
from harness.datasets.pictures import usable_pictures
from harness.errors import InputError
from harness.experiment import Experiment
from harness.files import write_text
from harness.methods.rewriting import Writer, caption_prompt
from harness.metrics.summary import RESAMPLES
from harness.progress import say
from harness.runner import Runner
from harness.runs import Run, open_run
from harness.settings import RunSettings
from harness.spreadsheets import to_csv
from harness.store import Cache
from harness.submissions.scoring import score_files
from harness.submissions.writing import write_submission

StrPath = str | Path

_STARTER_CONFIG = """\
# Laid over the built-in configuration, key by key. Remove the '#' from what you need.

# [models.my-server]
# backend = "openai"
# model = "the-name-the-server-uses"
# base_url = "http://127.0.0.1:8000/v1"
# api_key_env = "MY_KEY"

# [datasets.exist]
# path = "data/exist"

# [datasets.mine]
# path = "data/mine.csv"
# columns = { text = "message", label = "verdict" }
# labels = { YES = ["remove"], NO = ["keep"] }
"""


def run(
    model: str,
    dataset: StrPath,
    *,
    name: str | None = None,
    overwrite: bool = False,
    max_cost: float | None = None,
    batch: bool = False,
    ray_workers: int | None = None,
    **settings: Any,
) -> Run:
    """Evaluate a model on a dataset. `settings` are the options of `harness run`, with underscores."""
    checked = RunSettings.checked({"model": model, "dataset": dataset, **settings}, "run")
    with Runner(load_config(), max_cost, spread=Spread(batch, ray_workers)) as runner:
        experiment = Experiment(runner, checked)
        _tell(experiment.dataset)
        return experiment.run(experiment.destination(name, overwrite))


def plan(model: str, dataset: StrPath, *, batch: bool = False, **settings: Any) -> dict[str, Any]:
    """What `run` would send and cost, as `--dry-run` shows it. Calls nothing."""
    checked = RunSettings.checked({"model": model, "dataset": dataset, **settings}, "run")
    with Runner(load_config(), dry_run=True, spread=Spread(batch)) as runner:
        experiment = Experiment(runner, checked)
        _tell(experiment.dataset)
        experiment.system.predict()
        return runner.planned(len(experiment.items))


def _tell(dataset: Dataset) -> None:
    for note in dataset.notes:
        say(f"Note: {note}")


def load_run(run: StrPath | Run) -> Run:
    """Open a run by its name or folder."""
    return run if isinstance(run, Run) else open_run(run, load_config().results)


def caption(
    model: str,
    dataset: StrPath,
    *,
    prompt: str = "caption-a",
    out: StrPath | None = None,
    backend: BackendName | None = None,
    data: StrPath | None = None,
    split: str = "all",
    limit: int | None = None,
    overwrite: bool = False,
    max_cost: float | None = None,
    dry_run: bool = False,
    batch: bool = False,
    ray_workers: int | None = None,
) -> dict[str, Any]:
    """Write a CSV of captions. An item whose caption was refused or failed has an empty one, and says why."""
    options = {"model": model, "dataset": dataset, "backend": backend, "data": data, "split": split, "limit": limit}
    settings = RunSettings.checked(options | {"prompt": prompt}, "caption")
    with Runner(load_config(), max_cost, dry_run, Spread(batch, ray_workers)) as runner:
        source = load_dataset(runner.config, settings.dataset, settings.data)
        items = source.select(split, limit)
        writer = Writer(runner, runner.model(model, backend), caption_prompt(prompt), source)
        path = Path(out or runner.config.results / f"{settings.default_name()}.csv")
        if path.is_dir() or (out and path.exists() and not overwrite and not _holds_captions(path)):
            raise InputError(f"{path} exists and is not a caption file. Choose another --out, or add --overwrite.")
        written = writer.write(items, usable_pictures(source, items, runner.cache) if writer.needs_images else {})
        if dry_run:
            return runner.planned(len(items))
        rows = [(i.id, w.raw if w.status == "ok" else "", w.status) for i, w in zip(items, written, strict=True)]
        write_text(path, to_csv([("id", "caption", "status"), *rows]))
        counts = {status: sum(w.status == status for w in written) for status in STATUSES}
        return {
            "file": str(path),
            "n": len(items),
            "counts": counts,
            "usage": asdict(runner.used),
            "spent": asdict(runner.spent),
        }


def _holds_captions(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline().strip() == b"id,caption,status"


def check(dataset: StrPath, *, data: StrPath | None = None) -> dict[str, Any]:
    """Counts, unusable images, and duplicates across splits."""
    config = load_config()
    source = load_dataset(config, str(dataset), str(data) if data else None)
    with closing(Cache(config.store)) as cache:
        return audit(source, cache)


def score(gold: StrPath, pred: StrPath, *, intervals: bool = False) -> dict[str, Any]:
    """Score an EXIST or MAMI file. `problems` lists what the official scorer would have passed over."""
    return score_files(Path(gold), Path(pred), RESAMPLES if intervals else 0)


def export(
    runs: Sequence[StrPath | Run],
    team: str,
    *,
    year: int | None = None,
    out: StrPath = "submissions",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a submission folder and its zip."""
    return write_submission(_loaded(runs), team, Path(out), year, overwrite)


def blend(runs: Sequence[StrPath | Run], *, name: str | None = None, overwrite: bool = False) -> Run:
    """Combine runs that have validation predictions into a new run."""
    from harness.blending import blend_runs

    return blend_runs(_loaded(runs), load_config().results, name, overwrite)


def _loaded(runs: Sequence[StrPath | Run]) -> list[Run]:
    return [load_run(run) for run in ([runs] if isinstance(runs, str | Path | Run) else runs)]


def annotators(
    dataset: str | None = None,
    *,
    data: StrPath | None = None,
    task: str = "identification",
    split: str = "all",
    run: StrPath | Run | None = None,
) -> dict[str, Any]:
    """Annotators ranked by agreement with the majority and, given a run, its agreement with each group."""
    opened = load_run(run) if run else None
    if opened:
        task, source = opened.task.name, opened.manifest["dataset"]
        dataset, data = dataset or source["name"], data or (None if dataset else source["path"])
    if dataset is None:
        raise InputError("Give --dataset, --run or both.")
    return annotator_report(load_dataset(load_config(), dataset, str(data) if data else None), task, split, opened)


def init() -> list[Path]:
    """Write a starter harness.toml and a copy of the prompts, and give the new files. Nothing is overwritten."""
    written = []
    if not (config := Path("harness.toml")).exists():
        write_text(config, _STARTER_CONFIG)
        written.append(config)
    for folder in ("prompts", "results"):
        Path(folder).mkdir(exist_ok=True)
    for template in sorted((BUILTIN / "prompts").glob("*.j2")):
        if not (copy := Path("prompts") / template.name).exists():
            written.append(shutil.copyfile(template, copy))
    return written
