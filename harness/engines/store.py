"""What was paid for: replies, and the batches that still owe some."""

import json
from collections.abc import Iterable
from contextlib import closing
from dataclasses import fields
from pathlib import Path

from harness.core.requests import Reply, Request
from harness.support.cache import Cache, KeyValues
from harness.support.files import digest

_PROXY_VERDICT = "HTTP 403"  # format 1 may hold these as refusals, but they never came from a model
_REPLY_FIELDS = [field.name for field in fields(Reply) if field.name != "features"]
_FEATURES = "features/2/"  # raise the number when their layers or pooling change


def request_key(model_key: str, request: Request) -> str:
    if request.blank:
        return _FEATURES + digest([model_key, request.content(), request.blank.parts])
    return digest(
        [model_key, request.content(), request.max_tokens, request.temperature, request.seed, request.choices]
    )


class ReplyStore(KeyValues):
    _LOSS = "; its replies are then asked for again, unless `sqlite3 FILE .recover` saves them"

    def __init__(self, folder: Path, cache: Cache) -> None:
        """Hidden states are large and cost no money, so they go to the cache."""
        super().__init__(folder / "replies.sqlite")
        self._cache = cache

    def reply(self, key: str) -> Reply | None:
        if key.startswith(_FEATURES):
            seconds, _, features = (self._cache.get(key) or b"").partition(b" ")
            return Reply("", "scored", seconds=float(seconds), features=features) if features else None
        try:
            reply = Reply(**json.loads(value)) if (value := self.get(key)) else None
        except (ValueError, TypeError):  # a damaged entry is asked for again
            return None
        return None if reply and reply.finish == "refusal" and reply.text.startswith(_PROXY_VERDICT) else reply

    def keep(self, key: str, reply: Reply) -> None:
        """Errors are never kept, so that running again retries them."""
        if reply.features:
            self._cache.put([(key, b"%f %b" % (reply.seconds, reply.features))])
        elif reply.finish != "error":
            self.put([(key, json.dumps({name: getattr(reply, name) for name in _REPLY_FIELDS}).encode())])


class Submissions(KeyValues):
    """Requests handed to a Batch API whose replies are not yet in the store: the file of each, and its batch."""

    _NAME = "batches.sqlite"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / self._NAME)

    @classmethod
    def waiting(cls, folder: Path) -> set[str]:
        """The keys of all such requests."""
        if not (folder / cls._NAME).exists():
            return set()
        with closing(cls(folder)) as ledger:
            rows = ledger._read("SELECT key FROM entries WHERE key LIKE 'request/%'")
        return {key.removeprefix("request/") for (key,) in rows}

    def add(self, file: str, keys: Iterable[str]) -> None:
        self.put((f"request/{key}", file.encode()) for key in keys)

    def started(self, file: str, batch: str) -> None:
        self.put([(f"file/{file}", batch.encode())])

    def settle(self, key: str) -> None:
        self._write("DELETE FROM entries WHERE key = ?", [(f"request/{key}",)])

    def release(self, file: str) -> None:
        """Its requests will get no reply from it."""
        self._write("DELETE FROM entries WHERE value = ? OR key = ?", [(file.encode(), f"file/{file}")])

    def file_of(self, key: str) -> str | None:
        return (self.get(f"request/{key}") or b"").decode() or None

    def batch_of(self, file: str) -> str | None:
        return (self.get(f"file/{file}") or b"").decode() or None

    def waits_on(self, file: str) -> bool:
        return bool(self._read("SELECT 1 FROM entries WHERE value = ? LIMIT 1", file.encode()))
