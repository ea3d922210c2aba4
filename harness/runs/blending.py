"""A blend of finished runs, made from their stored predictions."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from harness.engines.costs import Usage, UsageRecord
from harness.runs.alignment import align, check_same_task
from harness.runs.folder import SYSTEM, Run
from harness.runs.records import Sent, read_predictions
from harness.runs.saving import Outcome, save_run
from harness.scoring.calibration import check_fittable
from harness.support.destinations import Destination
from harness.support.errors import InputError
from harness.support.files import digest
from harness.systems.blend import Mixture, member_folder
from harness.systems.saving import link_or_copy, write_system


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
    tested = align({str(run.folder): [p.uncalibrated() for p in run.records] for run in runs})
    held = align({f"{r.folder} (validation)": read_predictions(r.folder / "validation.jsonl") for r in runs})
    check_fittable(task, [prediction.gold for prediction in held[0]], runs[0].folder)
    mixture, validation = Mixture.fit(task, held)
    position = {record.id: index for index, record in enumerate(runs[0].records)}
    first = runs[0].manifest
    manifest: dict[str, object] = {
        "settings": {
            "model": "blend",
            "dataset": first["dataset"]["name"],
            "task": task.name,
            "split": first["dataset"]["split"],
        },
        "model": {"name": "blend", "backend": "blend"},
        "blend": [
            {"run": run.name, "identity": run.manifest["identity"], "weight": weight, "shares": asdict(share_map)}
            for run, weight, share_map in zip(runs, mixture.weights, mixture.maps, strict=True)
        ],
        "calibration": asdict(mixture.calibration),
        **asdict(mixture.calibration.decision),
        "usage": _summed([run.manifest["usage"] for run in runs]),
        "fitting": _summed([usage for run in runs if (usage := run.manifest.get("fitting"))]),
        "spent": asdict(Usage()),
        "cut": {
            split: sorted({mark for run in runs for mark in run.manifest.get("cut", {}).get(split, ())})
            for split in first.get("cut", {})
        },
    }
    identity = digest([run.manifest["identity"] for run in runs])
    default = f"blend_{'+'.join(run.name for run in runs)}"[:120]
    destination = Destination(results, default if name is None else name, name is not None, identity, overwrite)
    predictions = sorted(mixture.apply(tested), key=lambda prediction: position[prediction.id])
    content = (Sent(id=item, text=row["text"], image=row["image"]) for item, row in runs[0].requests().items())

    def save_system(folder: Path) -> None:
        if all((run.folder / SYSTEM).is_dir() for run in runs):
            for index, run in enumerate(runs):
                shutil.copytree(run.folder / SYSTEM, member_folder(folder, index), copy_function=link_or_copy)
            write_system(folder, "blend", mixture)

    outcome = Outcome(task, first["dataset"], first["baseline"], manifest, predictions, validation, content)
    return save_run(destination, outcome, save_system)


def _summed(usages: Sequence[UsageRecord]) -> dict[str, float | None]:
    known = {
        key: [value for usage in usages if isinstance(value := usage.get(key), int | float)] for key in Usage().record()
    }
    return {key: sum(values) if values else None for key, values in known.items()}
