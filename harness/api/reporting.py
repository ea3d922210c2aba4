"""Comparing, scoring and submitting what runs predicted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.api.arguments import REPORTS, Source, StrPath
from harness.api.folders import load_run, load_runs
from harness.config.entries import load_config
from harness.reports.overview import write_overview
from harness.reports.page import report_folder, write_report
from harness.runs.entrants import Entrant, Field, Golds, fields_of, gather, sources_of
from harness.runs.folder import Run
from harness.scoring.summary import RESAMPLES
from harness.studies.annotators import AnnotatorReport, annotator_report
from harness.studies.comparison import Comparison
from harness.studies.findings import Findings
from harness.studies.gate import gate_of
from harness.suites.entry import Entry
from harness.suites.published import published_rows
from harness.suites.scoring import score_files
from harness.suites.submissions import Submission, write_submission
from harness.support.errors import InputError
from harness.support.files import digest


def compare(
    runs: Sequence[StrPath | Run],
    *,
    metric: str = "macro_f1",
    common: bool = False,
    published: bool = False,
    content: bool = True,
    out: StrPath | None = None,
    dataset: Any = None,
    data: Any = None,
    task: str | None = None,
    split: str | None = None,
    prevalence: float | None = None,
    fail_if_worse: bool = False,
    overwrite: bool = False,
) -> Any:
    """Compare runs or prediction files on the same items, and write a report. Runs on several tasks give one table."""
    source, config = Source.of(dataset, data), load_config()
    entrants = sources_of(runs, config)
    mark = digest([sorted(entrants), metric, *[common] * common])[:8]
    if len(fields := fields_of(entrants)) > 1 and not (fail_if_worse or dataset is not None or task):
        results = [Comparison(field, metric, common).result() for field in fields]
        return write_overview(results, report_folder(Path(out or REPORTS / f"compare_{mark}"), overwrite))
    field = gather(entrants, config, Golds(source.dataset, source.data, task, split, source.frame))
    comparison = Comparison(field, metric, common, prevalence)
    theirs = published_rows(field.task, field.dataset, comparison.items) if published else None
    gate = gate_of(comparison) if fail_if_worse else None
    result = comparison.result()
    if theirs:
        result["published"] = theirs
    if gate:
        result["gate"] = gate
    outputs = report_folder(Path(out or REPORTS / f"compare_{Path(field.dataset['name']).stem}_{mark}"), overwrite)
    return {**result, "report": str(write_report(comparison, result, outputs, content))}


def report(
    run: StrPath | Run,
    *,
    out: StrPath | None = None,
    content: bool = True,
    prevalence: float | None = None,
    overwrite: bool = False,
) -> Findings:
    """Write one run's page, which shows where and why it is wrong."""
    opened = load_run(run)
    stated = prevalence or opened.metrics.get("at_prevalence", {}).get("prevalence")
    comparison = Comparison(Field.of_runs([Entrant(opened.name, opened)]), prevalence=stated)
    outputs = report_folder(Path(out or REPORTS / f"report_{opened.name}"), overwrite)
    return {**(result := comparison.result()), "report": str(write_report(comparison, result, outputs, content))}


def annotators(
    dataset: Any = None,
    *,
    data: Any = None,
    task: str | None = None,
    split: str = "all",
    run: StrPath | Run | None = None,
) -> AnnotatorReport:
    """Annotators ranked by agreement with the majority and, given a run, its agreement with each group."""
    if opened := load_run(run) if run else None:
        task, recorded = opened.task.name, opened.manifest["dataset"]
        if dataset is None:
            dataset, data = recorded["name"], recorded["path"] if data is None else data
    if dataset is None:
        raise InputError("Give --dataset, --run or both.")
    return annotator_report(Source.of(dataset, data).load(load_config(), task).for_task(task), split, opened)


def score(gold: StrPath, pred: StrPath, *, intervals: bool = False) -> Mapping[str, Any]:
    """Score a benchmark's submission file. `problems` lists what the official scorer would have passed over."""
    return score_files(Path(gold), Path(pred), RESAMPLES if intervals else 0)


def export(
    runs: Sequence[StrPath | Run],
    team: str,
    *,
    year: int | None = None,
    out: StrPath = "submissions",
    overwrite: bool = False,
) -> Submission:
    """Write a submission folder and its zip."""
    entries = [Entry(run.name, run.task, run.manifest["dataset"], run.records) for run in load_runs(runs)]
    return write_submission(entries, team, Path(out), year, overwrite)
