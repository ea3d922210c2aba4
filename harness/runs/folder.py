"""A run's folder, which opens without the dataset or the model."""

import os
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.config.entries import FRAME, load_config
from harness.config.settings import PredictSettings, split_options
from harness.core.items import content_mark
from harness.core.predictions import Prediction
from harness.core.systems import System
from harness.core.tasks import Task
from harness.data.unlabelled import NewRows
from harness.engines.costs import per_million
from harness.engines.session import Session
from harness.runs.labelling import Labeller, kept_apart, new_rows
from harness.runs.records import Manifest, Sent, as_row, lines_about, read_predictions, read_run_manifest
from harness.suites.published import leaderboard
from harness.support.errors import InputError, nearest
from harness.support.files import json_lines, read_json
from harness.systems.kinds import load_system
from harness.systems.saving import SYSTEM_FILE

SYSTEM, TUNING = "system", "tuning.json"


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Manifest
    metrics: dict[str, Any]
    task: Task

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, counts={self.metrics['counts']}, macro_f1={self.metrics.get('macro_f1')})"

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def complete(self) -> bool:
        return not self.metrics["counts"]["error"]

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

        return pandas.DataFrame([as_row(p) | self._chances(p) for p in self.records])

    def _chances(self, prediction: Prediction) -> dict[str, float | None]:
        return {f"p_{name}": (prediction.probs or {}).get(name) for name in self.task.labels}

    @property
    def tuning(self) -> Mapping[str, Any] | None:
        """Of a run that `tune` chose: its gain over the default, and its report."""
        return read_json(path) if (path := self.folder / TUNING).exists() else None

    def system(self, session: Session) -> System:
        """As it was fitted. It needs neither the dataset nor a template file."""
        if not (self.folder / SYSTEM / SYSTEM_FILE).is_file():
            raise InputError(
                f"Run {self.name} holds no system: it is of a function or of format 1, or its fitting was cut short. "
                "In the latter cases, run its command again; stored replies are reused."
            )
        return load_system(session, self.folder / SYSTEM)

    def labelling(self, session: Session, source: NewRows, settings: PredictSettings) -> Labeller:
        dataset, point = self.manifest["dataset"], self.metrics.get("operating_point", {})
        ocr = dataset.get("ocr") if settings.ocr is None else settings.ocr
        return Labeller(session, self.system, new_rows(source, settings, dataset), ocr, "n_review" in point)

    def predict(self, frame: Any, **options: Any) -> Any:
        """A copy of a pandas frame with `text` (and `image`), with `predicted`, `status` and a `p_LABEL` per class."""
        sending, rest = split_options(options, "predict")
        if sending.dry_run:
            raise InputError("Run.predict has no dry run.")
        with Session(load_config(), sending) as session:
            source = NewRows(Path(FRAME), {}, frame=frame)
            labelling = self.labelling(session, source, PredictSettings.checked(rest, "predict"))
            rows = [values for chunk in labelling.chunks() for _, values in chunk]
        added = {name: [row[place] for row in rows] for place, name in enumerate(labelling.added)}
        return frame.rename(columns=kept_apart(list(frame.columns), added)).assign(**added)

    def requests(self, ids: Container[str] | None = None) -> dict[str, Sent]:
        """Each item's text and image, and the messages that were sent for it."""
        if not (path := self.folder / "requests.jsonl").exists():
            return {}
        with path.open(encoding="utf-8", newline="\n") as lines:
            return {row["id"]: row for _, row in json_lines(lines_about(lines, ids), path)}

    def result(self) -> dict[str, Any]:
        head = {"name": self.name, "task": self.task.name, "folder": str(self.folder), "complete": self.complete}
        return (
            head
            | self.metrics
            | {"per_million": per_million(self.manifest["usage"], self.metrics["n"])}
            | ({"published": best} if (best := leaderboard(self.task, self.manifest["dataset"])) else {})
            | {key: self.manifest.get(key) for key in ("usage", "fitting", "spent", "served_by", "stopped")}
        )


def run_folders(results: Path) -> list[Path]:
    return sorted(path.parent for path in results.glob("*/manifest.json"))


def open_run(reference: str | Path, results: Path) -> Run:
    """By folder, or by name under `results`."""
    for folder in (Path(reference), results / reference):
        if (folder / "manifest.json").is_file():
            (manifest, task), metrics = read_run_manifest(folder), read_json(folder / "metrics.json")
            if not isinstance(metrics, dict) or not {"n", "counts"} <= metrics.keys():
                raise InputError(f"{folder / 'metrics.json'} is damaged. Run the same command again to write it anew.")
            return Run(Path(os.path.abspath(folder)), manifest, metrics, task)
    raise InputError(f"No run '{reference}'. {nearest(str(reference), [f.name for f in run_folders(results)])}")
