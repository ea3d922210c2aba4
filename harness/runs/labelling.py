"""Labelling new rows with a saved system, a chunk at a time. A bad row or image stops nothing else."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from harness.config.settings import PredictSettings
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.systems import System
from harness.core.tasks import YES
from harness.data.dataset import DatasetRecord
from harness.data.ocr import WordReader
from harness.data.rows import Row
from harness.data.unlabelled import NewRows
from harness.engines.session import Session
from harness.support.errors import InputError
from harness.support.progress import Progress

_CHUNK, _BATCHED_CHUNK = 10_000, 50_000
Outcome = Prediction | tuple[str, str]  # or a status with its cause


class Labeller:
    """Making one raises for whatever is wrong with the whole input, and spends nothing."""

    def __init__(
        self, session: Session, load: Callable[[Session], System], source: NewRows, ocr: bool | None, reviews: bool
    ) -> None:
        self._session, self._load, self._source, self._reviews = session, load, source, reviews
        self._system, self.survey = load(session), source.survey()
        self._task, needs, read = self._system.task, self._system.needs, self.survey.read
        if self.survey.rows and "image" in needs and "image" not in read:
            raise InputError(
                f"This system looks at images, and {source.path} has no column 'image'. See --image-column."
            )
        self._reader = None
        if "text" in needs and "image" in read and (ocr or (ocr is None and "text" not in read)):
            advice = "It reads the text of memes. If there is a column for that, name it with --text-column."
            self._reader = WordReader(session.cache, session.gallery, advice)
        self.added: dict[str, set[type]] = {"text": {str}} if self._reader and "text" not in read else {}
        self.added |= {"predicted": {tuple if self._task.multi_label else str}, "status": {str}}
        self.added |= {f"p_{name}": {float} for name in self._task.labels}
        if reviews:
            self.added["review"] = {bool}
        self.counts, self.flagged, self.for_review = Counter[str](), 0, 0
        self.first_problems: dict[str, str] = {}

    def chunks(self) -> Iterator[list[tuple[Row, list[Any]]]]:
        """Each row with its values for the columns `added`."""
        session, rows = self._session, enumerate(self._source.rows(self.survey.content), 1)
        size = _BATCHED_CHUNK if session.settings.batch else _CHUNK
        with Progress("Rows", self.survey.rows, transient=True) as progress:
            session.sums_up = self.survey.rows <= size
            while chunk := list(islice(rows, size)):
                items, outcomes = self._label(chunk)
                yield [(row, self._values(row, items.get(place), outcomes[place])) for place, row in chunk]
                progress.advance(len(chunk))
                if chunk[-1][0] < self.survey.rows:  # a system and the gallery remember every item that they saw
                    session.gallery.known.clear()
                    self._system = self._load(session)

    def _label(self, chunk: Sequence[tuple[int, Row]]) -> tuple[dict[int, Item], dict[int, Outcome]]:
        items, outcomes, gallery = dict[int, Item](), dict[int, Outcome](), self._session.gallery
        for place, row in chunk:
            try:
                items[place] = self._source.item(row, place)
            except InputError as error:
                outcomes[place] = "bad_row", str(error)
        sees = "image" in self._system.needs
        looked_at = {
            p: item for p, item in items.items() if item.image and (sees or (self._reader and not item.text.strip()))
        }
        gallery.problems(looked_at.values())
        outcomes |= {
            p: ("bad_image", "".join(gallery.problems([item]))) for p, item in looked_at.items() if not gallery.of(item)
        }
        if "text" not in self._system.needs:
            outcomes |= {place: ("bad_row", "it has no image.") for place, item in items.items() if not item.image}
        blank = (place for place, item in items.items() if not (item.text.strip() or item.image or item.caption))
        outcomes = dict.fromkeys(blank, ("bad_row", "it has no text or image.")) | outcomes
        items = {place: item for place, item in items.items() if place not in outcomes}
        if self._reader:
            items = dict(zip(items, self._reader.filled(list(items.values())), strict=True))
        refused = dict(self._refused(list(items), items))
        if len(refused) == len(items) > 0 and not self.counts["ok"]:  # then the fault is not the rows'
            raise InputError(next(iter(refused.values())))
        outcomes |= {place: ("bad_row", cause) for place, cause in refused.items()}
        if good := {place: item for place, item in items.items() if place not in refused}:
            outcomes |= zip(good, self._predictions(list(good.values())), strict=True)
        return items, outcomes

    def _predictions(self, items: Sequence[Item]) -> list[Prediction]:
        if not self._session.settings.dry_run:
            return self._system.predict(items)
        self._system.rehearse(items)
        return [Prediction(item.id, "ok") for item in items]

    def _refused(self, places: Sequence[int], items: dict[int, Item]) -> Iterator[tuple[int, str]]:
        """Those that the system cannot take, found by halving."""
        try:
            self._system.check([items[place] for place in places])
        except InputError as error:
            if len(places) <= 1:
                yield from ((place, str(error)) for place in places)
            else:
                yield from self._refused(places[: len(places) // 2], items)
                yield from self._refused(places[len(places) // 2 :], items)

    def _values(self, row: Row, item: Item | None, outcome: Outcome) -> list[Any]:
        status: str
        if isinstance(outcome, Prediction):
            status, said = outcome.status, outcome
        else:
            status, said = outcome[0], Prediction("", "error", details={"error": outcome[1]})
        review = bool(said.details.get("review"))
        self.counts[status] += 1
        self.flagged, self.for_review = self.flagged + (self._task.found(said.label) == YES), self.for_review + review
        if status != "ok" and status not in self.first_problems:
            cause = str(said.details.get("error") or (said.raw or "")[:200])
            self.first_problems[status] = f"Row {row.number}: {cause.split(f', row {row.number}: ', 1)[-1]}"
        chances = [said.probs[name] if said.probs else None for name in self._task.labels]
        text = [item.text if item else None] * ("text" in self.added)
        return [*text, said.label, status, *chances, *[review] * self._reviews]


def new_rows(base: NewRows, settings: PredictSettings, dataset: DatasetRecord) -> NewRows:
    """Columns go by the names given, else by those of the run's dataset or the usual ones."""
    headers = {name: [header, name] for name, header in dataset.get("columns", {}).items()}
    named = {"text": settings.text_column, "image": settings.image_column}
    return replace(
        base,
        headers=headers | {name: [header] for name, header in named.items() if header},
        images=settings.images,
        allowed_folders=settings.allowed_folders,
    )


def kept_apart(headers: Sequence[str], added: Container[str]) -> dict[str, str]:
    """New names for the input's columns that have the name of an added one."""
    names = {}
    for header in headers:
        name = header
        while name in added or (name != header and name in headers):
            name = f"input_{name}"
        names[header] = name
    return names
