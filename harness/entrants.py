"""What can enter a comparison: run folders, and other people's prediction files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.alignment import check_same_task
from harness.config import Config
from harness.core import Prediction, Task
from harness.datasets import load_dataset
from harness.errors import InputError
from harness.experiment import baseline_of
from harness.runs import Run, open_run
from harness.submissions.importing import import_predictions


@dataclass(frozen=True)
class Entrant:
    name: str
    records: Sequence[Prediction]
    run: Run | None = None  # None for an imported file


@dataclass(frozen=True)
class Field:
    """Entrants on one task, with what a run's manifest says of the dataset and its baseline."""

    entrants: Sequence[Entrant]
    task: Task
    dataset: dict[str, Any]
    baseline: dict[str, Any] | None
    split: Sequence[Prediction] = ()  # where there is no run, the items that the files should cover

    @staticmethod
    def of_runs(entrants: Sequence[Entrant]) -> "Field":
        runs = [entrant.run for entrant in entrants if entrant.run]
        check_same_task(runs)
        return Field(entrants, runs[0].task, runs[0].manifest["dataset"], runs[0].manifest["baseline"])


def gather(
    references: Sequence[str | Path | Run], config: Config, dataset: str | None, data: str | None, task: str, split: str
) -> Field:
    """Files take their gold labels from the runs beside them or, if there is none, from `dataset`."""
    sources = [
        r if isinstance(r, Run) else Path(r) if Path(r).is_file() else open_run(r, config.results) for r in references
    ]
    places = [source.folder if isinstance(source, Run) else source.absolute() for source in sources]
    if not places or len(set(places)) < len(places):
        raise InputError("Give one or more runs, each of them once.")
    short = [place.name for place in places]
    names = [name if short.count(name) == 1 else str(place) for name, place in zip(short, places, strict=True)]
    named = dict(zip(names, sources, strict=True))
    runs = {name: Entrant(name, run.records, run) for name, run in named.items() if isinstance(run, Run)}
    if runs:
        field = Field.of_runs(list(runs.values()))
        reference = field.entrants[0].records
    elif dataset:
        source = load_dataset(config, dataset, data)
        items, chosen = source.select(split), source.task(task)
        field = Field([], chosen, source.record(split), baseline_of(source, chosen, items))
        reference = [Prediction(item.id, "ok", gold=item.gold(task), lang=item.lang) for item in items]
    else:
        raise InputError("Files hold no gold labels. Add a run on the same items, or give --dataset.")
    known = {record.id: record for record in reference}
    entrants = [
        Entrant(name, import_predictions(path, field.task, known)) if isinstance(path, Path) else runs[name]
        for name, path in named.items()
    ]
    return Field(entrants, field.task, field.dataset, field.baseline, () if runs else reference)
