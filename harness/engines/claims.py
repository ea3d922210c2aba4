"""Which process is asking for which reply, so that two never pay for the same one."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from harness.support.cache import KeyValues


class Claims(KeyValues):
    """A claim lasts while its owner holds its lock file, so a killed process leaves none."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "claims.sqlite")
        self._owner = uuid.uuid4().hex
        self._alive = self._lock_of(self._owner)
        self._alive.acquire()

    def _lock_of(self, owner: str) -> FileLock:
        return FileLock(self.path.with_name(f"claims-{owner}.lock"), timeout=0)

    def take(self, keys: Sequence[str]) -> list[str]:
        """Those that no living process holds."""
        query = f"SELECT key, value FROM entries WHERE key IN ({', '.join('?' * len(keys))})"
        while True:
            self._write("INSERT OR IGNORE INTO entries VALUES (?, ?)", [(key, self._owner) for key in keys])
            owners = dict(self._read(query, *keys))
            if not [owner for owner in set(owners.values()) - {self._owner} if self._cleared(owner)]:
                return [key for key in keys if owners.get(key) == self._owner]

    def _cleared(self, owner: str) -> bool:
        try:
            with self._lock_of(owner):
                self.release(owner)
        except Timeout:
            return False
        self._remove_lock(owner)
        return True

    def _remove_lock(self, owner: str) -> None:
        with suppress(OSError):
            Path(self._lock_of(owner).lock_file).unlink()

    def release(self, owner: str | None = None) -> None:
        self._write("DELETE FROM entries WHERE value = ?", [(owner or self._owner,)])

    def close(self) -> None:
        with suppress(Exception):  # on a full disk they lapse with the lock
            self.release()
        self._alive.release()
        self._remove_lock(self._owner)
        super().close()
