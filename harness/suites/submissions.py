"""Runs on the unlabelled test set, written as the organisers want them."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from harness.suites.entry import Entry
from harness.suites.exist.submission import exist_files, has_official_ids, year_of
from harness.suites.exist.tasks import FALLBACK_RULE
from harness.suites.mami.submission import MAMI_FALLBACK, mami_answer
from harness.support.errors import InputError, listing
from harness.support.files import write_text
from harness.support.ownership import Outputs


class Fallback(TypedDict):
    rule: str
    n: dict[str, int]


class Submission(TypedDict):
    folder: str
    zip: str
    year: int | None
    files: list[str]
    fallback: Fallback
    complete: bool
    problems: list[str]


def write_submission(runs: Sequence[Entry], team: str, out: Path, year: int | None, overwrite: bool) -> Submission:
    if not re.fullmatch(r"[^\W_](?:[^\W_]|-)*", team):
        raise InputError(
            f"The team name '{team}' may hold only letters, digits and hyphens: the validator splits on '_'."
        )
    benchmarks = {run.task.benchmark for run in runs}
    if benchmarks not in ({"exist"}, {"mami"}):
        raise InputError(f"An export takes EXIST runs or MAMI runs; these are on: {listing(sorted(benchmarks))}.")
    for run in runs:
        dataset = run.dataset
        if dataset["split"] not in ("challenge", *(["test"] if "mami" in benchmarks else [])):
            raise InputError(
                f"Run {run.name} is on the {dataset['split']} split. A submission needs --split challenge."
            )
        if len(run.records) < dataset["split_size"]:
            raise InputError(
                f"Run {run.name} covers {len(run.records)} of {dataset['split_size']} items. Run it without --limit."
            )
    problems = []
    if "mami" in benchmarks:
        folder, files = out / f"mami_{team}", {"answer.txt": mami_answer(runs)}
    else:
        year = year or year_of(runs)
        folder, files = out / f"exist{year}_{team}", exist_files(runs, team, year)
        problems = [f"Run {run.name} does not have the official test ids." for run in runs if not has_official_ids(run)]
    _write(folder, files, overwrite, inside="" if "mami" in benchmarks else f"{folder.name}/")
    return {
        "folder": str(folder),
        "zip": f"{folder}.zip",
        "year": year,
        "files": list(files),
        "fallback": {
            "rule": MAMI_FALLBACK if "mami" in benchmarks else FALLBACK_RULE,
            "n": {run.name: sum(p.status != "ok" for p in run.records) for run in runs},
        },
        "complete": all(p.status != "error" for run in runs for p in run.records),
        "problems": problems,
    }


def _write(folder: Path, files: dict[str, str], overwrite: bool, inside: str) -> None:
    """The zip is what gets sent, so it holds these files and no others."""
    names = {f"{folder.name}/{name}": text for name, text in files.items()}
    packed = folder.with_name(f"{folder.name}.zip")
    outputs = Outputs(
        folder.parent, folder.name, overwrite or _holds(packed, {inside + n: t for n, t in files.items()})
    )
    earlier = [name for name in {*outputs.names, *names} - {packed.name} if (folder.parent / name).is_file()]
    if not overwrite and any((folder.parent / name).read_bytes() != names.get(name, "").encode() for name in earlier):
        raise InputError(f"{folder} holds a different submission. Choose another --out, or add --overwrite.")
    with outputs.replaced() as draft, zipfile.ZipFile(draft / packed.name, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            write_text(draft / folder.name / name, text)
            archive.writestr(inside + name, text)


def _holds(packed: Path, files: dict[str, str]) -> bool:
    if not zipfile.is_zipfile(packed):
        return False
    with zipfile.ZipFile(packed) as archive:
        return set(archive.namelist()) == set(files) and all(archive.read(n) == t.encode() for n, t in files.items())
