"""Sending requests to a model, through the reply store and within a budget."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from types import TracebackType
from typing import Self

import numpy as np

from harness.config.entries import Config
from harness.config.models import BackendName, ModelConfig
from harness.config.settings import SessionSettings
from harness.core.requests import Backend, Reply, Request
from harness.data.pictures import Gallery
from harness.engines.backends import make_backend
from harness.engines.claims import Claims
from harness.engines.costs import Budget, Usage
from harness.engines.local.sentences import embed_texts
from harness.engines.local.weights import quiet_libraries
from harness.engines.refusals import is_refusal
from harness.engines.store import ReplyStore, Submissions, request_key
from harness.engines.watch import Readable, Watch, has_text
from harness.support.cache import Cache
from harness.support.errors import InputError, Stopped
from harness.support.files import digest
from harness.support.progress import Progress, say

Replies = Iterator[tuple[str, Reply]]
_CLAIMED_AT_ONCE = 32
_MOST_REQUESTS_TOGETHER = 50_000
_SHORTEST_WAIT, _LONGEST_WAIT = 0.05, 10.0  # seconds, for another process


@dataclass
class Model:
    name: str
    config: ModelConfig
    backend: Backend

    @cached_property
    def fingerprint(self) -> Mapping[str, object]:
        return self.backend.fingerprint()

    @property
    def is_local(self) -> bool:
        return self.backend.capabilities.holds_weights

    @cached_property
    def watch(self) -> Watch:
        return Watch(self.name)


class Session:
    """Shared by all the runs of one command, so that they share a budget and a loaded model.

    Once `stopped` is set, nothing more is sent and unanswered requests come back as errors. The pipeline then runs
    to its end on stored replies, and what was paid for is scored and saved.
    """

    def __init__(self, config: Config, settings: SessionSettings | None = None) -> None:
        quiet_libraries()
        self.config, self.settings = config, settings or SessionSettings.checked({}, "")
        self._budget = Budget(self.settings.max_cost)
        self.stopped: str | None = None
        self.most_requests: int | None = None
        self.sums_up = True  # whether each step leaves a closing line
        self.used = Usage()  # since `begin_count`, stored replies included
        self.served_by: set[str] = set()
        self.cache = Cache(config.store)
        self.store = ReplyStore(config.store, self.cache)
        self.gallery = Gallery(self.cache)
        self._spent = Usage()
        self._renewed: set[str] | None = (
            set() if self.settings.fresh else None
        )  # under --fresh, the only replies that count
        self._models: dict[tuple[str, str], Model] = {}
        self._loaded: Model | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for model in self._models.values():
            model.backend.close()
        self.store.close()
        self.cache.close()

    @property
    def loaded_name(self) -> str | None:
        return self._loaded.name if self._loaded else None

    @property
    def spent(self) -> Usage:
        """By this command. A batch that an earlier one submitted was paid for then."""
        return replace(self._spent, cost=self._budget.paid or (None if self._spent.cost is None else 0.0))

    def begin_count(self) -> None:
        self.used = Usage()

    def model(self, name: str, backend: BackendName | None = None) -> Model:
        entry = self.config.model(name, backend)
        if (key := (name, repr(entry))) not in self._models:
            made = make_backend(name, entry, self.config, self._budget, self.settings)
            self._models[key] = Model(name, entry, made)
            if self.settings.fresh:
                made.forget()
        return self._models[key]

    def check_ready(self, models: Iterable[Model]) -> None:
        """A missing key or library must not come to light after other models were paid for."""
        for model in models:
            model.backend.check()

    def sentence_vectors(self, texts: Sequence[str]) -> Mapping[str, np.ndarray]:
        self.unload()
        return embed_texts(self.config.embedding_model, texts, self.cache)

    def check_spread(self) -> None:
        """Once all models are known: an option that applies to none of them must not pass in silence."""
        local = {model.is_local for model in self._models.values()}
        if self.settings.batch and False not in local:
            raise InputError("--batch is for models on the openai backend.")
        if self.settings.ray_workers and True not in local:
            raise InputError("--ray-workers is for models on the vllm and transformers backends.")

    def unload(self) -> None:
        if self._loaded:
            self._loaded.backend.close()
            self._loaded = None

    def ask(
        self, model: Model, requests: Sequence[Request], title: str, readable: Readable = has_text
    ) -> Iterator[tuple[int, Reply]]:
        """A reply for each request's index, in any order. Equal requests are sent once."""
        self.check_spread()
        model_key = self._key_of(model)
        requests = self._without_idle_seeds(model_key, requests)
        indices: dict[str, list[int]] = {}
        for index, request in enumerate(requests):
            indices.setdefault(request_key(model_key, request), []).append(index)
        pending = {key: requests[group[0]] for key, group in indices.items()}
        with closing(self._replies(model, pending, title, readable)) as replies:  # type: ignore[type-var]
            for key, reply in replies:
                self.used.add(reply)
                if reply.served_by:
                    self.served_by.add(reply.served_by)
                for index in indices[key]:
                    yield index, reply

    def prefetch(self, model: Model, requests: Iterable[Request]) -> None:
        """As one job, in which they share prefixes, or one wait for the Batch API. They count once asked for."""
        counted, self.used, waiting = self.used, Usage(), iter(requests)
        while (model.is_local or self.settings.batch) and (job := list(islice(waiting, _MOST_REQUESTS_TOGETHER))):
            deque(self.ask(model, job, model.name), maxlen=0)
        self.used = counted

    def has_reply(self, model: Model, request: Request) -> bool:
        model_key = self._key_of(model)
        return self._kept(request_key(model_key, *self._without_idle_seeds(model_key, [request]))) is not None

    def _kept(self, key: str) -> Reply | None:
        return self.store.reply(key) if self._renewed is None or key in self._renewed else None

    def _without_idle_seeds(self, model_key: str, requests: Sequence[Request]) -> Sequence[Request]:
        """Without sampling, all seeds share one reply. Format 1 may hold or await one under its own seed."""

        def shared(request: Request) -> Request:
            if not request.seed or request.temperature:
                return request
            key = request_key(model_key, request)
            return request if key in self._awaited or self.store.get(key) else replace(request, seed=0)

        return list(map(shared, requests))

    @cached_property
    def _awaited(self) -> set[str]:
        """The requests that earlier commands left in batches."""
        return Submissions.waiting(self.config.store)

    def _key_of(self, model: Model) -> str:
        return digest(model.fingerprint)

    def _stored(self, model: Model, pending: dict[str, Request], keys: Sequence[str], readable: Readable) -> Replies:
        """Takes them out of `pending`."""
        for key in keys:
            if (reply := self._kept(key)) and model.backend.stands(pending[key], reply):
                model.watch.same_model(reply)
                model.watch.see(reply, readable, stored=True)
                del pending[key]
                yield key, reply

    def _replies(self, model: Model, pending: dict[str, Request], title: str, readable: Readable) -> Replies:
        yield from self._stored(model, pending, list(pending), readable)
        if pending and not self.stopped:
            try:
                yield from self._send(model, pending, title, readable)
            except (Stopped, InputError, KeyboardInterrupt) as reason:
                if isinstance(reason, InputError) and not self._spent.requests:
                    raise
                if not self.stopped:
                    self.stopped = str(reason) or "Interrupted."
                    say(f"Stopped: {self.stopped}")
        for key in pending:
            yield key, Reply(f"not answered: {self.stopped}", "error")

    def _send(self, model: Model, pending: dict[str, Request], title: str, readable: Readable) -> Replies:
        """Takes each request out of `pending` as its reply is stored."""
        local, watch = model.is_local, model.watch
        if (
            self.most_requests
            and self._spent.requests + sum(not r.blank for r in pending.values()) > self.most_requests
        ):
            raise Stopped(f"The next requests would pass --budget {self.most_requests}.")
        if local and self._loaded is not model:
            self.unload()
            self._loaded = model
        model.backend.prepare(list(pending.values()))
        key_of = {id(request): key for key, request in pending.items()}
        finishes: Counter[str] = Counter()

        def extras() -> str:
            cost = "" if self._budget.paid is None else f", ${self._budget.paid:.4f}"
            return f", {model.backend.retries} retries, {finishes['refusal']} refused, {finishes['error']} failed{cost}"

        with ExitStack() as stack:
            claims = None if local else stack.enter_context(closing(Claims(self.config.store)))
            progress = stack.enter_context(Progress(title, len(pending), extras, not self.sums_up))
            pause = _SHORTEST_WAIT
            while pending:
                if watch.alarm and not local:
                    raise watch.alarm
                before, last = len(pending), time.monotonic()
                requests = self._claimed(model, pending, claims) if claims else iter(list(pending.values()))
                if first := next(requests, None):
                    answers = model.backend.answer(chain([first], requests))
                    for request, reply in stack.enter_context(closing(answers)):  # type: ignore[type-var]
                        now = time.monotonic()
                        key, reply, last = key_of[id(request)], replace(reply, seconds=now - last), now
                        self._keep(model, key, reply, readable)
                        del pending[key]
                        finishes["refusal" if is_refusal(reply.text) else reply.finish] += 1
                        progress.advance()
                        yield key, reply
                if claims and pending:  # another process has them
                    claims.release()
                    time.sleep(pause)
                    for found in self._stored(model, pending, list(pending), readable):
                        progress.advance()
                        yield found
                    pause = _SHORTEST_WAIT if len(pending) < before else min(2 * pause, _LONGEST_WAIT)

    def _claimed(self, model: Model, pending: dict[str, Request], claims: Claims) -> Iterator[Request]:
        """The requests that no other process is asking for, or has had answered meanwhile."""
        keys = list(pending)
        if len(keys) > 2 * _CLAIMED_AT_ONCE:  # the first replies may stop the run, so they come from all over it
            keys = list(dict.fromkeys(keys[:: len(keys) // _CLAIMED_AT_ONCE] + keys))
        for start in range(0, len(keys), _CLAIMED_AT_ONCE):
            for key in claims.take(keys[start : start + _CLAIMED_AT_ONCE]):
                stored = self.store.reply(key) if self._renewed is None else None
                if not (stored and model.backend.stands(pending[key], stored)):
                    yield pending[key]

    def _keep(self, model: Model, key: str, reply: Reply, readable: Readable) -> None:
        model.watch.same_model(reply)
        model.watch.see(reply, readable)
        if model.watch.alarm and not model.is_local:
            self._budget.halt = model.watch.alarm
        self.store.keep(key, reply)
        self._spent.add(reply)
        if self._renewed is not None and reply.finish != "error":
            self._renewed.add(key)
