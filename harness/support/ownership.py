"""Writing into folders that may hold users' files. Only what the harness can show that it wrote is ever replaced."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.support.errors import InputError, listing
from harness.support.files import to_json, write_text

IGNORE_NOTE = "# meme-harness: these hold dataset content"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} is not writable.")


def keep_out_of_git(folder: Path, patterns: Iterable[str]) -> bool:
    """Adds what the folder's .gitignore lacks, and says whether there was any."""
    path = folder / ".gitignore"
    lines = path.read_bytes().splitlines() if path.exists() else []
    if missing := [pattern for pattern in patterns if pattern.encode() not in lines and b"*" not in lines]:
        with path.open("a", encoding="utf-8") as file:
            file.write("\n".join([*[""] * bool(lines), IGNORE_NOTE, *missing, ""]))
    return bool(missing)


def exactly(name: str) -> str:
    """A .gitignore pattern for this one file."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Outputs:
    """The files of one kind of output in a folder, listed there with their hashes."""

    def __init__(self, folder: Path, kind: str, overwrite: bool, is_earlier: Callable[[], bool] = bool) -> None:
        """`is_earlier` recognises such an output from a release that kept no list."""
        self.folder, self._overwrite, self._list = folder, overwrite, folder / f".{kind}-files.json"
        self._listed: dict[str, list[str]] = {}
        with suppress(OSError, ValueError, AttributeError):
            listed = json.loads(self._list.read_bytes()).items()
            self._listed = {
                n: hashes for n, hashes in listed if not Path(n).is_absolute() and ".." not in Path(n).parts
            }
        self._unlisted_are_ours = not self._list.exists() and is_earlier()

    @property
    def names(self) -> list[str]:
        return [name for name in self._listed if self._is_ours(name)]

    def _is_ours(self, name: str) -> bool:
        return (self.folder / name).is_file() and file_hash(self.folder / name) in self._listed.get(name, ())

    def check(self, names: Iterable[str], draft: Path | None = None) -> None:
        """Refuses if writing any of these would replace someone else's file, or one that was edited."""
        make_folder(self.folder)

        def blocked(name: str) -> bool:
            if not (path := self.folder / name).is_file():
                return path.exists() or path.parent.is_file()
            same = draft is not None and file_hash(draft / name) == file_hash(path)
            return not (same or self._overwrite or self._unlisted_are_ours or self._is_ours(name))

        if taken := list(filter(blocked, names)):
            raise InputError(
                f"{self.folder} holds files that the harness did not write, or that were edited: {listing(taken)}. "
                "Choose another --out, or add --overwrite."
            )

    @contextmanager
    def replaced(self) -> Iterator[Path]:
        """A folder to write in. If all goes well, its files take the place of the earlier output."""
        make_folder(self.folder)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.folder) as place:
            keep_out_of_git(draft := Path(place), ["*"])
            yield draft
            paths = sorted(path for path in draft.rglob("[!.]*") if path.is_file())
            new = {path.relative_to(draft).as_posix(): [file_hash(path)] for path in paths}
            self.check(new, draft)
            stale = set(self.names) - new.keys()
            # Old and new are both listed while they change places, so that a crash leaves nothing unclaimed.
            both = {name: [*self._listed.get(name, ()), *new.get(name, ())] for name in self._listed | new}
            write_text(self._list, to_json(both))
            for name in stale:
                (self.folder / name).unlink()
            for name in new:
                (self.folder / name).parent.mkdir(exist_ok=True)
                (draft / name).replace(self.folder / name)
            write_text(self._list, to_json(new))
