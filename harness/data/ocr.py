"""The words on memes that come without text."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from typing import Any

from harness.core.items import Item, Picture
from harness.data.pictures import Gallery
from harness.support import images
from harness.support.cache import Cache
from harness.support.errors import require
from harness.support.progress import Progress

_LONGEST_RATIO = 16  # the detector enlarges an image by its short side


class WordReader:
    def __init__(self, cache: Cache, gallery: Gallery, advice: str) -> None:
        require("ocr", "rapidocr", "onnxruntime", advice=advice)
        self._cache, self._gallery = cache, gallery
        self._prefix = f"ocr/{metadata.version('rapidocr')}/{images.PIXELS_VERSION}/"

    @cached_property
    def _engine(self) -> Any:
        from rapidocr import RapidOCR

        return RapidOCR(params={"Global.log_level": "critical", "Global.use_cls": False})

    def _words(self, picture: Picture) -> str:
        from PIL import ImageOps

        image = images.pixels(picture)
        if min(image.size) < (side := max(image.size) // _LONGEST_RATIO):
            image = ImageOps.pad(image, (max(image.width, side), max(image.height, side)), color="white")
        found = self._engine(image)
        return _in_reading_order(found.boxes, found.txts) if found.txts else ""

    def filled(self, items: Sequence[Item]) -> list[Item]:
        """Those without text get that of their image, if it can be used."""
        self._gallery.problems(bare := [item for item in items if not item.text.strip()])
        pictures = {picture.digest: picture for item in bare if (picture := self._gallery.of(item))}
        texts = {name: json.loads(stored) for name in pictures if (stored := self._cache.get(self._prefix + name))}
        with Progress("Reading images", len(pictures) - len(texts)) as progress:
            for name in (name for name in pictures if name not in texts):
                texts[name] = self._words(pictures[name])
                self._cache.put([(self._prefix + name, json.dumps(texts[name]).encode())])
                progress.advance()
        return [
            replace(item, text=texts[picture.digest])
            if not item.text.strip() and (picture := self._gallery.of(item))
            else item
            for item in items
        ]


def _in_reading_order(boxes: Any, texts: Sequence[str]) -> str:
    """A box whose middle is above the foot of a line's first box is on that line."""
    lines: list[list[tuple[float, str]]] = []
    foot = -1.0
    for box, text in sorted(zip(boxes, texts, strict=True), key=lambda pair: pair[0][:, 1].mean()):
        if box[:, 1].mean() > foot:
            lines.append([])
            foot = box[:, 1].max()
        lines[-1].append((box[:, 0].min(), text))
    return "\n".join(" ".join(text for _, text in sorted(line)) for line in lines)
