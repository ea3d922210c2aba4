"""Lining up several runs on the same items."""

from collections.abc import Mapping, Sequence

from harness.core import Prediction
from harness.errors import InputError, listing
from harness.runs import Run


def check_same_task(runs: Sequence[Run]) -> None:
    for run in runs[1:]:
        if run.task != runs[0].task:
            first, other = (f"{r.task.name} of {r.manifest['dataset']['name']}" for r in (runs[0], run))
            raise InputError(f"Run {runs[0].name} is on {first}, but {run.name} is on {other}.")


def align(
    named: Mapping[str, Sequence[Prediction]], common: bool = False, advice: str = ""
) -> dict[str, list[Prediction]]:
    """Each run's predictions in id order, so that no result depends on the order of rows or of runs."""
    by_id = {name: {prediction.id: prediction for prediction in predictions} for name, predictions in named.items()}
    first, *others = by_id
    for other in others:
        for a, b in ((first, other), (other, first)):
            if (only := [item for item in by_id[a] if item not in by_id[b]]) and not common:
                raise InputError(f"{len(only)} items of {a} are not in {b}: {listing(only)}. {advice}".strip())
    ids = sorted(set(by_id[first]).intersection(*by_id.values()))
    for other in others:
        if differing := {item for item in ids if by_id[first][item].gold != by_id[other][item].gold}:
            if not common:
                which = listing(sorted(differing))
                raise InputError(f"Runs {first} and {other} have different gold labels for {which}. {advice}".strip())
            ids = [item for item in ids if item not in differing]
    if not ids:
        raise InputError(f"The runs {listing(list(named))} have no item in common.")
    return {name: [predictions[item] for item in ids] for name, predictions in by_id.items()}
