"""OpenAI's Batch API. What was submitted is written down first, so that no request is ever submitted twice."""

import contextlib
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeVar

import openai
import tenacity
from filelock import FileLock

from harness import images
from harness.backends.openai_chat import OpenAIBackend, retry_policy
from harness.backends.openai_wire import Transient, read_completion, request_body
from harness.config import ModelConfig
from harness.core import Reply, Request
from harness.errors import InputError, Stopped
from harness.files import digest
from harness.progress import say
from harness.store import Submissions, request_key

MOST_REQUESTS = 50_000
MOST_BYTES = 200_000_000
_ENDED = ("completed", "failed", "expired", "cancelled")
_LONGEST_POLL_SECONDS = 60
T = TypeVar("T")


class BatchBackend(OpenAIBackend):
    def __init__(self, name: str, model: ModelConfig, store: Path, submits: bool) -> None:
        """Unless it `submits`, it collects what is waiting in a batch and sends the rest in the usual way."""
        super().__init__(name, model)
        self._store, self._submits = store, submits

    def answer(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        model_key = digest(self.fingerprint())
        wanted = {request_key(model_key, request): request for request in requests}
        with contextlib.closing(Submissions(self._store)) as ledger, openai.OpenAI(**self.client_options()) as client:
            job = _Job(self, client, ledger)
            with FileLock(self._store / "submitting.lock"):
                fresh = {key: request for key, request in wanted.items() if ledger.file_of(key) is None}
                if self._submits:
                    yield from job.upload(fresh)
                files = {file for key in wanted if (file := ledger.file_of(key))}
                batches = {job.batch_of(file): file for file in sorted(files)}
            yield from job.collect(batches, wanted)
        if fresh and not self._submits:
            yield from super().answer(fresh.values())


class _Job:
    def __init__(self, backend: BatchBackend, client: Any, ledger: Submissions) -> None:
        self._backend, self._model, self._client, self._ledger = backend, backend.model, client, ledger

    def _call(self, call: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return call()
            except openai.APIStatusError as error:
                reply = self._backend.failure(error.status_code, error.response.text, error.response.headers)
                raise Stopped(f"The Batch API refused a call ({reply.text}).") from None
            except openai.APIConnectionError as error:
                raise Transient(f"connection failed: {type(error).__name__}") from None

        try:
            return tenacity.Retrying(**retry_policy(self._model))(attempt)
        except Transient as error:
            raise Stopped(f"{self._backend.base_url} is not answering ({error}). Submitted batches go on.") from None

    def upload(self, requests: Mapping[str, Request]) -> Iterator[tuple[Request, Reply]]:
        """Gives the requests that cannot be sent."""
        keys: list[str] = []
        with tempfile.TemporaryFile() as file:
            for key, request in requests.items():
                try:
                    body, _ = request_body(self._model, request)
                except images.UnusableImage as error:
                    yield request, Reply(str(error), "error")
                    continue
                entry = {"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": body}
                if len(line := json.dumps(entry).encode() + b"\n") > MOST_BYTES:
                    yield request, Reply("the request is larger than a batch file may be", "error")
                    continue
                if len(keys) == MOST_REQUESTS or file.tell() + len(line) > MOST_BYTES:
                    self._send_file(file, keys)
                file.write(line)
                keys.append(key)
            if keys:
                self._send_file(file, keys)

    def _send_file(self, file: IO[bytes], keys: list[str]) -> None:
        def send() -> Any:
            file.seek(0)
            return self._client.files.create(file=("requests.jsonl", file), purpose="batch")

        self._ledger.add(self._call(send).id, keys)
        keys.clear()
        file.seek(0)
        file.truncate()

    def batch_of(self, file: str) -> str:
        def find_or_create() -> str:
            # An earlier attempt may have made the batch without hearing back.
            known = (batch for batch in self._client.batches.list(limit=100) if batch.input_file_id == file)
            options = {"endpoint": "/v1/chat/completions", "completion_window": "24h"}
            return str((next(known, None) or self._client.batches.create(input_file_id=file, **options)).id)

        if (batch := self._ledger.batch_of(file)) is None:
            self._ledger.started(file, batch := self._call(find_or_create))
        return batch

    def collect(self, batches: dict[str, str], wanted: Mapping[str, Request]) -> Iterator[tuple[Request, Reply]]:
        if batches:
            say(f"Waiting for {len(batches)} batches. You can stop this and run the same command later.")
        pause = 0.25
        while batches:
            for name, file in list(batches.items()):
                batch = self._call(lambda name=name: self._client.batches.retrieve(name))  # type: ignore[misc]
                if batch.status in _ENDED:
                    del batches[name]
                    yield from self._results(batch, file, wanted)
            time.sleep(pause if batches else 0)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)

    def _results(self, batch: Any, file: str, wanted: Mapping[str, Request]) -> Iterator[tuple[Request, Reply]]:
        replies = {}
        for name in filter(None, (batch.error_file_id, batch.output_file_id)):
            for line in self._backend.without_key(self._call(lambda n=name: self._download(n))).split("\n"):  # type: ignore[misc]
                try:
                    entry = json.loads(line or "{}")
                except ValueError:
                    raise Stopped(f"The results of batch {batch.id} did not arrive whole.") from None
                if (key := entry.get("custom_id")) in wanted:
                    replies[key] = self._reply(entry, wanted[key])
        causes = "".join(f": {error.message}" for error in ((batch.errors and batch.errors.data) or [])[:1])
        for key in [key for key in wanted if self._ledger.file_of(key) == file]:
            yield wanted[key], replies.get(key) or Reply(f"batch {batch.id} {batch.status} unanswered{causes}", "error")
            self._ledger.settle(key)  # only now has the caller stored the reply
        if not self._ledger.waits_on(file):
            with contextlib.suppress(openai.OpenAIError):
                self._client.files.delete(file)  # it holds the dataset's content

    def _download(self, name: str) -> str:
        try:
            return str(self._client.files.content(name).text)
        except openai.NotFoundError:  # results are kept for a limited time
            return ""

    def _reply(self, entry: Mapping[str, Any], request: Request) -> Reply:
        response = entry.get("response")
        try:
            if not response:
                return Reply(str((entry.get("error") or {}).get("message")), "error")
            if response.get("status_code") != 200:
                return self._backend.failure(response.get("status_code") or 500, json.dumps(response.get("body")), {})
            reply = read_completion(self._model, request, response.get("body"))
        except (Transient, InputError, Stopped) as error:
            return Reply(str(error), "error")
        prices = self._model.prices
        return replace(reply, cost=reply.cost * prices.batch_share) if prices and reply.cost else reply
