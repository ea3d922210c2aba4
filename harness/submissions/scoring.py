"""Scoring anyone's EXIST or MAMI file against a gold file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import Prediction
from harness.datasets.mami import golds_from_flags, read_labels
from harness.errors import InputError, listing
from harness.files import read_text
from harness.metrics.sheet import Sheet, label_matrix, sheet_of
from harness.metrics.summary import describe, language_rows
from harness.submissions.exist_files import ExistFile, language_of, read_exist_file, task_of
from harness.tasks import tasks_of


def is_json(text: str) -> bool:
    return text[:200].lstrip()[:1] in ("[", "{")


def score_files(gold_path: Path, pred_path: Path, resamples: int = 0) -> dict[str, Any]:
    gold_text, pred_text = read_text(gold_path), read_text(pred_path)
    if is_json(gold_text) != is_json(pred_text):
        kinds = ["JSON, as in EXIST" if is_json(text) else "not JSON" for text in (gold_text, pred_text)]
        raise InputError(f"{gold_path} is {kinds[0]}, but {pred_path} is {kinds[1]}.")
    if not is_json(gold_text):
        return _score_mami(gold_path, pred_path, resamples)
    gold = read_exist_file(gold_path, gold_text)
    return _score_exist(gold, read_exist_file(pred_path, pred_text, prefer_soft=gold.soft), resamples)


def _score_mami(gold_path: Path, pred_path: Path, resamples: int) -> dict[str, Any]:
    gold, said = read_labels(gold_path), read_labels(pred_path)
    if missing := [name for name in gold if name not in said]:
        raise InputError(f"{pred_path} has no line for {len(missing)} memes of the gold: {listing(missing)}.")
    extra = [name for name in said if name not in gold]
    both_subtasks = all(len(next(iter(labels.values()))) > 1 for labels in (gold, said))
    task = tasks_of("mami")["categories" if both_subtasks else "identification"]
    predictions = [
        Prediction(name, "ok", golds_from_flags(said[name])[task.name].label, gold=golds_from_flags(flags)[task.name])
        for name, flags in gold.items()
    ]
    problems = (
        [f"{pred_path}: {len(extra)} ids are not in the gold and are ignored: {listing(extra)}."] if extra else []
    )
    result = describe(sheet_of(task, predictions), ["ok"] * len(gold), resamples)
    return {"benchmark": "mami", "task": task.name} | result | {"problems": problems}


def _score_exist(gold: ExistFile, run: ExistFile, resamples: int) -> dict[str, Any]:
    if run.soft and not gold.soft:
        raise InputError(f"{run.path} has soft values, but {gold.path} has hard labels. Use the soft gold.")
    task = task_of(gold, run)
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
    sheet = Sheet(task, said, answered, said, unknown, unknown, none, none[:, 0], none, unknown, in_gold)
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

    languages = language_rows([language_of(name) for name in ids])
    slices = {lang: part(rows) for lang, rows in languages.items() if in_gold[rows].any()}
    return (
        {"benchmark": "exist", "task": task.name} | part(np.arange(len(ids))) | {"slices": slices, "problems": problems}
    )
