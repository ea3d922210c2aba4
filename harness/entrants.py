"""What can enter a comparison: run folders, and other people's prediction files."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.alignment import Lineup, check_same_task
from harness.config import Config, DatasetConfig
from harness.core import Prediction, Task
from harness.datasets import load_dataset
from harness.datasets.base import Dataset
from harness.errors import InputError
from harness.experiment import baseline_of
from harness.runs import Run, open_run
from harness.submissions.importing import import_predictions


@dataclass(frozen=True)
class Entrant:
    name: str
    run: Run | None = None
    imported: Sequence[Prediction] = ()
    note: str | None = None  # how a file was read

    def read(self, ids: Container[str] | None = None) -> Sequence[Prediction]:
        return self.run.read(ids) if self.run else [p for p in self.imported if ids is None or p.id in ids]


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


@dataclass(frozen=True)
class Golds:
    """What the user said of the items. Files alone take their golds from it; runs must agree with it."""

    dataset: str | None = None
    data: str | None = None
    task: str | None = None
    split: str | None = None


def gather(references: Sequence[str | Path | Run], config: Config, golds: Golds) -> Field:
    sources = [r if isinstance(r, Run) else _file(str(r)) or open_run(r, config.results) for r in references]
    places = [
        str(s.folder) if isinstance(s, Run) else "#".join(filter(None, [str(s[0].absolute()), s[1]])) for s in sources
    ]
    if not places or len(set(places)) < len(places):
        raise InputError("Give one or more runs, each of them once.")
    short = [Path(place).name for place in places]
    names = [name if short.count(name) == 1 else place for name, place in zip(short, places, strict=True)]
    named = dict(zip(names, sources, strict=True))
    runs = {name: Entrant(name, run) for name, run in named.items() if isinstance(run, Run)}
    if runs:
        field = Field.of_runs(list(runs.values()))
        reference, entry = field.entrants[0].read(), _check_against(field, config, golds)
    elif golds.dataset:
        source, split = load_dataset(config, golds.dataset, golds.data), golds.split or "test"
        task, entry = source.task(golds.task or "identification"), source.config
        field = Field([], task, source.record(split), baseline_of(source, task, source.select(split)))
        reference = _unanswered(source, task, split)
    else:
        raise InputError("Files hold no gold labels. Add a run on the same items, or give --dataset.")
    known = {record.id: record for record in reference}
    entrants = [
        runs[name]
        if isinstance(source, Run)
        else Entrant(name, None, *import_predictions(*source, field.task, entry, known))
        for name, source in named.items()
    ]
    return Field(entrants, field.task, field.dataset, field.baseline, () if runs else reference)


def _file(reference: str) -> tuple[Path, str | None] | None:
    """A file's path, and the column that FILE#COLUMN names."""
    if Path(reference).is_file():
        return Path(reference), None
    name, _, column = reference.rpartition("#")
    return (Path(name), column) if Path(name).is_file() else None


def _unanswered(source: Dataset, task: Task, split: str) -> list[Prediction]:
    return [
        Prediction(item.id, "ok", gold=item.gold(task.name), lang=item.lang, content=source.content_of(item))
        for item in source.select(split)
    ]


def _check_against(field: Field, config: Config, golds: Golds) -> DatasetConfig:
    """Gives the dataset's entry, for what its label values mean."""
    first, recorded = field.entrants[0], field.dataset
    for option, given, own in (("task", golds.task, field.task.name), ("split", golds.split, recorded["split"])):
        if given not in (None, own):
            raise InputError(f"--{option} {given} contradicts run {first.name}, whose {option} is {own}.")
    if not (golds.dataset or golds.data):
        entry = config.datasets.get(recorded["name"]) or DatasetConfig.model_validate({"path": recorded["name"]})
        return entry.model_copy(update={key: recorded[key] for key in ("labels", "words") if key in recorded})
    source, records = load_dataset(config, golds.dataset or recorded["name"], golds.data), first.read()
    ids = {record.id for record in records}
    theirs = [item for item in _unanswered(source, source.task(field.task.name), recorded["split"]) if item.id in ids]
    advice = f"Run {first.name} is on {recorded['name']}; leave out --dataset and --data to use its golds."
    Lineup(f"run {first.name}", records, advice=advice).match(str(source.config.location), theirs)
    return source.config
