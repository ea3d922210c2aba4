"""A file of captions, which is never replaced by one with less."""

from collections.abc import Sequence
from pathlib import Path

from harness.core.items import Item
from harness.support.cache import Cache
from harness.support.errors import InputError, listing
from harness.support.files import write_text
from harness.support.ownership import exactly, file_hash, keep_out_of_git, make_folder
from harness.support.progress import say
from harness.support.spreadsheets import to_csv
from harness.systems.prompted.reading.replies import Reading
from harness.systems.prompted.rewriting import read_captions

_HEADER = ("id", "caption", "status")


class CaptionFile:
    def __init__(self, path: Path, items: Sequence[Item], overwrite: bool, cache: Cache) -> None:
        """Refuses, before anything is spent, a file that would lose rows."""
        self._path, self._items, self._overwrite, self._cache = path, items, overwrite, cache
        make_folder(path.parent)
        is_ours = path.is_file() and _has_our_header(path)
        if path.is_dir() or (path.exists() and not is_ours and not overwrite):
            raise InputError(f"{path} exists and is not a caption file. Choose another --out, or add --overwrite.")
        self._earlier = {name: text for name, text in read_captions(path).items() if text} if is_ours else {}
        if not overwrite and (others := sorted(self._earlier.keys() - {item.id for item in items})):
            raise InputError(
                f"{path} has captions for other items too: {listing(others)}. Choose another --out, or add --overwrite."
            )

    def save(self, written: Sequence[Reading]) -> Path:
        """Gives the file written, which is one beside it where this one has captions that were not had again."""
        captions = {item.id: w.raw if w.status == "ok" else "" for item, w in zip(self._items, written, strict=True)}
        text = to_csv([_HEADER, *((name, captions[name], w.status) for name, w in zip(captions, written, strict=True))])
        path, earlier = self._path, {name: text for name, text in self._earlier.items() if name in captions}
        if not all(captions[name] for name in earlier):
            names = (f"{self._path.stem}-incomplete{n or ''}{self._path.suffix}" for n in range(10**6))
            path = next(p for name in names if not (p := self._path.with_name(name)).exists() or self._is_unedited(p))
            say(f"{self._path} has captions that were not had this time, so it is left as it is.")
        elif not self._overwrite and any(captions[n] != t for n, t in earlier.items()) and not self._is_unedited(path):
            raise InputError(
                f"{path} has other captions, which may have been edited. Choose another --out, or add --overwrite; "
                "the new ones are stored, and cost nothing more."
            )
        keep_out_of_git(path.parent, [exactly(path.name)])
        write_text(path, text)
        self._cache.put([(f"captions/{file_hash(path)}", b"")])
        return path

    def _is_unedited(self, path: Path) -> bool:
        return path.is_file() and f"captions/{file_hash(path)}" in self._cache


def _has_our_header(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).strip() == ",".join(_HEADER).encode()
