"""Captions and translations: text that a model writes about an item before the item is classified."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.config.models import CHAT_BACKENDS, BackendName
from harness.config.settings import JobSettings
from harness.config.strict import Strict
from harness.core.items import Item, Key
from harness.core.requests import Reply, Request
from harness.core.tasks import Task
from harness.data.dataset import Dataset, check_length
from harness.data.rows import read_rows
from harness.engines.reasoning import final_part
from harness.engines.refusals import declines_to_write, is_refusal
from harness.engines.session import Model, Session
from harness.suites.catalogue import ID_COLUMNS
from harness.support.errors import InputError, listing
from harness.support.files import digest
from harness.support.spreadsheets import from_cell
from harness.systems.prompted.concept import dataset_context
from harness.systems.prompted.reading.replies import Reading, failure
from harness.systems.prompted.templates import ItemView, Prompt

_MAX_TOKENS, _MORE_TOKENS = 512, 2048
_CAPTION_COLUMNS = {"id": ["id", "meme_id", *ID_COLUMNS, "file_name"], "caption": ["caption"]}


class Writing(Strict):
    model: str
    backend: BackendName | None = None
    templates: dict[str, str]


class Rewriting(Strict):
    """What is written about an item before it is classified. A caption that no model writes comes with the item."""

    captioned: bool = False
    file: str | None = None
    captions: Writing | None = None
    translation: Writing | None = None


def caption_prompt(name: str) -> Prompt:
    return Prompt(f"caption-{name}" if name in ("a", "b", "social") else name)


def plan_rewriting(
    settings: JobSettings,
    dataset: Dataset,
    captioned: bool,
    default_kind: str | None,
    can_write: bool = False,
) -> Rewriting:
    """The caption comes from --captions, else --caption, else the dataset's own column, else `default_kind`."""
    captions = translation = None
    if captioned and not settings.captions and (settings.caption or not any(item.caption for item in dataset.items)):
        kind, writer = settings.caption or default_kind, settings.caption_model or (can_write and settings.model)
        if kind is None or not writer:
            raise InputError(
                "This run needs captions. Give --captions FILE, a 'caption' column in the table, "
                f"or --caption {kind or 'a|b|social'}{'' if writer else ' --caption-model MODEL'}."
            )
        own_backend = None if settings.caption_model else settings.backend
        captions = Writing(model=writer, backend=own_backend, templates=caption_prompt(kind).sources)
    elif settings.caption_model:
        raise InputError("--caption-model needs --caption a, b or social, and no --captions file.")
    if settings.translate_model:
        translation = Writing(model=settings.translate_model, templates=Prompt("translate").sources)
    file = settings.captions if captioned else None
    return Rewriting(captioned=captioned, file=file, captions=captions, translation=translation)


class Writer:
    """One model and one template that give each item a text."""

    def __init__(self, session: Session, writing: Writing, task: Task, subject: str) -> None:
        self._session, self.prompt = session, Prompt.of(writing.templates)
        self.model = session.model(writing.model, writing.backend)
        if self.model.config.backend not in CHAT_BACKENDS:
            raise InputError(f"'{writing.model}' is a classifier, and writes no text.")
        self._context = {"dataset": dataset_context(task, subject), "first_turn": True}
        self.needs_images = "image" in self.prompt.declared.inputs
        if self.needs_images and not self.model.config.vision:
            raise InputError(f"Model '{self.model.name}' cannot see images. Name one that can with --caption-model.")

    def record(self) -> Mapping[str, object]:
        return {"model": self.model.name, "fingerprint": self.model.fingerprint, "templates": self.prompt.sources}

    def check(self, items: Sequence[Item]) -> None:
        if self.needs_images:
            self._session.gallery.require(items)
        for item in items:
            self._request(item)

    def _request(self, item: Item) -> Request:
        if self.needs_images and item.image is None:
            raise InputError(f"Item {item.id} has no image to caption.")
        view = ItemView(item.text if "text" in self.prompt.declared.inputs else None, None, item.lang, ())
        picture = self._session.gallery.of(item) if self.needs_images else None
        turn = self.prompt.turn(view, picture, self._context, item.id)
        return Request((*self.prompt.opening(self._context), turn), self.prompt.declared.max_tokens or _MAX_TOKENS)

    def write(self, items: Sequence[Item]) -> list[Reading]:
        if self.needs_images:
            self._session.gallery.require(items)
        requests = list(map(self._request, items))
        replies = dict(self._session.ask(self.model, requests, self.prompt.name))
        if self.needs_images:  # the start of a description is still one
            return [_as_text(replies[index]) for index in range(len(items))]
        cut_off = [index for index, reply in replies.items() if reply.finish == "length"]
        roomier = [replace(requests[i], max_tokens=max(_MORE_TOKENS, len(items[i].text))) for i in cut_off]
        for place, reply in (
            self._session.ask(self.model, roomier, f"{self.prompt.name}, with more room") if cut_off else ()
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
    """Gives items their captions and translations."""

    def __init__(self, session: Session, plan: Rewriting, task: Task, subject: str) -> None:
        self._plan, self._imported = plan, read_captions(Path(plan.file)) if plan.file else None
        self._captioner, self._translator = (
            Writer(session, writing, task, subject) if writing else None
            for writing in (plan.captions, plan.translation)
        )

    @property
    def needs_images(self) -> bool:
        return bool(self._captioner and self._captioner.needs_images)

    @property
    def models(self) -> list[Model]:
        return [writer.model for writer in (self._captioner, self._translator) if writer]

    @property
    def saved(self) -> Rewriting:
        """A file of captions is about the old items alone."""
        return self._plan.model_copy(update={"file": None})

    def record(self) -> Mapping[str, object]:
        writers = {"captions": self._captioner, "translation": self._translator}
        imported = {"captions": {"file_hash": digest(self._imported)}} if self._imported is not None else {}
        return {**imported, **{name: writer.record() for name, writer in writers.items() if writer}}

    def given_caption(self, item: Item) -> str | None:
        if self._imported is None:
            return item.caption
        return self._imported.get(f"{item.split}/{item.id}", self._imported.get(item.id))

    def check(self, items: Sequence[Item]) -> None:
        if self._captioner:
            self._captioner.check(items)
        elif self._plan.captioned and (absent := [item.id for item in items if self.given_caption(item) is None]):
            raise InputError(
                f"{self._plan.file or 'The dataset'} has no caption for {len(absent)} items: {listing(absent)}."
            )

    def rewrite(self, items: Sequence[Item]) -> dict[Key, Item | Reading]:
        """Each item rewritten, or the failure that keeps it from being classified."""
        done: dict[Key, Item | Reading] = {item.key: item for item in items}

        def apply(field: str, step: str, chosen: Sequence[Item], readings: Sequence[Reading]) -> None:
            for item, reading in zip(chosen, readings, strict=True):
                current = done[item.key]
                if reading.status != "ok":
                    done[item.key] = replace(reading, details={**reading.details, "failed_step": step})
                elif isinstance(current, Item):
                    done[item.key] = replace(current, **{field: reading.raw})  # type: ignore[arg-type]

        if self._captioner:
            apply("caption", "caption", items, self._captioner.write(items))
        elif self._plan.captioned:
            apply("caption", "caption", items, [_as_text(Reply(self.given_caption(item) or "")) for item in items])
        if self._translator:
            foreign = [item for item in items if item.lang and item.lang[:2] != "en" and item.text.strip()]
            apply("text", "translation", foreign, self._translator.write(foreign))
        return done
