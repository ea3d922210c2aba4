"""The Python API. Each function does what the command of the same name does, and raises InputError on bad input."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, overload

from harness.ablation import Ablation
from harness.annotator_agreement import annotator_report
from harness.backends import Spread
from harness.captioning import CaptionFile
from harness.comparison import Comparison
from harness.config import BUILTIN, BackendName, load_config
from harness.core import STATUSES
from harness.costs import describe_plan
from harness.datasets import load_dataset
from harness.datasets.audit import audit
from harness.datasets.base import Dataset
from harness.datasets.pictures import usable_pictures
from harness.destinations import Destination, read_manifest
from harness.entrants import Golds, gather
from harness.errors import InputError, require
from harness.experiment import Experiment
from harness.files import digest, write_text
from harness.grids import read_grid
from harness.methods.rewriting import Writer, caption_prompt
from harness.metrics.summary import RESAMPLES, TITLES
from harness.ownership import keep_out_of_git
from harness.planning import Planner
from harness.progress import say
from harness.reports.page import earlier_report, report_folder, write_report
from harness.reports.published import published_rows
from harness.runner import Runner
from harness.runs import Run, open_run, run_folders
from harness.settings import RunSettings, TextSettings, readable_name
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


@overload
def run(model: str, dataset: StrPath, *, dry_run: Literal[False] = False, **options: Any) -> Run: ...
@overload
def run(model: str, dataset: StrPath, *, dry_run: Literal[True], **options: Any) -> dict[str, Any]: ...
def run(
    model: str,
    dataset: StrPath,
    *,
    dry_run: bool = False,
    name: str | None = None,
    overwrite: bool = False,
    max_cost: float | None = None,
    batch: bool = False,
    ray_workers: int | None = None,
    fresh: bool = False,
    **settings: Any,
) -> Run | dict[str, Any]:
    """Evaluate a model on a dataset. `settings` are the options of `harness run`, with underscores."""
    checked = RunSettings.checked({"model": model, "dataset": dataset, **settings}, "run")
    with _runner(dry_run, max_cost, Spread(batch, ray_workers), fresh) as runner:
        experiment = Experiment(runner, checked)
        _tell(experiment.dataset)
        if isinstance(runner, Planner):
            experiment.rehearse()
            return runner.plan(len(experiment.items))
        runner.check_spread()
        return experiment.run(experiment.destination(name, overwrite))


def plan(model: str, dataset: StrPath, **options: Any) -> dict[str, Any]:
    """What `run` would send and cost, as `--dry-run` shows it. Calls nothing."""
    return run(model, dataset, dry_run=True, **options)


def _runner(dry_run: bool, max_cost: float | None, spread: Spread, fresh: bool) -> Runner:
    config = load_config()
    return Planner(config, Spread(spread.batch), fresh) if dry_run else Runner(config, max_cost, spread, fresh)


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
        folder = training.run(
            Destination(place.parent, place.name, bool(out), training.identity, overwrite, "checkpoint")
        )
    manifest = read_manifest(folder, "checkpoint")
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
    overwrite: bool = False,
    model: str = "memeweaver",
    **settings: Any,
) -> dict[str, Any]:
    """Draw the MemeWeaver paper's analyses of a checkpoint, and give their figures."""
    checked = RunSettings.checked({"model": model, "dataset": dataset, "checkpoint": checkpoint, **settings}, "analyse")
    require("train", "torch", "transformers", "sklearn")
    with Runner(load_config()) as runner:
        from harness.trained.analyses import analyse_checkpoint

        folder = Path(out or REPORTS / f"analysis_{checked.default_name()}")
        return analyse_checkpoint(runner, checked, str(without_graph) if without_graph else None, folder, overwrite)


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
    fresh: bool = False,
) -> dict[str, Any]:
    """Write a CSV of captions. An item whose caption was refused or failed has an empty one, and says why."""
    options = {"model": model, "dataset": dataset, "backend": backend, "data": data, "split": split, "limit": limit}
    settings = RunSettings.checked(options | {"prompt": prompt}, "caption")
    with _runner(dry_run, max_cost, Spread(batch, ray_workers), fresh) as runner:
        source = load_dataset(runner.config, settings.dataset, settings.data)
        items = source.select(split, limit)
        writer = Writer(runner, runner.model(model, backend), caption_prompt(prompt), source)
        path = Path(out or runner.config.results / f"{settings.default_name()}.csv")
        file = CaptionFile(path, items, overwrite, runner.cache)
        written = writer.write(items, usable_pictures(source, items, runner.cache) if writer.needs_images else {})
        if isinstance(runner, Planner):
            return runner.plan(len(items))
        path = file.save(written)
        counts = {status: sum(w.status == status for w in written) for status in STATUSES}
        return {
            "file": str(path),
            "n": len(items),
            "counts": counts,
            "usage": asdict(runner.used),
            "spent": asdict(runner.spent),
        }


def check(dataset: StrPath | None = None, *, data: StrPath | None = None, model: str | None = None) -> dict[str, Any]:
    """Of a dataset: counts, unusable images, and duplicates across splits. Of a model: what works."""
    if (dataset is None) == (model is None):
        raise InputError("Give either --dataset or --model.")
    if model is not None:
        from harness.model_check import check_model

        with Runner(load_config()) as runner:
            return check_model(runner.model(model))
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
            say(f"Warning: {error} It is left out.")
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
    task: str | None = None,
    split: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compare runs or prediction files on the same items, and write a report."""
    field = gather(
        runs, load_config(), Golds(str(dataset) if dataset else None, str(data) if data else None, task, split)
    )
    comparison = Comparison(field, metric, common)
    result = ({"published": published_rows(comparison)} if published else {}) | comparison.result()
    mark = digest([sorted(comparison.names), metric, *[common] * common])[:8]
    name = f"compare_{Path(field.dataset['name']).stem}_{mark}"
    outputs = report_folder(Path(out or REPORTS / name), overwrite)
    return result | {"report": str(write_report(comparison, result, outputs, content))}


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
    fresh: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Run every cell of a grid in harness.toml, and write a report."""
    config, spread = load_config(), Spread(batch, ray_workers)
    overrides = {"model": model, "task": task, "data": data, "limit": limit}
    cells = read_grid(config, grid, overrides)
    shared = next(iter(cells.cells.values()))
    source = load_dataset(config, shared.dataset, shared.data)
    with Planner(config, Spread(batch), fresh) as planner:
        planned = Ablation(planner, cells, source).plan()
    say(
        "\n  ".join(
            [f"{len(planned['cells'])} cells of {planned['n']} items, and their validation:", *planned["cells"]]
        )
    )
    if dry_run:
        return planned
    say(describe_plan(planned))
    changes = (model, task, data and f"data-{digest(str(data))[:8]}", limit and f"limit-{limit}")
    folder = Path(out or REPORTS / "_".join(["ablate", *(Path(str(part)).name for part in (grid, *changes) if part)]))
    outputs = report_folder(folder, overwrite)
    with Runner(config, max_cost, spread, fresh) as runner:
        comparison, findings = Ablation(runner, cells, source).run()
    result = comparison.result() | findings | {"spent": asdict(runner.spent)}
    # The best test score was picked in hindsight, so it must not lead.
    result |= {"verdict": result["choice"], "hindsight": result["verdict"]}
    if not result["complete"] and (earlier_report(folder) or {}).get("complete"):
        outputs = report_folder(folder.with_name(f"{folder.absolute().name}_incomplete"), overwrite)
    return result | {"report": str(write_report(comparison, result, outputs, content))}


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
    paths = load_config()
    folders = (Path("data"), REPORTS, paths.results, paths.checkpoints, paths.store)
    if keep_out_of_git(Path(), [f"/{folder.as_posix()}/" for folder in folders if not folder.is_absolute()]):
        written.append(Path(".gitignore"))
    for folder in ("prompts", "results"):
        Path(folder).mkdir(exist_ok=True)
    for template in sorted((BUILTIN / "prompts").glob("*.j2")):
        if not (copy := Path("prompts") / template.name).exists():
            written.append(shutil.copyfile(template, copy))
    return written
