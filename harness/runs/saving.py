"""Writing a run's folder."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from harness.core.predictions import Prediction
from harness.core.tasks import Task
from harness.data.dataset import DatasetRecord
from harness.runs.folder import SYSTEM, TUNING, Run, open_run
from harness.runs.records import Sent, as_row
from harness.scoring.sheet import sheet_of
from harness.scoring.summary import Baseline, restated, reviewed, summarise
from harness.suites.catalogue import rules_of
from harness.support.destinations import FORMATS, Destination, read_manifest
from harness.support.errors import InputError
from harness.support.files import digest, replacing, to_json, write_lines
from harness.support.versions import library_versions
from harness.systems.saving import SYSTEM_FILE

_FILES = ("predictions.jsonl", "validation.jsonl", "requests.jsonl", "search.jsonl", "metrics.json")


@dataclass(frozen=True)
class Outcome:
    task: Task
    dataset: DatasetRecord
    baseline: Baseline | None
    record: Mapping[str, object]  # the rest of the manifest
    predictions: Sequence[Prediction]
    validation: Sequence[Prediction] = ()
    requests: Iterable[Sent] | None = None
    search: Sequence[Mapping[str, object]] = ()
    prevalence: float | None = None


def save_run(destination: Destination, outcome: Outcome, save_system: Callable[[Path], None] | None = None) -> Run:
    task, validation = outcome.task, outcome.validation
    metrics = summarise(task, outcome.predictions, outcome.baseline, rules_of(task, outcome.dataset["subject"]))
    if isinstance(point := outcome.record.get("operating_point"), dict):
        metrics["operating_point"] = point | reviewed(task, outcome.predictions)
    if outcome.prevalence:
        metrics["at_prevalence"] = restated(sheet_of(task, outcome.predictions), outcome.prevalence)
    complete, answered = not metrics["counts"]["error"], metrics["counts"]["ok"]
    manifest = {
        "format": FORMATS["run"],
        "identity": destination.identity,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "complete": complete,
        "answered": answered,
        "task": asdict(task),
        "dataset": outcome.dataset,
        "baseline": outcome.baseline,
        **outcome.record,
        "versions": library_versions(),
    }
    contents = {
        "predictions.jsonl": (to_json(as_row(p)) for p in outcome.predictions),
        "validation.jsonl": (to_json(as_row(p)) for p in validation) if validation else None,
        "requests.jsonl": map(to_json, outcome.requests) if outcome.requests is not None else None,
        "search.jsonl": map(to_json, outcome.search) if outcome.search else None,
        "metrics.json": [to_json(metrics, 2)],
        "manifest.json": [to_json(manifest, 2)],
    }
    with FileLock(_lock_path(destination.results)):
        folder = next(folder for folder in destination.folders() if not _is_better(folder, complete, answered))
        if (system := folder / SYSTEM).exists() and not (system / SYSTEM_FILE).is_file():
            raise InputError(f"{system} is not a saved system. Move it away, and run the command again.")
        destination.claim(folder)
        # Every file is drafted in full first. A folder is a run only while it has a manifest, so that goes last.
        with tempfile.TemporaryDirectory(".draft", ".", folder) as aside, ExitStack() as drafts:
            for name, lines in reversed(contents.items()):
                if lines is not None:
                    write_lines(drafts.enter_context(replacing(folder / name)), lines)
            if save_system:
                save_system(Path(aside, SYSTEM))
            for name in ("manifest.json", TUNING, *(name for name in _FILES if contents[name] is None)):
                (folder / name).unlink(missing_ok=True)
            for source, target in ((system, Path(aside, "former")), (Path(aside, SYSTEM), system)):
                if source.exists():
                    source.rename(target)
    return open_run(folder, destination.results)


def _is_better(folder: Path, complete: bool, answered: int) -> bool:
    """Whether the run there would be replaced by less."""
    if not (folder / "manifest.json").exists():
        return False
    old = read_manifest(folder)
    before = old.get("answered", int(bool(old.get("complete"))))
    if before and not answered:
        return True
    return not complete and (bool(old.get("complete")) or before > answered)


def _lock_path(results: Path) -> Path:
    return Path(tempfile.gettempdir()) / f"meme-harness-{digest([str(results.resolve()), str(Path.home())])[:16]}.lock"
