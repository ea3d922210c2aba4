"""What can enter a comparison: run folders, and other people's prediction files."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.config.datasets import DatasetConfig
from harness.config.entries import Config
from harness.config.settings import RunSettings, readable_name
from harness.core.items import content_mark
from harness.core.predictions import Prediction
from harness.core.tasks import Task
from harness.data.dataset import Dataset, DatasetRecord
from harness.runs.alignment import Lineup, check_same_task
from harness.runs.experiment import baseline_of
from harness.runs.folder import Run, open_run
from harness.runs.importing import import_predictions
from harness.scoring.summary import Baseline
from harness.suites.catalogue import load_dataset
from harness.support.errors import InputError

_NOT_THE_SYSTEM = ("data", "task", "split", "limit", "checkpoint", "captions")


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
    dataset: DatasetRecord
    baseline: Baseline | None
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
    frame: Any = None


Sources = Mapping[str, Run | tuple[Path, str | None]]


def sources_of(references: Sequence[str | Path | Run], config: Config) -> Sources:
    """Runs, and files with their columns, by names that tell them apart."""
    sources = [r if isinstance(r, Run) else _file(str(r)) or open_run(r, config.results) for r in references]
    places = [
        str(s.folder) if isinstance(s, Run) else "#".join(filter(None, [str(s[0].absolute()), s[1]])) for s in sources
    ]
    if not places or len(set(places)) < len(places):
        raise InputError("Give one or more runs, each of them once.")
    short = [Path(place).name for place in places]
    names = [name if short.count(name) == 1 else place for name, place in zip(short, places, strict=True)]
    return dict(zip(names, sources, strict=True))


def fields_of(named: Sources) -> list[Field]:
    """Runs, sorted by the task and items that they are on. A system has the same name in each."""
    runs = [run for run in named.values() if isinstance(run, Run)]
    groups: list[list[Run]] = []
    for run in runs if len(runs) == len(named) else ():
        group = next((group for group in groups if _comparable(group[0], run)), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    fields = []
    for group in groups if len(groups) > 1 else ():
        names = [_system_name(run) for run in group]
        fields.append(
            Field.of_runs([Entrant(n if names.count(n) == 1 else r.name, r) for n, r in zip(names, group, strict=True)])
        )
    return fields


def _comparable(first: Run, second: Run) -> bool:
    """Or meant to be: what differs within one dataset, or under the same ids, is for the lineup to refuse."""
    same_name = first.manifest["dataset"]["name"] == second.manifest["dataset"]["name"]
    return first.task == second.task and (same_name or bool(second.read({record.id for record in first.records})))


def _system_name(run: Run) -> str:
    given = {key: value for key, value in run.manifest["settings"].items() if key not in _NOT_THE_SYSTEM}
    usual = {name: field.default for name, field in RunSettings.model_fields.items()}
    return readable_name({key: value for key, value in given.items() if value != usual.get(key)} | {"dataset": ""})


def gather(named: Sources, config: Config, golds: Golds) -> Field:
    runs = {name: Entrant(name, run) for name, run in named.items() if isinstance(run, Run)}
    if runs:
        field = Field.of_runs(list(runs.values()))
        reference, entry = field.entrants[0].read(), _check_against(field, config, golds)
    elif golds.dataset:
        source = load_dataset(config, golds.dataset, golds.data, golds.task, golds.frame).for_task(golds.task)
        split = golds.split or "test"
        field = Field([], source.task(), source.record(split), baseline_of(source, source.select(split)))
        reference, entry = _unanswered(source, split), _with_values(source.config, field.dataset)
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


def _unanswered(source: Dataset, split: str) -> list[Prediction]:
    return [
        replace(Prediction.of(item, source.task(), "ok"), content=content_mark(item.text, None))
        for item in source.select(split)
    ]


def _with_values(entry: DatasetConfig, recorded: DatasetRecord) -> DatasetConfig:
    return entry.model_copy(update={"labels": recorded["labels"]} if "labels" in recorded else {})


def _check_against(field: Field, config: Config, golds: Golds) -> DatasetConfig:
    """Gives the dataset's entry, for what its label values mean."""
    first, recorded = field.entrants[0], field.dataset
    for option, given, own in (("task", golds.task, field.task.name), ("split", golds.split, recorded["split"])):
        if given not in (None, own, field.task.entry):
            raise InputError(f"--{option} {given} contradicts run {first.name}, whose {option} is {own}.")
    if not (golds.dataset or golds.data):
        entry = config.datasets.get(recorded["name"]) or DatasetConfig.model_validate({"path": recorded["name"]})
        return _with_values(entry, recorded)
    name = field.task.entry or None
    source = load_dataset(config, golds.dataset or recorded["name"], golds.data, name, golds.frame)
    source, records = source.for_task(field.task.name), first.read()
    ids = {record.id for record in records}
    theirs = [item for item in _unanswered(source, recorded["split"]) if item.id in ids]
    advice = f"Run {first.name} is on {recorded['name']}; leave out --dataset and --data to use its golds."
    Lineup(f"run {first.name}", records, advice=advice).match(source.config.where, theirs)
    return _with_values(source.config, source.record(recorded["split"]))
