"""What is kept between runs: replies, which were paid for, and a cache of things that can be computed again."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import fields
from pathlib import Path

from filelock import FileLock

from harness.core import Reply, Request
from harness.errors import InputError
from harness.files import digest

FORMAT = 1
CACHE_LIMIT_BYTES = 4 << 30
_SIZE_PRAGMAS = ("page_count", "freelist_count", "page_size")
_REPLY_FIELDS = [field.name for field in fields(Reply)]


def request_key(model_key: str, request: Request) -> str:
    return digest(
        [model_key, request.content(), request.max_tokens, request.temperature, request.seed, request.choices]
    )


class KeyValues:
    """One SQLite table that several processes can share. Every write is committed before it returns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not path.parent.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                (path.parent / ".gitignore").write_text("*\n")
            # Switching to WAL does not wait for other writers, so two new processes take turns.
            with FileLock(path.with_suffix(".lock")):
                self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
                version = self._db.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT:
                    raise InputError(f"{path} has format {version}, newer than this release's {FORMAT}. Upgrade.")
                self._db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
                if version == 0:
                    self._db.executescript(
                        "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL);"
                        f"PRAGMA user_version={FORMAT}"
                    )
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"{path} cannot be opened: {error}. If it is damaged, move it away.") from None

    def get(self, key: str) -> bytes | None:
        row = self._db.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def __contains__(self, key: str) -> bool:
        return self._db.execute("SELECT 1 FROM entries WHERE key = ?", (key,)).fetchone() is not None

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)

    def close(self) -> None:
        self._db.close()


class ReplyStore(KeyValues):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "replies.sqlite")

    def reply(self, key: str) -> Reply | None:
        value = self.get(key)
        return Reply(**json.loads(value)) if value else None

    def keep(self, key: str, reply: Reply) -> None:
        """Errors are never kept, so that running again retries them."""
        if reply.finish != "error":
            self.put([(key, json.dumps({name: getattr(reply, name) for name in _REPLY_FIELDS}).encode())])


class Submissions(KeyValues):
    """Requests handed to a Batch API whose replies are not yet in the store: the file of each, and its batch."""

    _NAME = "batches.sqlite"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / self._NAME)

    @classmethod
    def any_open(cls, folder: Path) -> bool:
        if not (folder / cls._NAME).exists():
            return False
        with closing(cls(folder)) as ledger:
            return bool(ledger._db.execute("SELECT 1 FROM entries WHERE key LIKE 'request/%'").fetchone())

    def add(self, file: str, keys: Iterable[str]) -> None:
        self.put((f"request/{key}", file.encode()) for key in keys)

    def started(self, file: str, batch: str) -> None:
        self.put([(f"file/{file}", batch.encode())])

    def settle(self, key: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM entries WHERE key = ?", (f"request/{key}",))

    def file_of(self, key: str) -> str | None:
        return (self.get(f"request/{key}") or b"").decode() or None

    def batch_of(self, file: str) -> str | None:
        return (self.get(f"file/{file}") or b"").decode() or None

    def waits_on(self, file: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM entries WHERE value = ?", (file.encode(),)).fetchone())


class Cache(KeyValues):
    """Image checks, vision features and embeddings. Safe to delete; it empties itself when it passes its limit."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "cache.sqlite")

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        pages, free, size = (self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in _SIZE_PRAGMAS)
        if (pages - free) * size > CACHE_LIMIT_BYTES:
            self._db.execute("DELETE FROM entries")
        super().put(entries)
