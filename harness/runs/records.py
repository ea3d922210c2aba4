"""The files of a run's folder, as records. Those of an earlier format are brought up to date as they are read."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from harness.config.strict import Strict
from harness.core.items import Gold
from harness.core.predictions import STATUSES, Details, Prediction, as_label
from harness.core.systems import Transcript
from harness.core.tasks import Task
from harness.data.dataset import DatasetRecord
from harness.engines.costs import UsageRecord
from harness.scoring.summary import Baseline
from harness.suites.format_1 import RENAMED_IN_ROWS, task_of_format_1
from harness.support.destinations import read_manifest
from harness.support.errors import InputError
from harness.support.files import json_lines, read_text

_LEADING_ID = re.compile(r'{"id": ("(?:[^"\\]|\\.)*")')


class Member(TypedDict):
    run: str
    weight: float


class Manifest(TypedDict):
    """What the harness reads of manifest.json. The system's own record stands beside it."""

    format: int
    identity: str
    complete: bool
    task: Mapping[str, object]
    settings: Mapping[str, object]
    dataset: DatasetRecord
    baseline: Baseline | None
    usage: UsageRecord
    fitting: NotRequired[UsageRecord | None]
    served_by: NotRequired[list[str]]
    macro_f1_by_order: NotRequired[list[float]]
    cut: NotRequired[Mapping[str, list[str]]]  # see `marks_of_cut`
    blend: NotRequired[list[Member]]


class Sent(Transcript):
    """A line of requests.jsonl."""

    id: str
    text: str
    image: dict[str, str] | None


class _WithTask(Strict):
    task: Task


def read_run_manifest(folder: Path) -> tuple[Manifest, Task]:
    manifest = read_manifest(folder)
    if manifest["format"] == 1:
        task = task_of_format_1(manifest["task"]["benchmark"], manifest["task"]["name"], manifest["dataset"])
        manifest["task"] |= {key: value for key, value in asdict(task).items() if key not in manifest["task"]}
    return cast(Manifest, manifest), _WithTask.checked({"task": manifest["task"]}, folder / "manifest.json").task


def lines_about(lines: Iterable[str], ids: Container[str] | None) -> Iterable[str]:
    """Lines begin with their id, so only those wanted are parsed."""
    if ids is None:
        return lines
    return (line for line in lines if not (head := _LEADING_ID.match(line)) or json.loads(head[1]) in ids)


def as_row(prediction: Prediction) -> dict[str, object]:
    gold = prediction.gold
    row = {key: getattr(prediction, key) for key in ("id", "status", "label", "probs", "raw")}
    more: dict[str, object] = {"gold_official": gold.official, "gold_soft": gold.soft, "gold_found": gold.found}
    more |= {"content": prediction.content, "slices": prediction.slices, "group": prediction.group}
    more["gold_votes"] = prediction.votes
    known = {key: value for key, value in more.items() if value is not None}
    return {**row, "gold": gold.label, "lang": prediction.lang, **known, **prediction.details}


def read_predictions(path: Path, ids: Container[str] | None = None) -> list[Prediction]:
    predictions = []
    # Not splitlines(): texts hold U+2028 and its kin.
    for number, row in json_lines(lines_about(read_text(path).split("\n"), ids), path):
        if not isinstance(row, dict) or "id" not in row or row.get("status") not in STATUSES:
            raise InputError(f"{path}, line {number}: expected an object with an id and a status.")
        for old in RENAMED_IN_ROWS.keys() & row.keys():
            row[RENAMED_IN_ROWS[old]] = row.pop(old)
        take = row.pop
        labels = as_label(take("gold", None)), as_label(take("gold_official", None))
        gold = Gold(*labels, take("gold_soft", None), take("gold_found", None))
        head = str(take("id")), take("status"), as_label(take("label", None)), take("probs", None), take("raw", None)
        lang, tail = take("lang", None), (take("content", None), take("slices", None), take("group", None))
        votes = tuple(map(as_label, take("gold_votes"))) if "gold_votes" in row else None
        predictions.append(Prediction(*head, gold, lang, cast(Details, row), *tail, votes))
    return predictions
