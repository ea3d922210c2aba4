"""A saved system's folder. It may come from anyone, so it can choose no key, address or code to run."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from harness.config.entries import Config
from harness.config.models import ModelConfig
from harness.config.strict import Strict
from harness.core.items import Item, Picture
from harness.data.pictures import Gallery
from harness.engines.session import Model, Session
from harness.support.errors import InputError, listing
from harness.support.files import json_lines, read_json, read_text, to_json, write_lines, write_text

SYSTEM_FILE = "system.json"
_EXAMPLES, _IMAGES = "examples.jsonl", "images"
_PINNED = {"backend", "revision", "dtype", "vision", "max_tokens", "min_label_mass", "max_pixels", "image_detail"}
Saved = TypeVar("Saved", bound=Strict)


def write_system(folder: Path, kind: str, system: Strict, models: Sequence[Model] = ()) -> None:
    def pinned(model: Model) -> object:
        resolved = {key: model.fingerprint[key] for key in ("revision", "dtype") if model.is_local}
        return model.config.model_dump(exclude_defaults=True) | resolved

    entries = {model.name: pinned(model) for model in reversed(models)}
    write_text(folder / SYSTEM_FILE, to_json({"kind": kind, "models": entries, "system": system.model_dump()}, 2))


class _Envelope(Strict):
    kind: str
    models: dict[str, ModelConfig]
    system: dict[str, object]


def _envelope(folder: Path) -> _Envelope:
    return _Envelope.checked(read_json(folder / SYSTEM_FILE), folder / SYSTEM_FILE)


def read_system(folder: Path, layout: type[Saved]) -> Saved:
    return layout.checked(_envelope(folder).system, folder / SYSTEM_FILE)


def adopt_models(session: Session, folder: Path) -> str:
    """Makes the session use the models as the system had them, and gives the system's kind."""
    envelope, config = _envelope(folder), session.config
    entries = {name: _entry(config, name, saved, folder) for name, saved in envelope.models.items()}
    session.config = config.model_copy(update={"models": config.models | entries})
    return envelope.kind


def _entry(config: Config, name: str, saved: ModelConfig, folder: Path) -> ModelConfig:
    own = config.models.get(name)
    if own and own.model == saved.model and own.on_a_server == saved.on_a_server:
        return own.model_copy(update=saved.model_dump(include=_PINNED))
    if saved.on_a_server:
        harmless = (
            urlsplit(saved.base_url or "").hostname in ("127.0.0.1", "localhost", "::1") and not saved.api_key_env
        )
    else:
        harmless = not (saved.trust_remote_code or saved.engine or "trust_remote_code" in repr(saved.processor))
    if not harmless:
        raise InputError(
            f'This system needs an entry [models."{name}"] for {saved.model} in harness.toml. The one that it ran with '
            f"is in {folder / SYSTEM_FILE}; check its address, key and code before you copy it."
        )
    return saved


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Images and weights take no more room where the disk can give one file two names."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)


def write_examples(folder: Path, items: Sequence[Item], gallery: Gallery, with_images: bool) -> None:
    """An image is named by its content, which shows duplicates also where the file is not kept."""
    pictures = {picture.digest: picture for item in items if (picture := gallery.of(item))}
    for name, picture in pictures.items() if with_images else ():
        link_or_copy(picture.path, folder / _IMAGES / name)
    names = (Path(picture.digest) if (picture := gallery.of(item)) else None for item in items)
    rows = (asdict(replace(item, image=name, image_folders=())) for item, name in zip(items, names, strict=True))
    write_lines(folder / _EXAMPLES, map(to_json, rows))


def read_examples(folder: Path, gallery: Gallery, with_images: bool) -> list[Item]:
    path, images = folder / _EXAMPLES, folder.resolve() / _IMAGES
    try:
        items = TypeAdapter(list[Item]).validate_python(
            [row for _, row in json_lines(read_text(path).split("\n"), path)]
        )
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}.") from None
    allowed = (str(folder),)
    items = [replace(item, image=item.image and images / item.image.name, image_folders=allowed) for item in items]
    if not with_images:
        gallery.known |= {item.image: Picture(item.image, item.image.name, 0, 0, None) for item in items if item.image}
        return items
    gallery.require(items)
    if changed := [item.id for item in items if item.image and gallery.known[item.image].digest != item.image.name]:
        raise InputError(f"{images}: the images of these examples have changed since the run: {listing(changed)}.")
    return items
