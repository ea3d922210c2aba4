"""The one file of a MAMI submission."""

from collections.abc import Sequence

from harness.core.predictions import submitted_label
from harness.core.tasks import NO, classes_of
from harness.suites.entry import Entry
from harness.suites.mami.dataset import MAMI_TYPES
from harness.support.errors import InputError

MAMI_FALLBACK = "NO; or, where a cascade had already answered YES, misogynous and of no type"


def mami_answer(runs: Sequence[Entry]) -> str:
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
