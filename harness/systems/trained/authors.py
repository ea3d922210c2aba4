"""Checkpoints as the MemeWeaver authors' code saves them."""

from pathlib import Path
from typing import Any

from harness.core.tasks import NO, YES
from harness.support.errors import InputError, listing
from harness.support.files import read_json
from harness.systems.trained.backbones import Tensors, read_tensors
from harness.systems.trained.description import Description

WEIGHTS = "model.safetensors"
_HEAD = ("classifier.", "rs_gcn_layers.", "modality_fuser.", "text_proj.", "vision_proj.")
_SWITCHES = ("num_text_gcn_layers", "num_image_gcn_layers", "apply_ffw", "soft_labels", "multi_label")
_CAPTIONS = {"caption_promptA": "a", "caption_promptB": "b"}


def checkpoint_folder(folder: Path) -> Path:
    """The folder itself or, in a run folder, the checkpoint that was best on validation."""
    steps = [path for path in sorted(folder.glob("checkpoint-*"), key=lambda p: (len(p.name), p)) if path.is_dir()]
    if steps and not (folder / WEIGHTS).exists():
        best = _trainer_state(folder, steps[-1]).get("best_model_checkpoint") or ""
        chosen = [step for step in steps if len(steps) == 1 or step.name == Path(best).name]
        if not chosen:
            raise InputError(f"{folder} does not say which is best of {listing([s.name for s in steps])}. Name one.")
        folder = chosen[0]
    if not (folder / WEIGHTS).is_file():
        pickled = " Only safetensors are loaded, as a .bin file can run code." if any(folder.glob("*.bin")) else ""
        raise InputError(f"{folder} is not a checkpoint: it has neither manifest.json nor {WEIGHTS}.{pickled}")
    return folder


def _trainer_state(*folders: Path) -> dict[str, Any]:
    paths = (folder / "trainer_state.json" for folder in folders)
    return next((read_json(path) for path in paths if path.is_file()), {})


def read_checkpoint(folder: Path) -> tuple[Description, Tensors]:
    """The description, with `backbone` set only for a pair of models, and the head's tensors in our class order."""
    path = folder / "config.json"
    config = read_json(path)
    if not isinstance(config, dict) or "num_gcn_layers" not in config:
        raise InputError(f"{path} is not a MemeWeaver configuration: it has no num_gcn_layers.")
    unsupported = [name for name in _SWITCHES if config.get(name)]
    unsupported += ["custom_gcn"] if config["num_gcn_layers"] and config.get("custom_gcn") != "learn" else []
    if unsupported:
        raise InputError(f"{path}: not supported: {listing([f'{key} = {config.get(key)}' for key in unsupported])}.")
    pair = [config.get(f"{part}_model_name_or_path") for part in ("text", "vision")]
    tensors = read_tensors(folder / WEIGHTS, _HEAD)
    width = config.get("projection_dim", 512)
    widths = {
        name: tensors[key].shape[1] if key in tensors else width
        for name, key in (("text", "text_proj.weight"), ("image", "vision_proj.weight"))
    }
    log = _trainer_state(folder).get("log_history", [])
    values = {
        "architecture": "memeweaver",
        "labels": (YES, NO),
        "multi_label": False,
        "backbone": "+".join(map(str, pair)) if all(pair) else "",
        "own_encoders": True,
        "text_tokens": 77,
        "widths": widths,
        "projection": width if all(pair) else None,
        "fusion": config.get("modality_fuser"),
        "graph_layers": config["num_gcn_layers"],
        "captioned": bool(config.get("image_caption")),
        "caption": _CAPTIONS.get(config.get("image_caption") or ""),
        "batch_size": config.get("batch_size") or 32,
        "training": {"losses": [[entry["epoch"], entry["loss"]] for entry in log if "loss" in entry]},
    }
    # Their first class is NO.
    ours = {name: tensor.flip(0) if name.startswith("classifier.") else tensor for name, tensor in tensors.items()}
    return Description.checked(values, path), ours
