"""Checking items' image files before anything is spent on them."""

import json
import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from harness.core.items import Item, Picture, content_mark
from harness.support import images
from harness.support.cache import Cache
from harness.support.errors import InputError, first_few
from harness.support.files import digest

Pictures = dict[Path, Picture]


class Gallery:
    """Each file is checked once, whatever the number of runs."""

    def __init__(self, checked: Cache) -> None:
        self._checked = checked
        self.known: Pictures = {}

    def problems(self, items: Iterable[Item]) -> list[str]:
        """A line for each item whose image is unusable. The other images become `known`."""
        real_folder, allowed = cache(os.path.realpath), cache(_real_folders)
        problems, learnt = [], {}
        for item in items:
            if item.image is None or item.image in self.known:
                continue
            real = os.path.join(real_folder(os.path.dirname(item.image)), item.image.name)
            if os.path.islink(real):
                real = os.path.realpath(real)
            try:
                if not real.startswith(allowed(item.image_folders)):
                    raise images.UnusableImage(
                        "lies outside the dataset's folder (see allowed_folders in harness.toml)"
                    )
                data, content = images.read_bytes(Path(real))
                key = f"image/{images.PIXELS_VERSION}/{content}"
                facts = self._checked.get(key)
                if facts is None:
                    facts = learnt[key] = json.dumps(images.inspect(data)).encode()
                self.known[item.image] = Picture(Path(real), content, **json.loads(facts))
            except images.UnusableImage as cause:
                problems.append(f"item {item.id}: {item.image} {cause}")
        if learnt:
            self._checked.put(learnt.items())
        return problems

    def require(self, items: Sequence[Item]) -> None:
        if problems := self.problems(items):
            advice = "" if any(map(self.of, items)) else " To use the text alone, add --inputs text."
            heading = f"{len(problems)} unusable images.{advice}"
            raise InputError("\n  ".join([heading, *first_few(problems, "`harness check --json`")]))

    def of(self, item: Item) -> Picture | None:
        return self.known.get(item.image) if item.image else None

    def hash_of(self, items: Iterable[Item]) -> str | None:
        hashes = {item.image: picture.digest for item in items if (picture := self.of(item))}
        return digest(list(hashes.values())) if hashes else None

    def content_of(self, item: Item) -> str:
        picture = self.of(item)
        return content_mark(item.text, picture.digest if picture else None)


def _real_folders(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(os.path.join(Path(folder).expanduser().resolve(), "") for folder in folders)
