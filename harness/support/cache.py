"""SQLite tables of keys and values, and the cache of things that can be computed again."""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.support.errors import InputError, Stopped
from harness.support.ownership import keep_out_of_git

FORMAT = 1
CACHE_LIMIT_BYTES = 4 << 30
_SIZE_PRAGMAS = ("page_count", "freelist_count", "page_size")


class KeyValues:
    """One SQLite table that several processes can share. Every write is committed before it returns."""

    _LOSS = ""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not path.exists():
                own_folder = not path.parent.exists()
                path.parent.mkdir(parents=True, exist_ok=True)
                keep_out_of_git(path.parent, ["*"] if own_folder else [f"/{path.stem}*.lock", f"/{path.name}*"])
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
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Exception:
        if isinstance(error, OSError | sqlite3.OperationalError):
            return Stopped(f"{self.path} cannot be used: {error}.")
        return InputError(f"{self.path} is damaged ({error}). Move it away, and a new one is started{self._LOSS}.")

    def _read(self, query: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def _write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            with self._db:
                self._db.executemany(statement, rows)
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def get(self, key: str) -> bytes | None:
        rows = self._read("SELECT value FROM entries WHERE key = ?", key)
        return rows[0][0] if rows else None

    def __contains__(self, key: str) -> bool:
        return bool(self._read("SELECT 1 FROM entries WHERE key = ?", key))

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        self._write("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)

    def close(self) -> None:
        self._db.close()


class Cache(KeyValues):
    """Image checks, vision features and embeddings. Safe to delete; it empties itself when it passes its limit."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "cache.sqlite")

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        pages, free, size = (self._read(f"PRAGMA {name}")[0][0] for name in _SIZE_PRAGMAS)
        if (pages - free) * size > CACHE_LIMIT_BYTES:
            self._write("DELETE FROM entries", [()])
        super().put(entries)
