"""Items as a trained model reads them: one text, with any caption joined on, and one picture."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.items import Item, Picture
from harness.core.tasks import Task
from harness.engines.session import Session
from harness.support.errors import InputError, listing
from harness.systems.prompted.reading.replies import Reading
from harness.systems.prompted.rewriting import Rewriter, Rewriting

CAPTION_MARK = "[CPT]"
_SYMBOLS = re.compile(r"[^\w\s.,?!¿¡']|[\d_]")


@dataclass(frozen=True, slots=True)
class Meme:
    item: Item
    text: str
    picture: Picture | None


class MemeSource:
    def __init__(
        self, session: Session, plan: Rewriting, task: Task, subject: str, with_images: bool, clean: bool
    ) -> None:
        self._gallery, self._captioned, self._with_images = session.gallery, plan.captioned, with_images
        self._clean = clean
        self.rewriter = Rewriter(session, plan, task, subject)

    def check(self, items: Sequence[Item]) -> None:
        if self._with_images:
            if bare := [item.id for item in items if item.image is None]:
                raise InputError(f"This model needs images, and these items have none: {listing(bare)}.")
            self._gallery.require(items)
        self.rewriter.check(items)

    def record(self, items: Sequence[Item]) -> Mapping[str, object]:
        pictured = items if self._with_images or self.rewriter.needs_images else []
        return {"images_hash": self._gallery.hash_of(pictured), **self.rewriter.record()}

    def read(self, items: Sequence[Item]) -> list[Meme | Reading]:
        """A Reading stands for an item whose caption or translation was refused or failed."""
        self.check(items)
        rewritten = self.rewriter.rewrite(items)
        outcomes = (rewritten[item.key] for item in items)
        return [self._meme(outcome) if isinstance(outcome, Item) else outcome for outcome in outcomes]

    def _meme(self, item: Item) -> Meme:
        text = " ".join(_SYMBOLS.sub(" ", item.text.lower()).split()) if self._clean else item.text
        text = f"{text}{CAPTION_MARK}{item.caption}" if self._captioned else text
        return Meme(item, text, self._gallery.of(item) if self._with_images else None)
