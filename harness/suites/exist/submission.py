"""The files of an EXIST submission."""

from collections import Counter
from collections.abc import Sequence

from harness.core.predictions import submitted_label, submitted_probs
from harness.suites.entry import Entry
from harness.suites.exist.tasks import SUBTASKS
from harness.support.errors import InputError, listing
from harness.support.files import to_json

YEARS = (2024, 2025, 2026)
_MOST_RUNS = 3
_TEST_IDS = {"tweet": ((500001, 501098), (600001, 600978)), "meme": ((310001, 310540), (410001, 410513))}


def year_of(runs: Sequence[Entry]) -> int:
    # The 2024 task kept the 2023 name for its tweets test file.
    years = {max(run.dataset["year"] or 2025, 2024) for run in runs}
    if len(years) > 1:
        raise InputError(f"The runs' test files are of the years {listing(sorted(years))}. Choose one with --year.")
    return years.pop()


def has_official_ids(run: Entry) -> bool:
    ranges = _TEST_IDS[run.dataset["subject"]]
    return {record.id for record in run.records} == {str(n) for first, last in ranges for n in range(first, last + 1)}


def exist_files(runs: Sequence[Entry], team: str, year: int) -> dict[str, str]:
    if year not in YEARS:
        raise InputError(f"Submission formats are known for {listing(YEARS)}, not for {year}.")
    files = {}
    numbers: Counter[str] = Counter()
    for run in runs:
        task, memes = run.task, run.dataset["subject"] == "meme"
        if year == 2026 and not memes:
            raise InputError(f"EXIST 2026 has no tweet task, and run {run.name} is on tweets.")
        subtask = SUBTASKS.index(task.name) + 1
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
