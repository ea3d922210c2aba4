"""A run's folder, which opens without the dataset or the model."""

import json
import os
import platform
import re
import tempfile
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.core import STATUSES, Gold, Prediction, Task
from harness.errors import InputError, nearest
from harness.files import digest, parse_json, read_json, read_json_lines, replacing, to_json, write_lines
from harness.metrics.summary import as_label, summarise

FORMAT = 1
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
        records = read_predictions(self.folder / "predictions.jsonl")
        if len(records) != self.metrics["n"]:
            raise InputError(
                f"{self.folder} has {len(records)} predictions, but its metrics count {self.metrics['n']}."
            )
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
            # Lines are long and begin with their id, so only those wanted are parsed.
            heads = ((_LEADING_ID.match(line), line) for line in lines)
            wanted = (line for head, line in heads if head and (ids is None or json.loads(head[1]) in ids))
            return {row["id"]: row for row in (parse_json(line, path) for line in wanted)}

    def result(self) -> dict[str, Any]:
        head = {"name": self.name, "folder": str(self.folder), "complete": self.complete}
        return head | self.metrics | {key: self.manifest.get(key) for key in ("usage", "spent", "stopped")}


def _as_row(prediction: Prediction) -> dict[str, Any]:
    gold = prediction.gold
    row = {key: getattr(prediction, key) for key in ("id", "status", "label", "probs", "raw")}
    more = {"gold_official": gold.official, "gold_soft": gold.soft, "gold_identification": gold.identification}
    known = {key: value for key, value in more.items() if value is not None}
    return row | {"gold": gold.label, "lang": prediction.lang} | known | dict(prediction.details)


def read_predictions(path: Path) -> list[Prediction]:
    predictions = []
    for number, row in read_json_lines(path):
        if not isinstance(row, dict) or "id" not in row or row.get("status") not in STATUSES:
            raise InputError(f"{path}, line {number}: expected an object with an id and a status.")
        gold = Gold(
            as_label(row.pop("gold", None)),
            as_label(row.pop("gold_official", None)),
            row.pop("gold_soft", None),
            row.pop("gold_identification", None),
        )
        head = str(row.pop("id")), row.pop("status"), as_label(row.pop("label", None)), row.pop("probs", None)
        predictions.append(Prediction(*head, row.pop("raw", None), gold, row.pop("lang", None), row))
    return predictions


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / "manifest.json")
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise InputError(f"{folder / 'manifest.json'} is not a run's manifest.")
    if manifest["format"] > FORMAT:
        raise InputError(f"{folder} has format {manifest['format']}, newer than this release's {FORMAT}. Upgrade.")
    return manifest


def run_folders(results: Path) -> list[Path]:
    return sorted(path.parent for path in results.glob("*/manifest.json"))


def open_run(reference: str | Path, results: Path) -> Run:
    """By folder, or by name under `results`."""
    for folder in (Path(reference), results / reference):
        if (folder / "manifest.json").is_file():
            return Run(Path(os.path.abspath(folder)), read_manifest(folder), read_json(folder / "metrics.json"))
    raise InputError(f"No run '{reference}'. {nearest(str(reference), [f.name for f in run_folders(results)])}")


@dataclass(frozen=True)
class Destination:
    """Where a run goes. A different run of the same name is replaced only if `overwrite` says so."""

    results: Path
    name: str
    chosen_by_user: bool
    identity: str
    overwrite: bool = False

    def __post_init__(self) -> None:
        if (
            not self.name.strip()
            or self.name[0] == "."
            or set(self.name) & set("/\\\0")
            or len(self.name.encode()) > 200
        ):
            raise InputError(f"'{self.name}' cannot name a run: use a folder name without slashes or a leading dot.")
        try:
            self.results.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.results} cannot be made: {error.strerror}.") from None
        if not os.access(self.results, os.W_OK):
            raise InputError(f"{self.results} is not writable.")
        if not self._available(self.results / self.name) and self.chosen_by_user:
            raise InputError(
                f"{self.results / self.name} holds a different run (other settings, data, prompt or model). "
                "Choose another --name, or add --overwrite."
            )

    def _available(self, folder: Path) -> bool:
        if folder.is_file():
            return False
        if not (folder / "manifest.json").exists():
            return True
        return read_manifest(folder).get("identity") == self.identity or self.overwrite

    def folder(self) -> Path:
        plain = self.results / self.name
        return plain if self._available(plain) else self.results / f"{self.name}_{self.identity[:8]}"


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
        folder = destination.folder()
        if not complete and (folder / "manifest.json").exists() and read_manifest(folder).get("complete"):
            folder = folder.with_name(f"{folder.name}_{destination.identity[:8]}_incomplete")
        # Every file is drafted in full first. A folder is a run only while it has a manifest, so that goes last.
        with ExitStack() as drafts:
            for name, lines in reversed(contents.items()):
                if lines is not None:
                    write_lines(drafts.enter_context(replacing(folder / name)), lines)
            for name in ("manifest.json", *(name for name in _FILES if contents[name] is None)):
                (folder / name).unlink(missing_ok=True)
    return open_run(folder, destination.results)


def _lock_path(results: Path) -> Path:
    return Path(tempfile.gettempdir()) / f"meme-harness-{digest([str(results.resolve()), str(Path.home())])[:16]}.lock"


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
