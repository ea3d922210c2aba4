"""Opening and saving trained models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch

from harness.config.models import ModelConfig
from harness.core.tasks import Task
from harness.engines.local.weights import resolve_revision
from harness.engines.session import Session
from harness.support.cache import Cache
from harness.support.destinations import read_manifest
from harness.support.errors import InputError, listing, require
from harness.support.files import digest, replacing, to_json, write_text
from harness.support.ownership import file_hash
from harness.systems.saving import link_or_copy
from harness.systems.trained import authors
from harness.systems.trained.backbones import Backbone, Encoder, Part, Tensors, read_tensors
from harness.systems.trained.classifiers import NeuralScorer, Scorer
from harness.systems.trained.description import Description
from harness.systems.trained.heads import make_head

_HEAD_FILE = "head.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    spec: Description
    backbone: Backbone
    scorer: Scorer | None  # None where nothing was trained
    fingerprint: str


def _content_hash(paths: Sequence[Path], cache: Cache) -> str:
    """By content, so that a copied folder is the same model; remembered by each file's stamp, as hashing is slow."""
    hashes = []
    for path in paths:
        stamp = path.stat()
        key = f"file/{digest([str(path.resolve()), stamp.st_size, stamp.st_mtime_ns, stamp.st_ctime_ns])}"
        if (known := cache.get(key)) is None:
            known = bytes.fromhex(file_hash(path))
            cache.put([(key, known)])
        hashes.append(known.hex())
    return digest(hashes)


def parts_of(backbone: str, cache: Cache, revisions: Sequence[str] = ()) -> tuple[Part, ...]:
    """A backbone is a model's name or folder, or TEXT+VISION for a pair."""
    names = [backbone] if Path(backbone).is_dir() else backbone.split("+")
    if len(names) > 2 or not all(names):
        raise InputError(f"'{backbone}' is not a backbone. Give a model's name or folder, or TEXT+VISION for a pair.")
    pinned = {index: revision for index, revision in enumerate(revisions) if not revision.startswith("local-")}
    return tuple(_part(name, pinned.get(index), cache) for index, name in enumerate(names))


def _part(name: str, revision: str | None, cache: Cache) -> Part:
    if not (folder := Path(name)).is_dir():
        return Part(name, resolve_revision(name, revision))
    weights = ".safetensors" if any(folder.glob("*.safetensors")) else ".bin"
    files = sorted(path for path in folder.iterdir() if path.suffix in (".json", weights, ".txt", ".model"))
    return Part(str(folder.resolve()), f"local-{_content_hash(files, cache)}")


def backbone_of(spec: Description, parts: tuple[Part, ...], entry: ModelConfig) -> Backbone:
    dtype = spec.dtype if entry.dtype == "auto" else entry.dtype
    return Backbone(parts, dtype, spec.text_tokens, bilinear=spec.architecture == "memeweaver")


def open_checkpoint(
    reference: str, backbone: str | None, entry: ModelConfig, session: Session, task: Task
) -> Checkpoint:
    config, cache = session.config, session.cache
    folder = next((path for path in (Path(reference), config.checkpoints / reference) if path.is_dir()), None)
    if folder is None:
        raise InputError(f"There is no checkpoint folder {reference}.")
    if (folder / "manifest.json").exists():
        return _open_ours(folder, backbone, entry, cache, task)
    folder = authors.checkpoint_folder(folder)
    spec, tensors = authors.read_checkpoint(folder)
    weights = folder / authors.WEIGHTS
    fingerprint = _content_hash([weights, folder / "config.json"], cache)
    parts = parts_of(backbone or spec.backbone or entry.model, cache)
    prefixes = ("text_model.", "vision_model.") if spec.projection else ("",)
    if len(parts) != len(prefixes):
        raise InputError(f"{folder} needs --backbone {'TEXT+VISION' if spec.projection else 'with one CLIP model'}.")
    parts = tuple(
        replace(part, weights=weights, prefix=prefix, weights_hash=fingerprint)
        for part, prefix in zip(parts, prefixes, strict=True)
    )
    return Checkpoint(folder, spec, backbone_of(spec, parts, entry), _neural(spec, tensors, weights), fingerprint)


def _open_ours(folder: Path, backbone: str | None, entry: ModelConfig, cache: Cache, task: Task) -> Checkpoint:
    # A manifest that does not say so is as the task with its labels.
    manifest = {"multi_label": task.multi_label} | read_manifest(folder, "checkpoint")
    spec = Description.checked(manifest, folder / "manifest.json")
    if spec.own_encoders:
        homes = [folder / f"encoder-{index}" for index in range(len(spec.revisions))]
        if absent := [home for home in homes if not home.is_dir()]:
            raise InputError(f"The checkpoint lacks {listing(absent)}.")
        parts = tuple(_part(str(home), None, cache) for home in homes)
    else:
        parts = parts_of(backbone or spec.backbone, cache, spec.revisions)
    if tuple(part.revision for part in parts) != spec.revisions:
        names = "+".join(part.name for part in parts)
        raise InputError(f"{folder} was trained on other encoder files than those now in {names}.")
    scorer: Scorer
    if spec.architecture == "xgboost":
        require("train", "xgboost")
        from harness.systems.trained.boosted import FILE, Trees

        scorer, weights = Trees.load(folder, spec), folder / FILE
    else:
        weights = folder / _HEAD_FILE
        scorer = _neural(spec, read_tensors(weights), weights)
    fingerprint = _content_hash([weights, folder / "manifest.json"], cache)
    return Checkpoint(folder, spec, backbone_of(spec, parts, entry), scorer, fingerprint)


def _neural(spec: Description, tensors: Tensors, path: Path) -> NeuralScorer:
    head = make_head(spec).eval()
    try:
        head.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit its configuration: {' '.join(str(error).split()[6:])}") from None
    return NeuralScorer(head, spec)


def keep_copy(checkpoint: Checkpoint, folder: Path) -> None:
    """Its own files alone: an authors' folder also holds optimiser states."""
    names = ("manifest.json", _HEAD_FILE, "trees.ubj", "config.json", authors.WEIGHTS, "encoder-*/*")
    for path in (path for name in names for path in checkpoint.folder.glob(name) if path.is_file()):
        link_or_copy(path, folder / path.relative_to(checkpoint.folder))


def save_encoders(folder: Path, encoder: Encoder, backbone: Backbone, cache: Cache) -> tuple[Part, ...]:
    homes = [folder / f"encoder-{index}" for index in range(len(encoder.models))]
    for model, home in zip(encoder.models, homes, strict=True):
        model.save_pretrained(home)
    backbone.tokenizer.save_pretrained(homes[0])
    if backbone.sees_images:
        backbone.image_processor.save_pretrained(homes[-1])
    return tuple(_part(str(home), None, cache) for home in homes)


def save_head(folder: Path, scorer: Any, spec: Description) -> None:
    """A folder is a checkpoint only once it has a manifest, so that goes last."""
    if isinstance(scorer, NeuralScorer):
        with replacing(folder / _HEAD_FILE) as draft:
            draft.write_bytes(safetensors.torch.save(scorer.head.state_dict()))
    else:
        from harness.systems.trained.boosted import FILE

        with replacing(folder / FILE) as draft:
            scorer.booster.save_model(draft)
    write_text(folder / "manifest.json", to_json(spec.model_dump(), 2))
