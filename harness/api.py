"""The Python API. Each function does what the command of the same name does, and raises InputError on bad input."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness.ablation import Ablation
from harness.annotator_agreement import annotator_report
from harness.backends import Spread
from harness.comparison import Comparison
from harness.config import BUILTIN, BackendName, load_config
from harness.core import STATUSES
from harness.costs import describe_plan
from harness.datasets import load_dataset
from harness.datasets.audit import audit
from harness.datasets.base import Dataset
from harness.datasets.pictures import usable_pictures
from harness.entrants import gather
from harness.errors import InputError, require
from harness.experiment import Experiment
from harness.files import digest, write_text
from harness.grids import read_grid
from harness.methods.rewriting import Writer, caption_prompt
from harness.metrics.summary import RESAMPLES, TITLES
from harness.progress import say
from harness.reports.page import make_folder, write_report
from harness.reports.published import published_rows
from harness.runner import Runner
from harness.runs import Destination, Run, open_run, read_manifest, run_folders
from harness.settings import RunSettings, TextSettings, readable_name
from harness.spreadsheets import to_csv
from harness.store import Cache
from harness.submissions.scoring import score_files
from harness.submissions.writing import write_submission
from harness.trained.recipe import recipe_of

StrPath = str | Path
REPORTS = Path("reports")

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
        runner.check_spread()
        return experiment.run(experiment.destination(name, overwrite))


def plan(model: str, dataset: StrPath, *, batch: bool = False, **settings: Any) -> dict[str, Any]:
    """What `run` would send and cost, as `--dry-run` shows it. Calls nothing."""
    checked = RunSettings.checked({"model": model, "dataset": dataset, **settings}, "run")
    with Runner(load_config(), dry_run=True, spread=Spread(batch)) as runner:
        experiment = Experiment(runner, checked)
        _tell(experiment.dataset)
        experiment.system.predict()
        return runner.planned(len(experiment.items))


def train(
    model: str,
    dataset: StrPath,
    *,
    out: StrPath | None = None,
    overwrite: bool = False,
    max_cost: float | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model and save its best checkpoint. `settings` are the options of `harness train`, with underscores."""
    given = {"model": model, "dataset": dataset} | {key: value for key, value in settings.items() if value is not None}
    config = load_config()
    recipe = recipe_of(config, given)
    require("train", "torch", "transformers", "accelerate")
    with Runner(config, max_cost) as runner:
        from harness.trained.training import Training

        source = load_dataset(config, recipe.dataset, recipe.data)
        _tell(source)
        training = Training(runner, recipe, source)
        place = Path(out).absolute() if out else config.checkpoints / readable_name(given)
        folder = training.run(Destination(place.parent, place.name, bool(out), training.identity, overwrite))
    manifest = read_manifest(folder)
    record = manifest["training"]
    shared = recipe.model_dump(include={"model", "dataset", "data", "task", *TextSettings.model_fields})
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
    dataset: StrPath,
    *,
    without_graph: StrPath | None = None,
    out: StrPath | None = None,
    model: str = "memeweaver",
    **settings: Any,
) -> dict[str, Any]:
    """Draw the MemeWeaver paper's analyses of a checkpoint, and give their figures."""
    checked = RunSettings.checked({"model": model, "dataset": dataset, "checkpoint": checkpoint, **settings}, "analyse")
    require("train", "torch", "transformers", "sklearn")
    with Runner(load_config()) as runner:
        from harness.trained.analyses import analyse_checkpoint

        folder = Path(out or REPORTS / f"analysis_{checked.default_name()}")
        return analyse_checkpoint(runner, checked, str(without_graph) if without_graph else None, folder)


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


def list_runs() -> list[dict[str, Any]]:
    """The runs in results/, with their headline scores."""
    results, rows = load_config().results, []
    for folder in run_folders(results):
        try:
            run = open_run(folder, results)
        except InputError as error:
            say(f"Warning: {error}")
            continue
        dataset = run.manifest["dataset"]
        head = {"name": run.name, "dataset": dataset["name"], "split": dataset["split"], "task": run.task.name}
        rows.append(head | {"complete": run.complete} | {key: run.metrics.get(key) for key in ("n", *TITLES)})
    return rows


def compare(
    runs: Sequence[StrPath | Run],
    *,
    metric: str = "macro_f1",
    common: bool = False,
    published: bool = False,
    content: bool = True,
    out: StrPath | None = None,
    dataset: StrPath | None = None,
    data: StrPath | None = None,
    task: str = "identification",
    split: str = "test",
) -> dict[str, Any]:
    """Compare runs or prediction files on the same items, and write a report."""
    field = gather(runs, load_config(), str(dataset) if dataset else None, str(data) if data else None, task, split)
    comparison = Comparison(field, metric, common)
    result = ({"published": published_rows(comparison)} if published else {}) | comparison.result()
    name = f"compare_{Path(field.dataset['name']).stem}_{digest([sorted(comparison.names), metric])[:8]}"
    return result | {"report": str(write_report(comparison, result, Path(out or REPORTS / name), content))}


def ablate(
    grid: str,
    *,
    model: str | None = None,
    task: str | None = None,
    data: StrPath | None = None,
    limit: int | None = None,
    content: bool = True,
    out: StrPath | None = None,
    max_cost: float | None = None,
    batch: bool = False,
    ray_workers: int | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Run every cell of a grid in harness.toml, and write a report."""
    config, spread = load_config(), Spread(batch, ray_workers)
    cells = read_grid(config, grid, {"model": model, "task": task, "data": data, "limit": limit})
    shared = next(iter(cells.cells.values()))
    source = load_dataset(config, shared.dataset, shared.data)
    with Runner(config, max_cost, dry_run=True, spread=spread) as runner:
        planned = Ablation(runner, cells, source).plan()
    say(
        "\n  ".join(
            [f"{len(planned['cells'])} cells of {planned['n']} items, and their validation:", *planned["cells"]]
        )
    )
    if dry_run:
        return planned
    say(describe_plan(planned))
    make_folder(folder := Path(out or REPORTS / f"ablate_{Path(grid).name}"))
    with Runner(config, max_cost, spread=spread) as runner:
        comparison, findings = Ablation(runner, cells, source).run()
    result = comparison.result() | findings | {"spent": asdict(runner.spent)}
    return result | {"report": str(write_report(comparison, result, folder, content))}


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
