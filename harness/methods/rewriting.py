"""Captions and translations: text that a model writes about an item before the item is classified."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.core import Item, Reply, Request
from harness.datasets.base import Dataset, check_length
from harness.datasets.pictures import Pictures
from harness.datasets.rows import read_rows
from harness.errors import InputError, listing
from harness.files import digest
from harness.methods.concept import dataset_context
from harness.prompting import ItemView, Prompt
from harness.reading.reasoning import final_part
from harness.reading.refusals import declines_to_write, is_refusal
from harness.reading.replies import Reading, failure
from harness.runner import Model, Runner
from harness.settings import TextSettings
from harness.spreadsheets import from_cell

_MAX_TOKENS, _MORE_TOKENS = 512, 2048
_CAPTION_COLUMNS = {"id": ["id", "meme_id", "id_EXIST", "file_name"], "caption": ["caption"]}

Key = tuple[str, str]


def key_of(item: Item) -> Key:
    """An id is unique only within its split."""
    return item.split, item.id


def caption_prompt(name: str) -> Prompt:
    return Prompt(f"caption-{name}" if name in ("a", "b", "social") else name)


class Writer:
    """One model and one template that give each item a text."""

    def __init__(self, runner: Runner, model: Model, prompt: Prompt, dataset: Dataset) -> None:
        self._runner, self.model, self.prompt = runner, model, prompt
        self._context = {"dataset": dataset_context(dataset), "first_turn": True}
        self.needs_images = "image" in prompt.declared.inputs
        if self.needs_images and not model.config.vision:
            raise InputError(f"Model '{model.name}' cannot see images. Name one that can with --caption-model.")
        if self.needs_images and not dataset.has_images:
            raise InputError(f"Dataset '{dataset.name}' has no images to caption.")

    def record(self) -> dict[str, Any]:
        return {"model": self.model.name, "fingerprint": self.model.fingerprint, "templates": self.prompt.sources}

    def request(self, item: Item, pictures: Pictures) -> Request:
        if self.needs_images and item.image is None:
            raise InputError(f"Item {item.id} has no image to caption.")
        view = ItemView(item.text if "text" in self.prompt.declared.inputs else None, None, item.lang, ())
        picture = pictures[item.image] if self.needs_images and item.image else None
        turn = self.prompt.turn(view, picture, self._context, item.id)
        return Request((*self.prompt.opening(self._context), turn), self.prompt.declared.max_tokens or _MAX_TOKENS)

    def write(self, items: Sequence[Item], pictures: Pictures) -> list[Reading]:
        requests = [self.request(item, pictures) for item in items]
        replies = dict(self._runner.ask(self.model, requests, self.prompt.name))
        if self.needs_images:  # the start of a description is still one
            return [_as_text(replies[index]) for index in range(len(items))]
        cut_off = [index for index, reply in replies.items() if reply.finish == "length"]
        roomier = [replace(requests[i], max_tokens=max(_MORE_TOKENS, len(items[i].text))) for i in cut_off]
        for place, reply in (
            self._runner.ask(self.model, roomier, f"{self.prompt.name}, with more room") if cut_off else ()
        ):
            whole = reply.finish != "length"
            replies[cut_off[place]] = reply if whole else Reply("its translation never came to an end", "error")
        return [_as_text(replies[index], item.text) for index, item in enumerate(items)]


def _as_text(reply: Reply, original: str = "") -> Reading:
    if failed := failure(reply):
        return failed
    text = final_part(reply.text)[0].strip()
    refused = declines_to_write(text) and not is_refusal(original)
    return Reading("refused" if refused else "ok" if text else "unparsed", raw=text)


def read_captions(path: Path) -> dict[str, str]:
    captions: dict[str, str] = {}
    for row in read_rows(path, _CAPTION_COLUMNS, ["id", "caption"]):
        name, caption = from_cell(row.value("id")), from_cell(row.value("caption"))
        check_length(caption, f"{path}, row {row.number}: the caption")
        if captions.setdefault(name, caption) != caption:
            raise row.error(f"item {name} already has another caption.")
    return captions


class Rewriter:
    """Gives items the captions and translations that a run's settings ask for."""

    def __init__(
        self,
        runner: Runner,
        dataset: Dataset,
        settings: TextSettings,
        captioned: bool,
        default_kind: str | None,
        model: Model | None,
    ) -> None:
        """The caption comes from --captions, else --caption, else the dataset's own column, else `default_kind`."""
        self._captioned, self._file = captioned, settings.captions
        self._imported = read_captions(Path(self._file)) if self._file and captioned else None
        self._captioner = self._translator = None
        own = any(item.caption for item in dataset.items)
        if captioned and self._imported is None and (settings.caption or not own):
            kind = settings.caption or default_kind
            writer = runner.model(settings.caption_model) if settings.caption_model else model
            if kind is None or writer is None:
                raise InputError(
                    "This run needs captions. Give --captions FILE, a 'caption' column in the table, "
                    f"or --caption {kind or 'a|b|social'}{'' if writer else ' --caption-model MODEL'}."
                )
            self._captioner = Writer(runner, writer, caption_prompt(kind), dataset)
        elif settings.caption_model:
            raise InputError("--caption-model needs --caption a, b or social, and no --captions file.")
        if settings.translate_model:
            self._translator = Writer(runner, runner.model(settings.translate_model), Prompt("translate"), dataset)

    @property
    def needs_images(self) -> bool:
        return bool(self._captioner and self._captioner.needs_images)

    @property
    def models(self) -> list[Model]:
        return [writer.model for writer in (self._captioner, self._translator) if writer]

    def record(self) -> dict[str, Any]:
        writers = {"captions": self._captioner, "translation": self._translator}
        imported = {"captions": {"file_hash": digest(self._imported)}} if self._imported is not None else {}
        return imported | {name: writer.record() for name, writer in writers.items() if writer}

    def _given_caption(self, item: Item) -> str | None:
        if self._imported is None:
            return item.caption
        return self._imported.get(f"{item.split}/{item.id}", self._imported.get(item.id))

    def check(self, items: Sequence[Item], pictures: Pictures) -> None:
        if self._captioner:
            for item in items:
                self._captioner.request(item, pictures)
        elif self._captioned and (absent := [item.id for item in items if self._given_caption(item) is None]):
            raise InputError(
                f"{self._file or 'The dataset'} has no caption for {len(absent)} items: {listing(absent)}."
            )

    def rewrite(self, items: Sequence[Item], pictures: Pictures) -> dict[Key, Item | Reading]:
        """Each item rewritten, or the failure that keeps it from being classified."""
        done: dict[Key, Item | Reading] = {key_of(item): item for item in items}

        def apply(field: str, step: str, chosen: Sequence[Item], readings: Sequence[Reading]) -> None:
            for item, reading in zip(chosen, readings, strict=True):
                current = done[key_of(item)]
                if reading.status != "ok":
                    done[key_of(item)] = replace(reading, details={**reading.details, "failed_step": step})
                elif isinstance(current, Item):
                    done[key_of(item)] = replace(current, **{field: reading.raw})  # type: ignore[arg-type]

        if self._captioner:
            apply("caption", "caption", items, self._captioner.write(items, pictures))
        elif self._captioned:
            apply("caption", "caption", items, [_as_text(Reply(self._given_caption(item) or "")) for item in items])
        if self._translator:
            foreign = [item for item in items if item.lang and item.lang[:2] != "en" and item.text.strip()]
            apply("text", "translation", foreign, self._translator.write(foreign, pictures))
        return done
