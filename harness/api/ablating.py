"""Running a grid, and training what it needs."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from harness.api.arguments import REPORTS, Source, StrPath, tell
from harness.api.training import Job, for_training
from harness.config.entries import load_config
from harness.config.grids import Grid, read_grids
from harness.config.recipe import recipe_of
from harness.config.settings import RunSettings, SessionSettings
from harness.data.dataset import Dataset
from harness.data.splits import with_splits
from harness.engines.dry_run import DryRun, describe_plan
from harness.engines.session import Session
from harness.reports.overview import write_overview
from harness.reports.page import earlier_report, report_folder, write_report
from harness.runs.experiment import split_for
from harness.studies.ablation import Ablation
from harness.studies.findings import Findings
from harness.suites.catalogue import load_dataset
from harness.support.files import digest
from harness.support.progress import say

_OF_THE_DATASET = ("data", "task", "translate_model")


def ablate(
    grid: str,
    *,
    model: str | None = None,
    task: str | None = None,
    dataset: str | None = None,
    data: StrPath | None = None,
    limit: int | None = None,
    backbone: str | None = None,
    frozen: bool = False,
    content: bool = True,
    out: StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Mapping[str, Any]:
    """Run every cell of a grid in harness.toml, and write a report."""
    config, sending = load_config(), SessionSettings.checked(options, "ablate")
    given = {"model": model, "task": task, "dataset": dataset, "data": data, "limit": limit, "backbone": backbone}
    grids = read_grids(config, grid, given | {"frozen": frozen or None})
    with DryRun(config, sending) as planner:
        datasets = [_planned(planner, each) for each in grids]
        names = [label for each in grids for label in each.labels().values()]
        size = sum(
            len(loaded.select(_shared(g).split, _shared(g).limit)) for g, loaded in zip(grids, datasets, strict=True)
        )
        plan = planner.plan(size)
    trained = sum(len(each.recipes) for each in grids)
    first = f"; {trained} models are trained first" * bool(trained)
    heading = f"{len(names)} cells of {size} items, and their validation{first}:"
    say("\n  ".join([heading, *names]))
    if sending.dry_run:
        return {**plan, "grid": grid, "cells": names}
    say(describe_plan(plan))
    changes = (
        model,
        task,
        dataset,
        backbone,
        frozen and "frozen",
        data and f"data-{digest(str(data))[:8]}",
        limit and f"limit-{limit}",
    )
    folder = Path(out or REPORTS / "_".join(["ablate", *(Path(str(part)).name for part in (grid, *changes) if part)]))
    outputs = report_folder(folder, overwrite)
    parts = [
        folder / f"{Path(loaded.name).stem}_{loaded.task(_shared(g).task).name}"
        for g, loaded in zip(grids, datasets, strict=True)
    ]
    with Session(config, sending) as session:
        results = [
            _run(session, each, loaded, part if len(grids) > 1 else folder, content, overwrite)
            for each, loaded, part in zip(grids, datasets, parts, strict=True)
        ]
    return write_overview(results, outputs) if len(results) > 1 else results[0]


def _shared(grid: Grid) -> RunSettings:
    return next(iter(grid.cells.values()))


def _planned(planner: DryRun, grid: Grid) -> Dataset:
    """Checks every cell and training job."""
    shared = _shared(grid)
    loaded = load_dataset(planner.config, shared.dataset, shared.data, shared.task)
    loaded = (
        with_splits(loaded, planner.gallery, True) if grid.recipes else split_for(planner, loaded, grid.cells.values())
    )
    tell(loaded)
    if (ready := grid.with_checkpoints({})).cells:
        Ablation(planner, ready, loaded).rehearse()
    earlier = _earlier_datasets(planner)
    for recipe in grid.recipes.values():
        Job(planner, _own(recipe), loaded.for_task).training.rehearse()
        if start := _pretraining(planner, recipe, earlier):
            start.training.rehearse()
    return loaded


def _own(recipe: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in recipe.items() if key != "pretrain_on"}


def _earlier_datasets(session: Session) -> Callable[[str], Dataset]:
    """Those that models are trained on first, each loaded once."""
    return cache(lambda name: for_training(session, Source.of(name), None))


def _pretraining(session: Session, recipe: Mapping[str, object], earlier: Callable[[str], Dataset]) -> Job | None:
    """The same model, trained on another dataset first."""
    if (first := recipe.get("pretrain_on")) in (None, recipe["dataset"]):
        return None
    given = {key: value for key, value in _own(recipe).items() if key not in _OF_THE_DATASET} | {"dataset": first}
    own, usual = (recipe_of(session.config, each) for each in (_own(recipe), given))
    given |= {key: getattr(own, key) for key in ("fusion", "graph") if getattr(own, key) != getattr(usual, key)}
    return Job(session, given, earlier(str(first)).for_task)


def _run(session: Session, grid: Grid, dataset: Dataset, folder: Path, content: bool, overwrite: bool) -> Findings:
    outputs, checkpoints = report_folder(folder, overwrite), dict[str, str]()
    earlier = _earlier_datasets(session)
    for mark, recipe in grid.recipes.items():
        say(f"Model {len(checkpoints) + 1} of {len(grid.recipes)}")
        start = {"start_from": str(job.run())} if (job := _pretraining(session, recipe, earlier)) else {}
        checkpoints[mark] = str(Job(session, _own(recipe) | start, dataset.for_task).run())
    comparison, findings = Ablation(session, grid.with_checkpoints(checkpoints), dataset).run()
    result: Findings = {**comparison.result(), **findings, "spent": session.spent.record()}
    # The best test score was picked in hindsight, so it must not lead.
    result["verdict"], result["hindsight"] = result["choice"], result["verdict"]
    if not result["complete"] and (earlier_report(folder) or {}).get("complete"):
        outputs = report_folder(folder.with_name(f"{folder.absolute().name}_incomplete"), overwrite)
    return {**result, "report": str(write_report(comparison, result, outputs, content))}
