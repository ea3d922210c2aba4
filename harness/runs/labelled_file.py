"""The file that `predict` writes. It is never half a file, and never replaces one of the user's or one with more."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harness.data.writing import writer_of
from harness.runs.labelling import Labeller, kept_apart
from harness.support.cache import Cache
from harness.support.errors import InputError
from harness.support.files import digest
from harness.support.ownership import exactly, file_hash, keep_out_of_git, make_folder
from harness.support.progress import say


class LabelledFile:
    def __init__(self, path: Path, source: Path, identity: str, overwrite: bool, cache: Cache) -> None:
        writer_of(path)
        self._path, self._source, self._cache = path, source, cache
        self._job = digest([identity, str(source.resolve())])
        if path.is_dir() or (path.exists() and source.exists() and path.samefile(source)):
            raise InputError(f"{path} is {'a folder' if path.is_dir() else 'the input'}. Choose another --out.")
        if path.exists() and not overwrite and self._answered_in(path) is None:
            raise InputError(
                f"{path} is not what this run wrote for this input. Choose another --out, or add --overwrite."
            )
        make_folder(path.parent)

    def _key(self, path: Path) -> str:
        return f"labelled/{self._job}/{file_hash(path)}"

    def _answered_in(self, path: Path) -> int | None:
        """If this job wrote it, and it was not edited."""
        return json.loads(stored) if path.is_file() and (stored := self._cache.get(self._key(path))) else None

    def write(self, labelling: Labeller) -> Path:
        path, survey = self._path, labelling.survey
        write, names = writer_of(path, survey.rows, survey.longest), kept_apart(list(survey.kinds), labelling.added)
        kinds = {names[header]: found for header, found in survey.kinds.items()} | labelling.added

        def chunks() -> Iterator[list[list[Any]]]:
            for chunk in labelling.chunks():
                yield [[*map((row.given or {}).get, names), *values] for row, values in chunk]

        draft = path.with_name(f".draft.{path.name}")  # one name, so that a killed job's draft does not stay
        keep_out_of_git(path.parent, [exactly(path.name), exactly(draft.name)])
        try:
            with FileLock(self._cache.path.with_name(f"cache-{digest(str(path.resolve()))[:16]}.lock"), timeout=0):
                try:
                    write(draft, kinds, chunks(), self._source)
                    return self._put_in_place(draft, labelling.counts["ok"], not labelling.counts["error"])
                finally:
                    draft.unlink(missing_ok=True)
        except Timeout:
            raise InputError(f"Another process is writing {path}.") from None

    def _put_in_place(self, draft: Path, answered: int, complete: bool) -> Path:
        path, before = self._path, self._answered_in(self._path)
        if not complete and path.exists() and (before is None or before > answered):
            beside = (path.with_stem(f"{path.stem}-incomplete{number or ''}") for number in range(10**6))
            path = next(each for each in beside if not each.exists() or self._answered_in(each) is not None)
            keep_out_of_git(path.parent, [exactly(path.name)])
            say(f"Some rows are in error, so {self._path} is left as it is.")
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        self._cache.put([(self._key(draft), json.dumps(answered).encode())])
        return draft.replace(path)
