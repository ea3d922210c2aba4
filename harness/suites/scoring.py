"""Telling the benchmarks' own files apart, to score or to read them."""

from collections.abc import Mapping
from pathlib import Path

from harness.core.predictions import Prediction
from harness.core.tasks import Task
from harness.suites.exist.files import read_exist_file
from harness.suites.exist.scoring import exist_predictions, score_exist
from harness.suites.mami.scoring import mami_predictions, score_mami
from harness.support.errors import InputError
from harness.support.files import read_text


def is_json(text: str) -> bool:
    return text[:200].lstrip()[:1] in ("[", "{")


def score_files(gold_path: Path, pred_path: Path, resamples: int = 0) -> Mapping[str, object]:
    gold_text, pred_text = read_text(gold_path), read_text(pred_path)
    if is_json(gold_text) != is_json(pred_text):
        kinds = ["JSON, as in EXIST" if is_json(text) else "not JSON" for text in (gold_text, pred_text)]
        raise InputError(f"{gold_path} is {kinds[0]}, but {pred_path} is {kinds[1]}.")
    if not is_json(gold_text):
        return score_mami(gold_path, pred_path, resamples)
    gold = read_exist_file(gold_path, gold_text)
    return score_exist(gold, read_exist_file(pred_path, pred_text, prefer_soft=gold.soft), resamples)


def read_submission(path: Path, text: str, task: Task) -> list[Prediction]:
    return exist_predictions(path, text, task) if is_json(text) else mami_predictions(path, task)
