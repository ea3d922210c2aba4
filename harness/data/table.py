"""The user's own table: one file, a file per split, or a data frame."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from harness.config.datasets import DatasetConfig
from harness.config.entries import Config
from harness.config.tasks import EVERY_TASK
from harness.core.items import Item
from harness.data.columns import Column, Labelling, one_value
from harness.data.dataset import Dataset, image_path
from harness.data.matching import better_fit, columns_of
from harness.data.pictures import Gallery
from harness.data.rows import MissingColumn, Row, folded, read_rows
from harness.support.cache import Cache
from harness.support.errors import InputError, listing, nearest

Read = TypeVar("Read")
MAX_SLICES = 200
_NAMES = ("id", "text", "image", "split", "lang", "caption")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    "challenge": "challenge",
}
_LANGUAGES = {"english": "en", "spanish": "es", "español": "es"}


@dataclass(frozen=True)
class _File:
    path: Path
    split: str | None
    rows: list[Row]

    def has(self, column: str) -> bool:
        return any(column in row.cells for row in self.rows)


def load_table(name: str, entry: DatasetConfig, config: Config, task: str | None = None, frame: Any = None) -> Dataset:
    """A table whose entry has no `tasks` holds the one asked for, or else the one that its labels fit."""
    columns, notes = columns_of(entry, config, task), list[str]()
    files = [_read(path, split, entry, columns, frame) for split, path in _paths(entry, frame)]
    if not entry.tasks and task in (None, config.table_task, EVERY_TASK):
        rows = [row for file in files for row in file.rows if folded(row.value("split")) != "challenge"]
        if fitting := better_fit(name, entry, config, columns[0], rows):
            dataset = load_table(name, entry, config, fitting, frame)
            return replace(dataset, notes=(*dataset.notes, f"The table's labels are the classes of task '{fitting}'."))
    folders = entry.image_folders(*{file.path.parent for file in files})
    items = [item for file in files for item in _items(file, entry, columns, folders)]
    notes += [
        f"{file.path} has no '{columns[0].headers[columns[0].key][-1]}' column, so its rows are the unlabelled split "
        "'challenge'."
        for file in files
        if file.rows and not any(file.has(column.key) for column in columns)
    ]
    if entry.ocr or (entry.ocr is None and any(file.rows and not file.has("text") for file in files)):
        items = _with_words(items, config)
        notes.append("Memes without text got theirs from their images, by OCR.")
    _check_slices(items, entry)
    subject = entry.subject or ("meme" if any(item.image for item in items) else "post")
    unsplit = not any(file.split or file.has("split") for file in files) and any(item.golds for item in items)
    tasks = [column.task for column in columns]
    return Dataset(name, entry, subject, tasks, items, tuple(notes), splits="none" if unsplit else "given")


def _with_words(items: list[Item], config: Config) -> list[Item]:
    from harness.data.ocr import WordReader

    with closing(Cache(config.store)) as cache:
        advice = "It reads the text of memes. If the table has a column for that, name it with columns.text."
        return WordReader(cache, Gallery(cache), advice).filled(items)


def _paths(entry: DatasetConfig, frame: Any) -> Iterator[tuple[str | None, Path]]:
    if frame is not None or not entry.files:
        yield None, entry.location
        return
    for split, name in entry.files.items():
        if folded(split) not in _SPLITS:
            raise InputError(f"harness.toml: files names the split '{split}'. {nearest(split, _SPLITS)}")
        yield _SPLITS[folded(split)], entry.location / Path(name).expanduser()


def _read(path: Path, split: str | None, entry: DatasetConfig, columns: Sequence[Column], frame: Any) -> _File:
    mapped: dict[str, str] = {name: header for name, header in entry.columns.items() if name != "label"}
    if split:
        mapped.pop("split", None)
    mapped |= {f"slice {header}": header for header in entry.slices} | ({"group": entry.group} if entry.group else {})
    headers: dict[str, Sequence[str]] = {name: [mapped.get(name, name)] for name in (*_NAMES, *mapped)}
    labels = {key: names for column in columns for key, names in column.headers.items()}

    def read(*required: str) -> list[Row]:
        def having(content: str) -> list[Row]:
            wanted = list(dict.fromkeys([content, *mapped, *required]))
            return read_rows(path, headers | labels, wanted, entry.encoding, entry.sheet, frame=frame)

        return of_text_or_images(having)

    file = _File(path, split, read())
    absent = [key for key in labels if not file.has(key)]
    promised = entry.tasks or "label" in entry.columns or split in ("train", "validation")
    if absent and promised and not (len(absent) == len(labels) and split in ("test", "challenge")):
        read(*absent)  # for its message
    return file


def _items(file: _File, entry: DatasetConfig, columns: Sequence[Column], folders: tuple[str, ...]) -> Iterator[Item]:
    labelled, has_ids, has_splits = any(file.has(c.key) for c in columns), file.has("id"), file.has("split")
    images = Path(entry.images).expanduser() if entry.images else file.path.parent
    voted = any(column.given.votes for column in columns)
    by_item: dict[tuple[str, str, int], list[Row]] = defaultdict(list)
    for number, row in enumerate(file.rows, 1):
        if not (name := row.value("id") if has_ids else str(number)):
            raise row.error("the id is empty.")
        split = "challenge" if not labelled else file.split or (_split(row) if has_splits else "test")
        by_item[split, name, 0 if voted else number].append(row)
    row_per_vote = len(by_item) < len(file.rows)
    if (
        voted
        and not has_ids
        and len({(row.value("text"), row.value("image")) for row in file.rows}) <= len(file.rows) / 2
    ):
        raise InputError(f"{file.path} seems to have a row per vote, but no id. Name that column with columns.id.")
    with_column = {column.task.name for column in columns}
    in_order = sorted(columns, key=lambda column: column.task.parent is not None)
    parented = [bool(column.task.parent) and column.task.root.name in with_column for column in in_order]
    for (split, name, _), rows in by_item.items():
        labelling = Labelling()
        for column, has_parent in zip(in_order, parented, strict=True) if split != "challenge" else ():
            labelling.read(column, name, rows, has_parent, row_per_vote)
        lang, image = one_value(rows, "lang", name), one_value(rows, "image", name)
        text = one_value(rows, "text", name) if len(rows) > 1 else rows[0].cells.get("text", "")
        yield Item(
            id=name,
            text=text,
            split=split,
            lang=language_of(lang),
            image=image_path(images, image, f"{file.path}, row {rows[0].number}") if image else None,
            caption=one_value(rows, "caption", name) or None,
            annotators=labelling.annotators if voted else (),
            votes=labelling.votes if voted else {},
            golds=labelling.golds,
            slices={header: value for header in entry.slices if (value := one_value(rows, f"slice {header}", name))}
            or None,
            group=one_value(rows, "group", name) or None if entry.group else None,
            image_folders=folders,
        )


def language_of(cell: str) -> str | None:
    return _LANGUAGES.get(cell.lower(), cell.lower()) or None


def of_text_or_images(read: Callable[[str], Read]) -> Read:
    """A table needs one of those columns. If it has neither, the error names the first."""
    try:
        return read("text")
    except MissingColumn as error:
        with suppress(MissingColumn):
            return read("image")
        raise error from None


def _split(row: Row) -> str:
    value = folded(row.value("split"))
    if value not in _SPLITS:
        raise row.error(f"the split '{row.value('split')}' is not one of {listing(list(_SPLITS), 10)}.")
    return _SPLITS[value]


def _check_slices(items: Sequence[Item], entry: DatasetConfig) -> None:
    for header in entry.slices:
        if len(values := {(item.slices or {}).get(header) for item in items} - {None}) > MAX_SLICES:
            raise InputError(
                f"{entry.where}: the slice '{header}' has {len(values):,} values; the limit is {MAX_SLICES}."
            )
        if any(item.lang == header for item in items):
            raise InputError(
                f"{entry.where}: the slice '{header}' has the name of a language in it. Rename the column."
            )
