"""Whether a new system is worse than the one that it is to replace."""

import numpy as np

from harness.scoring.registry import METRICS
from harness.scoring.significance import LEVEL, holm
from harness.studies.comparison import Comparison, quoted
from harness.studies.findings import Gate, GateTest
from harness.studies.racing import standings
from harness.support.errors import InputError, listing


def gate_of(comparison: Comparison) -> Gate:
    """The paired test, overall and on each slice, corrected for their number."""
    if len(comparison.names) != 2:
        raise InputError("--fail-if-worse takes two systems: the old one, then the new.")
    (old, new), metric = comparison.names, comparison.metric
    if comparison.counts[old]["error"]:
        raise InputError(f"{old} has items in error, which would hide a loss. Finish it first.")
    parts = {"all items": np.arange(len(comparison.items)), **comparison.slices}
    tables = {
        name: standings({n: comparison.sheets[n].take(rows) for n in (old, new)}, metric)
        for name, rows in parts.items()
    }
    tables = {name: table for name, table in tables.items() if all(each.score is not None for each in table.values())}
    corrected = holm([min(each.p_value for each in table.values()) for table in tables.values()])
    tests: list[GateTest] = [
        {
            "part": name,
            "old": table[old].score,
            "new": table[new].score,
            "p_holm": p,
            "worse": p < LEVEL and table[new].merit < table[old].merit,
        }
        for (name, table), p in zip(tables.items(), corrected, strict=True)
    ]
    worse = [f"{test['part']} ({test['new']:.3f} against {test['old']:.3f})" for test in tests if test["worse"]]
    where = f"on {listing(worse)}" if worse else "overall or on any slice"
    finding = "is significantly worse" if worse else "is not significantly worse"
    verdict = f"{quoted(new)} {finding} than {quoted(old)} in {METRICS[metric].title} {where}."
    return {"worse": bool(worse), "verdict": verdict, "tests": tests}
