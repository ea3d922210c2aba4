"""New rows to label: a table, a data frame or a folder of images, of any size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.config.entries import TABLE_SUFFIXES
from harness.core.items import Item
from harness.data.dataset import check_length, image_path
from harness.data.rows import Row, stream_rows
from harness.data.sheets import format_of
from harness.data.table import language_of, of_text_or_images
from harness.support.errors import InputError
from harness.support.files import walk

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif"}
_READ = ("id", "text", "image", "lang", "caption")
_DEEPEST = 32


@dataclass
class Survey:
    """What a first pass over the rows finds."""

    content: str  # the column that every row must have
    rows: int = 0
    kinds: dict[str, set[type]] = field(default_factory=dict)  # of the values, by header
    read: set[str] = field(default_factory=set)
    longest: int = 0


@dataclass(frozen=True)
class NewRows:
    path: Path
    headers: Mapping[str, Sequence[str]]  # what a column may go by
    images: Path | None = None
    allowed_folders: Sequence[str] = ()
    frame: Any = None

    @property
    def _is_folder(self) -> bool:
        return self.frame is None and self.path.is_dir()

    def rows(self, content: str) -> Iterator[Row]:
        if not self._is_folder:
            return stream_rows(
                self.path, {name: self.headers.get(name, [name]) for name in _READ}, [content], self.frame
            )
        files = (
            (folder / name).relative_to(self.path).as_posix()
            for folder, names in walk(self.path, _DEEPEST)
            for name in names
            if Path(name).suffix.lower() in _IMAGE_SUFFIXES
        )
        return (Row(self.path, n, {"id": name, "image": name}, {"image": name}) for n, name in enumerate(files, 1))

    def survey(self) -> Survey:
        """Whatever is wrong with the whole shows here, before anything is spent."""
        if self.frame is None and self.path.is_file() and format_of(self.path) not in TABLE_SUFFIXES:
            raise InputError(f"{self.path} is not a table or a folder. Save it as CSV, xlsx, JSON Lines or Parquet.")

        def having(content: str) -> Survey:
            found = Survey(content)
            for row in self.rows(content):
                found.rows += 1
                found.read.update(row.cells)
                for header, value in (row.given or {}).items():
                    found.kinds.setdefault(header, set()).add(type(value))
                    if isinstance(value, str) and len(value) > found.longest:
                        found.longest = len(value)
            return found

        if not (found := of_text_or_images(having)).rows and self.frame is None:
            raise InputError(f"{self.path} holds no {'images' if self._is_folder else 'rows'}.")
        return found

    def item(self, row: Row, place: int) -> Item:
        """Its split keeps it apart from others of the same id."""
        if row.fault:
            raise row.error(row.fault)
        where, folder = f"{self.path}, row {row.number}", self.path if self._is_folder else self.path.parent
        text, image, caption = row.cells.get("text", ""), row.value("image"), row.value("caption")
        check_length(max(text, caption, key=len), f"{where}: the text")
        return Item(
            row.value("id") or str(place),
            text,
            f"row {place}",
            language_of(row.value("lang")),
            image_path(self.images or folder, image, where) if image else None,
            caption or None,
            image_folders=(str(folder), str(self.images or folder), *self.allowed_folders) if image else (),
        )
