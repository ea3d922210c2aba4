"""Items as a trained model reads them: one text, with any caption joined on, and one picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.core import Item, Picture
from harness.datasets.base import Dataset
from harness.datasets.pictures import usable_pictures
from harness.errors import InputError, listing
from harness.files import digest
from harness.methods.rewriting import Rewriter, key_of
from harness.reading.replies import Reading
from harness.runner import Runner
from harness.settings import TextSettings

CAPTION_MARK = "[CPT]"


@dataclass(frozen=True, slots=True)
class Meme:
    item: Item
    text: str
    picture: Picture | None


class MemeSource:
    """Making one checks every image and caption, and spends nothing."""

    def __init__(
        self,
        runner: Runner,
        dataset: Dataset,
        settings: TextSettings,
        items: Sequence[Item],
        with_images: bool,
        captioned: bool,
        caption_kind: str | None = None,
    ) -> None:
        self._captioned, self._with_images = captioned, with_images
        if with_images and (bare := [item.id for item in items if item.image is None]):
            raise InputError(f"This model needs images, and in '{dataset.name}' these have none: {listing(bare)}.")
        self._rewriter = Rewriter(runner, dataset, settings, captioned, caption_kind, None)
        needed = with_images or self._rewriter.needs_images
        self._pictures = usable_pictures(dataset, items, runner.cache) if needed else {}
        self._rewriter.check(items, self._pictures)

    def record(self) -> dict[str, Any]:
        hashes = [picture.digest for picture in self._pictures.values()]
        return {"images_hash": digest(hashes) if hashes else None, **self._rewriter.record()}

    def read(self, items: Sequence[Item]) -> list[Meme | Reading]:
        """A Reading stands for an item whose caption or translation was refused or failed."""
        rewritten = self._rewriter.rewrite(items, self._pictures)
        outcomes = (rewritten[key_of(item)] for item in items)
        return [self._meme(outcome) if isinstance(outcome, Item) else outcome for outcome in outcomes]

    def _meme(self, item: Item) -> Meme:
        text = f"{item.text}{CAPTION_MARK}{item.caption}" if self._captioned else item.text
        return Meme(item, text, self._pictures[item.image] if self._with_images and item.image else None)
