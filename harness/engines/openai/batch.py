"""OpenAI's Batch API. What was submitted is written down first, so that no request is ever submitted twice."""

import contextlib
import json
import re
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any, TypeVar

import openai
import pydantic_core
import tenacity
from filelock import FileLock

from harness.core.requests import Reply, Request
from harness.engines.openai.chat import OpenAIBackend
from harness.engines.openai.dialect import Dialect
from harness.engines.openai.failures import Rejected, Transient
from harness.engines.openai.server import Server
from harness.engines.openai.wire import reply_limit, request_body
from harness.engines.store import Submissions, request_key
from harness.support import images
from harness.support.errors import InputError, Stopped
from harness.support.files import digest
from harness.support.progress import say

MOST_REQUESTS = 50_000
MOST_BYTES = 200_000_000
_TRIAL_SIZE, _WORTH_A_TRIAL = 16, 100  # a first batch shows what an unknown server accepts, before a large one
_QUEUE_SHARE = 0.8  # of the account's limit, as the tokens are estimated
_MOST_RESENDINGS = 6
_ENDED = ("completed", "failed", "expired", "cancelled")
_LONGEST_POLL_SECONDS = 60
_QUEUE_FULL = re.compile(r"token_limit_exceeded|enqueued token limit", re.IGNORECASE)
T = TypeVar("T")
Answers = Iterator[tuple[Request, Reply]]


class BatchBackend(OpenAIBackend):
    def __init__(self, server: Server, submits: bool) -> None:
        """Unless it `submits`, it collects what is waiting in a batch and sends the rest in the usual way."""
        super().__init__(server)
        self._submits = submits

    def estimate(self, request: Request) -> float | None:
        limit = reply_limit(self.server.model, self.server.dialect, request)
        return self.server.tariff.estimate(request, limit, self._submits)

    def answer(self, requests: Iterable[Request]) -> Answers:
        server, model_key = self.server, digest(self.fingerprint())
        wanted = {request_key(model_key, request): request for request in requests}
        with (
            contextlib.closing(Submissions(server.store)) as ledger,
            openai.OpenAI(**server.client_options()) as client,
        ):
            job = _Job(server, client, ledger, wanted)
            yield from job.collect()
            while self._submits and job.unsent:
                yield from job.submit_wave()
                yield from job.collect()
        if job.unsent:
            yield from super().answer(wanted[key] for key in job.unsent)


class _Gone(Exception):
    """The server does not know this file or batch."""


class _Refused(Stopped):
    """The server would not do it, so nothing was started."""


class _Job:
    def __init__(self, server: Server, client: Any, ledger: Submissions, wanted: Mapping[str, Request]) -> None:
        self._server, self._model, self._client, self._ledger = server, server.model, client, ledger
        self._wanted, self._dialect = wanted, server.dialect
        self._sent_in = server.dialect  # the dialect of the wave that is out
        self._ours: set[str] = set()  # submitted by this command, and so paid from its budget
        self._resendings = 0
        self.unsent = deque(key for key in wanted if ledger.file_of(key) is None)

    def _call(self, call: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return call()
            except openai.NotFoundError:
                raise _Gone from None
            except openai.APIStatusError as error:
                told = self._server.without_key(error.response.text[:500])
                if not _QUEUE_FULL.search(told):
                    with contextlib.suppress(Rejected):
                        self._server.failure(error.status_code, error.response.text, error.response.headers)
                raise _Refused(f"The Batch API refused a call (HTTP {error.status_code}: {told}).") from None
            except openai.APIConnectionError as error:
                raise Transient(f"connection failed: {type(error).__name__}") from None

        try:
            return tenacity.Retrying(**self._server.retry_policy())(attempt)
        except Transient as error:
            raise Stopped(f"{self._server.address} is not answering ({error}). Submitted batches go on.") from None

    def _tokens(self, key: str) -> float:
        request = self._wanted[key]
        return self._server.tariff.likely_tokens(request) + reply_limit(self._model, self._dialect, request)

    def _next_wave(self) -> list[str]:
        """As many as the budget and the account's queue take."""
        proven = self._server.remembered == self._dialect
        most = len(self.unsent) if proven or len(self.unsent) <= _WORTH_A_TRIAL else _TRIAL_SIZE
        queue = self._model.batch_queue_tokens or self._dialect.batch_tokens
        wave: list[str] = []
        room = _QUEUE_SHARE * (queue or float("inf"))
        while self.unsent and len(wave) < most:
            room -= self._tokens(self.unsent[0])
            if (wave and room < 0) or not self._server.reserve(self._wanted[self.unsent[0]], self._dialect, True):
                break
            wave.append(self.unsent.popleft())
        if not wave:
            raise self._server.budget.exhausted()
        return wave

    def submit_wave(self) -> Answers:
        """Gives the requests that cannot be sent."""
        if self._server.budget.halt:
            raise self._server.budget.halt
        keys: list[str] = []
        wave, self._sent_in = self._next_wave(), self._dialect
        self._ours.update(wave)
        with FileLock(self._server.store / "submitting.lock"), tempfile.TemporaryFile() as file:
            for key in wave:
                try:
                    body, _ = request_body(self._model, self._dialect, self._wanted[key])
                    line = pydantic_core.to_json(
                        {"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": body}
                    )
                    if len(line) >= MOST_BYTES:
                        raise images.UnusableImage("the request is larger than a batch file may be")
                except images.UnusableImage as error:
                    self._server.budget.settle(self._wanted[key], None)
                    yield self._wanted[key], Reply(str(error), "error")
                    continue
                if len(keys) == MOST_REQUESTS or file.tell() + len(line) >= MOST_BYTES:
                    self._send_file(file, keys)
                file.write(line + b"\n")
                keys.append(key)
            if keys:
                self._send_file(file, keys)

    def _send_file(self, file: IO[bytes], keys: list[str]) -> None:
        def send() -> Any:
            file.seek(0)
            return self._client.files.create(file=("requests.jsonl", file), purpose="batch")

        try:
            self._ledger.add(self._call(send).id, keys)
        except _Gone:
            raise InputError(f"{self._server.address} has no Batch API. Leave out --batch.") from None
        keys.clear()
        file.seek(0)
        file.truncate()

    def _batch_of(self, file: str) -> str:
        def find_or_create() -> str:
            # An earlier attempt may have made the batch without hearing back.
            known = (batch for batch in self._client.batches.list(limit=100) if batch.input_file_id == file)
            options = {"endpoint": "/v1/chat/completions", "completion_window": "24h"}
            return str((next(known, None) or self._client.batches.create(input_file_id=file, **options)).id)

        with FileLock(self._server.store / "submitting.lock"):
            if (batch := self._ledger.batch_of(file)) is None:
                self._ledger.started(file, batch := self._call(find_or_create))
        return batch

    def collect(self) -> Answers:
        files: dict[str, list[str]] = {}
        for key in self._wanted:
            if file := self._ledger.file_of(key):
                files.setdefault(file, []).append(key)
        if files:
            say(f"Waiting for {len(files)} batches. You can stop this and run the same command later.")
        pause, resent_before = 0.25, len(self.unsent)
        while files:
            for file, keys in list(files.items()):
                try:
                    name = self._batch_of(file)
                    batch = self._call(lambda name=name: self._client.batches.retrieve(name))  # type: ignore[misc]
                    if batch.status not in _ENDED:
                        continue
                    yield from self._results(batch, file, keys)
                except _Gone:
                    say(f"The server no longer knows a batch of {len(keys)} requests, so they are sent again.")
                    self._release(file, keys, lost=True)
                except _Refused as refusal:
                    if self._ledger.batch_of(file):
                        raise
                    self._release(file, keys)
                    if not self._queue_was_full(str(refusal), keys) and self._ours.intersection(keys):
                        raise
                del files[file]
            time.sleep(pause if files else 0)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
        self._resendings = self._resendings + 1 if len(self.unsent) > resent_before else 0
        if self._resendings > _MOST_RESENDINGS:
            raise Stopped("The Batch API keeps turning this job away. Other batches may fill the account's queue.")

    def _release(self, file: str, keys: Sequence[str], lost: bool = False) -> None:
        """They go back among the unsent."""
        self._ledger.release(file)
        for key in keys:
            self._server.budget.settle(self._wanted[key], None, lost)
        self.unsent.extendleft(reversed(keys))
        self._delete(file)

    def _delete(self, file: str) -> None:
        with contextlib.suppress(openai.OpenAIError):
            self._client.files.delete(file)  # it holds the dataset's content

    def _queue_was_full(self, complaint: str, keys: Sequence[str]) -> bool:
        if not _QUEUE_FULL.search(complaint):
            return False
        stated = re.search(r"limit: ([\d,]+)", complaint, re.IGNORECASE)
        tried, limit = sum(map(self._tokens, keys)), int(stated[1].replace(",", "")) if stated else 0
        # If the stated limit was kept to, the estimate is low or other batches hold part of the queue.
        lower = limit if limit and tried > _QUEUE_SHARE * limit and limit != self._sent_in.batch_tokens else tried / 2
        self._dialect = replace(self._dialect, batch_tokens=int(min(lower, self._dialect.batch_tokens or lower)))
        say(f"The account's batch queue is limited, so the job goes in waves of {self._dialect.batch_tokens:,} tokens.")
        return True

    def _results(self, batch: Any, file: str, keys: list[str]) -> Answers:
        errors = (batch.errors and batch.errors.data) or []
        if self._queue_was_full(" ".join(f"{error.code} {error.message}" for error in errors), keys):
            self._release(file, keys)
            return
        entries = {}
        for name in filter(None, (batch.error_file_id, batch.output_file_id)):
            with contextlib.suppress(_Gone):  # results are kept for a limited time
                for line in self._call(lambda name=name: self._client.files.content(name).text).split("\n"):  # type: ignore[misc]
                    try:
                        entry = json.loads(line or "{}")
                    except ValueError:
                        raise Stopped(f"The results of batch {batch.id} did not arrive whole.") from None
                    entries[entry.get("custom_id")] = entry
        causes = self._server.without_key("".join(f": {error.message}" for error in errors[:1]))
        unanswered = Reply(f"batch {batch.id} {batch.status} unanswered{causes}", "error")
        for key in keys:
            request = self._wanted[key]
            reply, again = self._reply(entries[key], request) if key in entries else (unanswered, False)
            self._server.budget.settle(request, reply.cost if key in self._ours else None)
            if again:
                self.unsent.append(key)
            else:
                yield request, reply
            self._ledger.settle(key)  # only now has the caller stored the reply
        if not self._ledger.waits_on(file):
            self._delete(file)

    def _reply(self, entry: Mapping[str, Any], request: Request) -> tuple[Reply, bool]:
        """And whether to send the request again, in the dialect that its answer has taught."""
        server, response, sent_in = self._server, entry.get("response"), self._sent_in
        changed: Dialect | None
        try:
            if not response:
                return Reply(server.without_key(str((entry.get("error") or {}).get("message"))), "error"), False
            if response.get("status_code") != 200:
                return server.failure(response.get("status_code") or 500, json.dumps(response.get("body")), {}), False
            reply = server.reply(request, sent_in, response.get("body"), batched=True)
            changed = server.with_room(request, sent_in, reply)
        except Rejected as rejection:
            reply = Reply(str(rejection), "error")
            changed = sent_in.after(
                rejection.clues, request_body(self._model, sent_in, request)[0], self._model.parameters
            )
        except (Transient, InputError, Stopped) as error:
            server.budget.settle(request, None, lost=getattr(error, "billed", False))
            return Reply(str(error), "error"), False
        if changed:
            self._dialect = replace(changed, batch_tokens=self._dialect.batch_tokens)
        if reply.finish != "error":
            server.adopt(self._dialect if changed or self._dialect.thinks else sent_in)
        return reply, changed is not None
