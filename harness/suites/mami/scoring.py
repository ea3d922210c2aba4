"""Scoring MAMI's answer.txt against its labels, and reading one as predictions."""

from collections.abc import Mapping
from pathlib import Path

from harness.config.entries import builtin_tasks
from harness.core.predictions import Prediction
from harness.core.tasks import Task
from harness.scoring.sheet import sheet_of
from harness.scoring.summary import describe
from harness.suites.mami.dataset import golds_from_flags, mami_tasks, read_labels
from harness.support.errors import InputError, listing


def score_mami(gold_path: Path, pred_path: Path, resamples: int) -> Mapping[str, object]:
    gold, said = read_labels(gold_path), read_labels(pred_path)
    if missing := [name for name in gold if name not in said]:
        raise InputError(f"{pred_path} has no line for {len(missing)} memes of the gold: {listing(missing)}.")
    extra = [name for name in said if name not in gold]
    both_subtasks = all(len(next(iter(labels.values()))) > 1 for labels in (gold, said))
    task = mami_tasks(builtin_tasks())["categories" if both_subtasks else "identification"]
    predictions = [
        Prediction(name, "ok", golds_from_flags(said[name])[task.name].label, gold=golds_from_flags(flags)[task.name])
        for name, flags in gold.items()
    ]
    problems = (
        [f"{pred_path}: {len(extra)} ids are not in the gold and are ignored: {listing(extra)}."] if extra else []
    )
    result = describe(sheet_of(task, predictions), ["ok"] * len(gold), resamples)
    return {"benchmark": "mami", "task": task.name} | result | {"problems": problems}


def mami_predictions(path: Path, task: Task) -> list[Prediction]:
    answers = {name: golds_from_flags(flags).get(task.name) for name, flags in read_labels(path).items()}
    if None in answers.values():
        raise InputError(f"{path} has no labels for {task.name}.")
    return [Prediction(name, "ok", answer.label) for name, answer in answers.items() if answer]
