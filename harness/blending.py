"""A weighted mean of several runs, with the weights fitted on validation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from harness.alignment import align, check_same_task
from harness.calibration import Calibration, ShareMap, check_fittable, validation_targets
from harness.core import Prediction, Task
from harness.costs import Usage
from harness.destinations import Destination
from harness.errors import InputError
from harness.files import digest
from harness.metrics.sheet import Array
from harness.metrics.summary import uncalibrated
from harness.runs import Run, read_predictions, save_run
from harness.tasks import decide


def blend_runs(runs: Sequence[Run], results: Path, name: str | None, overwrite: bool) -> Run:
    if len({run.folder for run in runs}) < max(2, len(runs)):
        raise InputError("A blend takes two or more different runs.")
    check_same_task(runs)
    for run in runs:
        if not run.complete:
            raise InputError(f"Run {run.name} has items in error. Finish it first.")
        if not (run.folder / "validation.jsonl").exists():
            raise InputError(
                f"Run {run.name} has no validation predictions to fit weights on. Run it again with --calibrate "
                "(its stored replies are reused) and blend that run."
            )
    task = runs[0].task
    tested = align({str(run.folder): [uncalibrated(p) for p in run.records] for run in runs})
    held = align({f"{r.folder} (validation)": read_predictions(r.folder / "validation.jsonl") for r in runs})
    check_fittable([prediction.gold for prediction in held[0]], runs[0].folder)
    # Each run is first put on the scale of vote shares, or the most overconfident would rule the mean.
    maps = [ShareMap.fit(task, predictions, for_icm=False) for predictions in held]
    held_shares, shares = (
        np.stack([m.apply(task, p) for m, p in zip(maps, part, strict=True)]) for part in (held, tested)
    )
    weights = _fit_weights(task, held, held_shares)
    validation, mixed = _mix(task, held, held_shares, weights), _mix(task, tested, shares, weights)
    calibration = Calibration.fit(task, validation)
    position = {record.id: index for index, record in enumerate(runs[0].records)}
    first = runs[0].manifest
    manifest = {
        "settings": {
            "model": "blend",
            "dataset": first["dataset"]["name"],
            "task": task.name,
            "split": first["dataset"]["split"],
        },
        "dataset": first["dataset"],
        "model": {"name": "blend", "backend": "blend"},
        "blend": [
            {"run": run.name, "identity": run.manifest["identity"], "weight": weight, "shares": asdict(share_map)}
            for run, weight, share_map in zip(runs, weights.tolist(), maps, strict=True)
        ],
        "baseline": first["baseline"],
        "calibration": asdict(calibration),
        **asdict(calibration.decision),
        "usage": _summed([run.manifest["usage"] for run in runs]),
        "fitting": _summed([run.manifest["fitting"] for run in runs if run.manifest.get("fitting")]),
        "spent": asdict(Usage()),
    }
    identity = digest([run.manifest["identity"] for run in runs])
    default = f"blend_{'+'.join(run.name for run in runs)}"[:120]
    destination = Destination(results, default if name is None else name, name is not None, identity, overwrite)
    predictions = calibration.apply(task, sorted(mixed, key=lambda prediction: position[prediction.id]))
    content = ({"id": item, "text": row["text"], "image": row["image"]} for item, row in runs[0].requests().items())
    return save_run(destination, task, manifest, predictions, validation, content)


def _summed(usages: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    known = {key: [usage[key] for usage in usages if usage.get(key) is not None] for key in asdict(Usage())}
    return {key: sum(filter(None, values)) if values else None for key, values in known.items()}


def _answered(runs: Sequence[Sequence[Prediction]]) -> Array:
    return np.array([[prediction.status == "ok" for prediction in predictions] for predictions in runs])


def _mean(shares: Array, weights: Array, answered: Array) -> Array:
    """Over the runs that answered each item."""
    active = (weights[:, None] + 1e-9) * answered
    return (shares * active[..., None]).sum(0) / np.maximum(active.sum(0), 1e-300)[:, None]


def _fit_weights(task: Task, held: Sequence[Sequence[Prediction]], shares: Array) -> Array:
    answered, targets = _answered(held), validation_targets(task, held[0])
    rows = answered.any(0) & np.array([bool(p.gold.soft) or p.gold.label is not None for p in held[0]])
    fit = minimize(
        lambda weights: ((_mean(shares, weights, answered) - targets)[rows] ** 2).sum(),
        np.full(len(held), 1 / len(held)),
        bounds=[(0, 1)] * len(held),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    return fit.x / fit.x.sum()


def _mix(task: Task, runs: Sequence[Sequence[Prediction]], shares: Array, weights: Array) -> list[Prediction]:
    answered = _answered(runs)
    mixed = []
    for first, row, count in zip(runs[0], _mean(shares, weights, answered).tolist(), answered.sum(0), strict=True):
        probs = dict(zip(task.labels, row, strict=True))
        blended = replace(first, status="ok", label=decide(task, probs), probs=probs, raw=None, details={})
        mixed.append(blended if count else first)
    return mixed
