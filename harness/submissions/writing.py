"""Runs on the unlabelled test set, written as the organisers want them."""

import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.core import NO, TASK_NAMES, classes_of
from harness.errors import InputError, listing
from harness.files import to_json, write_text
from harness.ownership import Outputs
from harness.runs import Run
from harness.tasks import FALLBACK_RULE, MAMI_TYPES, submitted_label, submitted_probs

YEARS = (2024, 2025, 2026)
_MOST_RUNS = 3
_TEST_IDS = {"tweet": ((500001, 501098), (600001, 600978)), "meme": ((310001, 310540), (410001, 410513))}


def write_submission(runs: Sequence[Run], team: str, out: Path, year: int | None, overwrite: bool) -> dict[str, Any]:
    if not re.fullmatch(r"[^\W_](?:[^\W_]|-)*", team):
        raise InputError(
            f"The team name '{team}' may hold only letters, digits and hyphens: the validator splits on '_'."
        )
    benchmarks = {run.task.benchmark for run in runs}
    if benchmarks not in ({"exist"}, {"mami"}):
        raise InputError(f"An export takes EXIST runs or MAMI runs; these are on: {listing(sorted(benchmarks))}.")
    for run in runs:
        dataset = run.manifest["dataset"]
        if dataset["split"] not in ("challenge", *(["test"] if "mami" in benchmarks else [])):
            raise InputError(
                f"Run {run.name} is on the {dataset['split']} split. A submission needs --split challenge."
            )
        if run.metrics["n"] < dataset["split_size"]:
            raise InputError(
                f"Run {run.name} covers {run.metrics['n']} of {dataset['split_size']} items. Run it without --limit."
            )
    problems = []
    if "mami" in benchmarks:
        folder, files = out / f"mami_{team}", {"answer.txt": _mami_answer(runs)}
    else:
        year = year or _year_of(runs)
        folder, files = out / f"exist{year}_{team}", _exist_files(runs, team, year)
        problems = [
            f"Run {run.name} does not have the official test ids." for run in runs if not _has_official_ids(run)
        ]
    _write(folder, files, overwrite, inside="" if "mami" in benchmarks else f"{folder.name}/")
    return {
        "folder": str(folder),
        "zip": f"{folder}.zip",
        "year": year,
        "files": list(files),
        "fallback": {
            "rule": FALLBACK_RULE,
            "n": {run.name: run.metrics["n"] - run.metrics["counts"]["ok"] for run in runs},
        },
        "complete": all(run.complete for run in runs),
        "problems": problems,
    }


def _year_of(runs: Sequence[Run]) -> int:
    # The 2024 task kept the 2023 name for its tweets test file.
    years = {max(run.manifest["dataset"]["year"] or 2025, 2024) for run in runs}
    if len(years) > 1:
        raise InputError(f"The runs' test files are of the years {listing(sorted(years))}. Choose one with --year.")
    return years.pop()


def _has_official_ids(run: Run) -> bool:
    ranges = _TEST_IDS[run.manifest["dataset"]["subject"]]
    return {record.id for record in run.records} == {str(n) for first, last in ranges for n in range(first, last + 1)}


def _exist_files(runs: Sequence[Run], team: str, year: int) -> dict[str, str]:
    if year not in YEARS:
        raise InputError(f"Submission formats are known for {listing(YEARS)}, not for {year}.")
    files = {}
    numbers: Counter[str] = Counter()
    for run in runs:
        task, memes = run.task, run.manifest["dataset"]["subject"] == "meme"
        if year == 2026 and not memes:
            raise InputError(f"EXIST 2026 has no tweet task, and run {run.name} is on tweets.")
        subtask = TASK_NAMES.index(task.name) + 1
        prefix = f"task{subtask + 3 * memes}" if year == 2024 else f"task{1 + memes}_{subtask}"
        numbers[prefix] += 1
        if numbers[prefix] > _MOST_RUNS:
            raise InputError(
                f"EXIST takes {_MOST_RUNS} runs for each subtask; {run.name} is one too many for {prefix}."
            )
        for kind, value in (("hard", submitted_label), ("soft", submitted_probs)):
            rows = ({"test_case": f"EXIST{min(year, 2025)}", "id": p.id, "value": value(task, p)} for p in run.records)
            files[f"{prefix}_{kind}_{team}_{numbers[prefix]}"] = "[\n" + ",\n".join(map(to_json, rows)) + "\n]\n"
    return files


def _mami_answer(runs: Sequence[Run]) -> str:
    labels = {run.task.name: {p.id: classes_of(submitted_label(run.task, p)) for p in run.records} for run in runs}
    if len(labels) < len(runs) or len({tuple(of_run) for of_run in labels.values()}) > 1:
        raise InputError(
            "MAMI's answer.txt takes one identification run, one categories run, or both on the same memes."
        )
    lines = []
    for name, label in (labels.get("identification") or labels["categories"]).items():
        types = [kind in labels["categories"][name] for kind in MAMI_TYPES] if "categories" in labels else []
        lines.append("\t".join([name, *(str(int(flag)) for flag in (NO not in label, *types))]))
    return "\n".join(lines) + "\n"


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
