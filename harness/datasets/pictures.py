"""Checking a dataset's image files before anything is spent on them."""

import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from harness import images
from harness.core import Item, Picture
from harness.datasets.base import Dataset
from harness.errors import InputError, first_few
from harness.store import Cache

Pictures = dict[Path, Picture]


def check_pictures(dataset: Dataset, items: Iterable[Item], checked: Cache) -> tuple[Pictures, list[str]]:
    """The usable pictures by path, and a line for each item whose image is unusable."""
    configured = [str(dataset.root), *dataset.config.allowed_folders, dataset.config.images or str(dataset.root)]
    allowed = tuple(os.path.join(Path(f).expanduser().resolve(), "") for f in configured)
    real_folder = cache(os.path.realpath)
    pictures: Pictures = {}
    problems, learnt = [], {}
    for item in items:
        if item.image is None or item.image in pictures:
            continue
        if item.image in dataset.checked:
            pictures[item.image] = dataset.checked[item.image]
            continue
        real = os.path.join(real_folder(os.path.dirname(item.image)), item.image.name)
        if os.path.islink(real):
            real = os.path.realpath(real)
        try:
            if not real.startswith(allowed):
                raise images.UnusableImage("lies outside the dataset's folder (see allowed_folders in harness.toml)")
            data, digest = images.read_bytes(Path(real))
            key = f"image/{images.PIXELS_VERSION}/{digest}"
            facts = checked.get(key)
            if facts is None:
                facts = learnt[key] = json.dumps(images.inspect(data)).encode()
            pictures[item.image] = Picture(Path(real), digest, **json.loads(facts))
        except images.UnusableImage as cause:
            problems.append(f"item {item.id}: {item.image} {cause}")
    checked.put(learnt.items())
    dataset.checked.update(pictures)
    return pictures, problems


def usable_pictures(dataset: Dataset, items: Iterable[Item], checked: Cache) -> Pictures:
    pictures, problems = check_pictures(dataset, items, checked)
    if problems:
        advice = "" if pictures else " To use the text alone, add --inputs text."
        heading = f"{len(problems)} unusable images in '{dataset.name}'.{advice}"
        raise InputError("\n  ".join([heading, *first_few(problems, "`harness check --json`")]))
    return pictures
