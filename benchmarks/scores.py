"""Scoring submissions and comparing runs."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import HARNESS, PEERS, Rows, Took, busy_neighbour, make_up, measure, median, python_of

_KINDS = [f"{number}_{kind}" for number in (1, 2, 3) for kind in ("hard", "soft")]
_OURS = """
import json, sys, time
from harness import score
started = time.process_time()
scores = score(sys.argv[1], sys.argv[2])
json.dump({"cpu": time.process_time() - started, "scores": scores}, open(sys.argv[3], "w"))
"""


def _six_kinds(*scorer: object) -> tuple[Took, list[dict[str, float]]]:
    """CPU time leaves out the imports and the BLAS threads that spin after them; wall time and memory do not."""
    runs, scores = [], []
    for kind in _KINDS:
        took = measure(*scorer, f"{kind}_gold.json", f"{kind}_run.json", "scores.json", OPENBLAS_NUM_THREADS="1")
        result = json.loads(Path("scores.json").read_text())
        runs.append(replace(took, cpu=result["cpu"]))
        scores.append(result["scores"])
    return Took(sum(r.cpu for r in runs), sum(r.wall for r in runs), max(r.megabytes for r in runs)), scores


def scoring() -> Rows:
    make_up("submissions", 4000)
    ours, our_scores = _six_kinds(sys.executable, "-c", _OURS)
    theirs, their_scores = _six_kinds(python_of("pyevall"), PEERS / "pyevall_score.py")
    if any(abs(a[key] - b[key]) > 1e-9 for a, b in zip(our_scores, their_scores, strict=True) for key in b):
        raise SystemExit("The two scorers disagree.")
    yield "Scoring 4,000 items, six kinds", {"harness": ours, "PyEvALL": theirs}
    make_up("submissions", 40_000)
    yield "Scoring 40,000 items, six kinds", {"harness": _six_kinds(sys.executable, "-c", _OURS)[0]}


def comparing() -> Rows:
    for systems in (20, 100):
        make_up("runs", 4000, systems)
        command = (*HARNESS, "compare", *Path("results").iterdir())
        took = {"harness": median([measure(*command) for _ in range(3 if systems == 20 else 1)])}
        if systems == 20:
            with busy_neighbour():
                took["beside a busy process"] = measure(*command)
        yield f"Comparing {systems} runs of 4,000 items", took
