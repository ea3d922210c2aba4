"""Scoring an EXIST run file against a gold file, and reading one as predictions."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.decisions import decide
from harness.core.predictions import Prediction
from harness.core.tasks import Task
from harness.scoring.sheet import Sheet, label_matrix
from harness.scoring.summary import describe
from harness.suites.exist.files import ExistFile, language_of, read_exist_file, subtask_of
from harness.support.errors import InputError, listing
from harness.support.progress import say


def score_exist(gold: ExistFile, run: ExistFile, resamples: int) -> Mapping[str, object]:
    if run.soft and not gold.soft:
        raise InputError(f"{run.path} has soft values, but {gold.path} has hard labels. Use the soft gold.")
    task = subtask_of(gold, run)
    gold.check_labels(task)
    run.check_labels(task)
    missing = [name for name in gold.values if name not in run.values]
    extra = [name for name in run.values if name not in gold.values]
    if len(missing) == len(gold.values):
        raise InputError(f"{run.path} and {gold.path} share no id: {listing(extra, 3)} against {listing(missing, 3)}.")
    ids = [*gold.values, *extra]
    in_gold, answered = np.arange(len(ids)) < len(gold.values), np.array([name in run.values for name in ids])
    none, unknown = np.zeros((len(ids), len(task.labels)), bool), np.full((len(ids), len(task.labels)), np.nan)
    said = none if run.soft else label_matrix(task, [run.values.get(name) for name in ids])
    sheet = Sheet(
        task, said, answered, said, unknown, unknown, none, none[:, 0], none, unknown, in_gold, np.arange(len(ids))
    )
    if gold.soft:
        soft, shares = unknown.copy(), np.where(answered[:, None], said, np.nan)
        soft[in_gold] = gold.shares(task)
        if run.soft:
            row_of = {name: row for row, name in enumerate(ids)}
            shares[[row_of[name] for name in run.values]] = run.shares(task)
        sheet = replace(sheet, soft=soft, submitted_probs=shares)
    else:
        labels = label_matrix(task, [gold.values.get(name) for name in ids])
        sheet = replace(sheet, gold=labels, official=labels, has_gold=in_gold)
    problems = [*gold.problems, *run.problems]
    if gold.test_case and run.test_case and gold.test_case != run.test_case:
        problems.append(
            f"{run.path} has test_case {run.test_case}, the gold {gold.test_case}: officially that gets no score."
        )
    if missing:
        effect = (
            "lowers cross entropy, as if they cost nothing" if gold.soft else "costs less in ICM than a wrong label"
        )
        problems.append(f"{run.path}: {len(missing)} ids of the gold are missing, which {effect}: {listing(missing)}.")
    if extra:
        effect = "are ignored" if gold.soft else "(ties, as a rule) count only in the official F1, as false positives"
        problems.append(f"{run.path}: {len(extra)} ids that are not in the gold {effect}: {listing(extra)}.")

    def part(rows: np.ndarray) -> dict[str, Any]:
        return describe(sheet.take(rows), np.where(answered, "ok", "error")[rows[in_gold[rows]]].tolist(), resamples)

    languages = np.array([language_of(name) or "" for name in ids])
    slices = {lang: part(np.flatnonzero(languages == lang)) for lang in sorted(set(languages[in_gold].tolist()) - {""})}
    return (
        {"benchmark": "exist", "task": task.name} | part(np.arange(len(ids))) | {"slices": slices, "problems": problems}
    )


def exist_predictions(path: Path, text: str, task: Task) -> list[Prediction]:
    file = read_exist_file(path, text)
    file.check_labels(task)
    if file.soft:
        file.shares(task)
    for problem in file.problems:
        say(f"Warning: {problem}")
    if not file.soft:
        return [Prediction(name, "ok", label) for name, label in file.values.items()]
    shares = {name: dict.fromkeys(task.labels, 0.0) | row for name, row in file.values.items()}
    return [Prediction(name, "ok", decide(task, probs), probs) for name, probs in shares.items()]
