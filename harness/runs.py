"""A run's folder, which opens without the dataset or the model."""

import json
import os
import platform
import re
import tempfile
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.core import STATUSES, Gold, Prediction, Task, content_mark
from harness.destinations import FORMAT, Destination, read_manifest
from harness.errors import InputError, nearest
from harness.files import digest, json_lines, read_json, read_text, replacing, to_json, write_lines
from harness.metrics.summary import as_label, summarise

_LIBRARIES = ("meme-harness", "openai", "jinja2", "numpy", "pillow", "torch", "torchvision", "transformers", "vllm")
_LEADING_ID = re.compile(r'{"id": ("(?:[^"\\]|\\.)*")')
_FILES = ("predictions.jsonl", "validation.jsonl", "requests.jsonl", "metrics.json")


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: dict[str, Any]
    metrics: dict[str, Any]

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, counts={self.metrics['counts']}, macro_f1={self.metrics.get('macro_f1')})"

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def complete(self) -> bool:
        return not self.metrics["counts"]["error"]

    @property
    def task(self) -> Task:
        task = self.manifest["task"]
        return Task(task["name"], task["benchmark"], tuple(task["labels"]))

    @cached_property
    def records(self) -> list[Prediction]:
        return self.read()

    def read(self, ids: Container[str] | None = None) -> list[Prediction]:
        """Unlike `records`, these are not kept in memory."""
        records = read_predictions(self.folder / "predictions.jsonl", ids)
        if ids is None and len(records) != self.metrics["n"]:
            raise InputError(
                f"{self.folder} has {len(records)} predictions, but its metrics count {self.metrics['n']}."
            )
        if ids is None and records and records[0].content is None:
            marks = {
                name: content_mark(row["text"], (row["image"] or {}).get("sha256"))
                for name, row in self.requests().items()
            }
            records = [replace(record, content=marks.get(record.id)) for record in records] if marks else records
        return records

    @property
    def predictions(self) -> Any:
        """A pandas frame with a row per item, and a column `p_LABEL` per class."""
        import pandas

        rows = [
            _as_row(p) | {f"p_{name}": (p.probs or {}).get(name) for name in self.task.labels} for p in self.records
        ]
        return pandas.DataFrame(rows)

    def requests(self, ids: Container[str] | None = None) -> dict[str, dict[str, Any]]:
        """Each item's text and image, and the messages that were sent for it."""
        if not (path := self.folder / "requests.jsonl").exists():
            return {}
        with path.open(encoding="utf-8", newline="\n") as lines:
            return {row["id"]: row for _, row in json_lines(_lines_about(lines, ids), path)}

    def result(self) -> dict[str, Any]:
        head = {"name": self.name, "folder": str(self.folder), "complete": self.complete}
        return (
            head
            | self.metrics
            | {key: self.manifest.get(key) for key in ("usage", "fitting", "spent", "served_by", "stopped")}
        )


def _lines_about(lines: Iterable[str], ids: Container[str] | None) -> Iterable[str]:
    """Lines begin with their id, so only those wanted are parsed."""
    if ids is None:
        return lines
    return (line for line in lines if not (head := _LEADING_ID.match(line)) or json.loads(head[1]) in ids)


def _as_row(prediction: Prediction) -> dict[str, Any]:
    gold = prediction.gold
    row = {key: getattr(prediction, key) for key in ("id", "status", "label", "probs", "raw")}
    more = {"gold_official": gold.official, "gold_soft": gold.soft, "gold_identification": gold.identification}
    known = {key: value for key, value in (more | {"content": prediction.content}).items() if value is not None}
    return row | {"gold": gold.label, "lang": prediction.lang} | known | dict(prediction.details)


def read_predictions(path: Path, ids: Container[str] | None = None) -> list[Prediction]:
    predictions = []
    # Not splitlines(): texts hold U+2028 and its kin.
    for number, row in json_lines(_lines_about(read_text(path).split("\n"), ids), path):
        if not isinstance(row, dict) or "id" not in row or row.get("status") not in STATUSES:
            raise InputError(f"{path}, line {number}: expected an object with an id and a status.")
        gold = Gold(
            as_label(row.pop("gold", None)),
            as_label(row.pop("gold_official", None)),
            row.pop("gold_soft", None),
            row.pop("gold_identification", None),
        )
        head = str(row.pop("id")), row.pop("status"), as_label(row.pop("label", None)), row.pop("probs", None)
        raw, lang, content = row.pop("raw", None), row.pop("lang", None), row.pop("content", None)
        predictions.append(Prediction(*head, raw, gold, lang, row, content))
    return predictions


def run_folders(results: Path) -> list[Path]:
    return sorted(path.parent for path in results.glob("*/manifest.json"))


def open_run(reference: str | Path, results: Path) -> Run:
    """By folder, or by name under `results`."""
    for folder in (Path(reference), results / reference):
        if (folder / "manifest.json").is_file():
            manifest, metrics = read_manifest(folder), read_json(folder / "metrics.json")
            if not isinstance(metrics, dict) or not {"n", "counts"} <= metrics.keys():
                raise InputError(f"{folder / 'metrics.json'} is damaged. Run the same command again to write it anew.")
            return Run(Path(os.path.abspath(folder)), manifest, metrics)
    raise InputError(f"No run '{reference}'. {nearest(str(reference), [f.name for f in run_folders(results)])}")


def save_run(
    destination: Destination,
    task: Task,
    manifest: Mapping[str, Any],
    predictions: Sequence[Prediction],
    validation: Sequence[Prediction] = (),
    requests: Iterable[Mapping[str, Any]] | None = None,
) -> Run:
    two_protocols = task.benchmark == "exist" and task.name == "identification"
    metrics = summarise(
        task, predictions, manifest["baseline"], two_protocols and manifest["dataset"]["subject"] == "meme"
    )
    complete = not metrics["counts"]["error"]
    manifest = {
        "format": FORMAT,
        "identity": destination.identity,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "complete": complete,
        "answered": metrics["counts"]["ok"],
        "task": {"name": task.name, "benchmark": task.benchmark, "labels": task.labels},
        **manifest,
        "versions": library_versions(),
    }
    contents = {
        "predictions.jsonl": (to_json(_as_row(p)) for p in predictions),
        "validation.jsonl": (to_json(_as_row(p)) for p in validation) if validation else None,
        "requests.jsonl": map(to_json, requests) if requests is not None else None,
        "metrics.json": [to_json(metrics, 2)],
        "manifest.json": [to_json(manifest, 2)],
    }
    with FileLock(_lock_path(destination.results)):
        folder = next(folder for folder in destination.folders() if not _is_better(folder, manifest))
        destination.claim(folder)
        # Every file is drafted in full first. A folder is a run only while it has a manifest, so that goes last.
        with ExitStack() as drafts:
            for name, lines in reversed(contents.items()):
                if lines is not None:
                    write_lines(drafts.enter_context(replacing(folder / name)), lines)
            for name in ("manifest.json", *(name for name in _FILES if contents[name] is None)):
                (folder / name).unlink(missing_ok=True)
    return open_run(folder, destination.results)


def _is_better(folder: Path, new: Mapping[str, Any]) -> bool:
    """Whether the run there would be replaced by less."""
    if not (folder / "manifest.json").exists():
        return False
    old = read_manifest(folder)
    answered = old.get("answered", int(bool(old.get("complete"))))
    if answered and not new["answered"]:
        return True
    return not new["complete"] and (bool(old.get("complete")) or answered > new["answered"])


def _lock_path(results: Path) -> Path:
    return Path(tempfile.gettempdir()) / f"meme-harness-{digest([str(results.resolve()), str(Path.home())])[:16]}.lock"


@cache
def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
