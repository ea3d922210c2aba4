"""Sending requests to a model, through the reply store and within a budget."""

import sqlite3
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import TracebackType
from typing import Any, Self

from harness.backends import DIRECT, Spread, make_backend
from harness.backends.weights import quiet_libraries
from harness.config import BackendName, Config, ModelConfig
from harness.core import Backend, Reply, Request
from harness.costs import Budget, Usage, estimated_cost
from harness.errors import InputError, Stopped
from harness.files import digest
from harness.progress import Progress, say
from harness.reading.text import is_refusal
from harness.store import Cache, ReplyStore, request_key


@dataclass
class Model:
    name: str
    config: ModelConfig
    backend: Backend

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return self.backend.fingerprint()


@dataclass
class Plan:
    """What a dry run would have sent."""

    keys: set[str] = field(default_factory=set)
    stored: int = 0
    cost: float | None = None
    example: Request | None = None


class Runner:
    """Shared by all the runs of one command, so that they share a budget and a loaded model.

    Once `stopped` is set, nothing more is sent and unanswered requests come back as errors. The pipeline then runs
    to its end on stored replies, and what was paid for is scored and saved.
    """

    def __init__(
        self, config: Config, max_cost: float | None = None, dry_run: bool = False, spread: Spread = DIRECT
    ) -> None:
        if max_cost is not None and not max_cost >= 0:
            raise InputError("--max-cost must be zero or more.")
        quiet_libraries()
        self.config, self.max_cost, self.spread = config, max_cost, spread
        self.plan = Plan() if dry_run else None
        self.stopped: str | None = None
        self.spent = Usage()  # by this process
        self.used = Usage()  # by the current run, stored replies included
        self.served_by: set[str] = set()
        self.store = ReplyStore(config.store)
        self.cache = Cache(config.store)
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

    def begin_run(self) -> None:
        self.used, self.served_by = Usage(), set()

    def model(self, name: str, backend: BackendName | None = None) -> Model:
        entry = self.config.model(name, backend)
        if (name, entry.backend) not in self._models:
            if self.max_cost is not None and entry.backend == "openai" and entry.prices is None:
                raise InputError(f"--max-cost needs prices for model '{name}' in harness.toml.")
            self._models[name, entry.backend] = Model(name, entry, make_backend(name, entry, self.config, self.spread))
        return self._models[name, entry.backend]

    def check_spread(self) -> None:
        """Once all models are known: an option that applies to none of them must not pass in silence."""
        local = {model.backend.capabilities.holds_weights for model in self._models.values()}
        if self.spread.batch and False not in local:
            raise InputError("--batch is for models on the openai backend.")
        if self.spread.ray_workers and True not in local:
            raise InputError("--ray-workers is for models on the vllm and transformers backends.")

    def planned(self, items: int) -> dict[str, Any]:
        assert self.plan is not None
        return {
            "n": items,
            "requests": len(self.plan.keys),
            "stored": self.plan.stored,
            "estimated_cost": self.plan.cost,
            "request": [message.plain() for message in self.plan.example.messages] if self.plan.example else None,
        }

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Counts a trained model's work as the run's time."""
        started = time.monotonic()
        yield
        self.used.seconds += time.monotonic() - started

    def unload(self) -> None:
        if self._loaded:
            self._loaded.backend.close()
            self._loaded = None

    def ask(self, model: Model, requests: Sequence[Request], title: str) -> Iterator[tuple[int, Reply]]:
        """A reply for each request's index, in any order. Equal requests are sent once."""
        self.check_spread()
        # A local model's fingerprint needs its files, which a dry run must not download.
        planning_local = self.plan is not None and model.backend.capabilities.holds_weights
        model_key = digest(model.config.model_dump() if planning_local else model.fingerprint)
        indices: dict[str, list[int]] = {}
        for index, request in enumerate(requests):
            indices.setdefault(request_key(model_key, request), []).append(index)
        wanted = {key: requests[group[0]] for key, group in indices.items()}
        with closing(self._replies(model, wanted, title)) as replies:  # type: ignore[type-var]
            for key, reply in replies:
                self.used.add(reply)
                if reply.served_by:
                    self.served_by.add(reply.served_by)
                for index in indices[key]:
                    yield index, reply

    def _replies(self, model: Model, wanted: dict[str, Request], title: str) -> Iterator[tuple[str, Reply]]:
        pending = {}
        for key, request in wanted.items():
            if reply := self.store.reply(key):
                yield key, reply
            else:
                pending[key] = request
        if self.plan is not None:
            yield from self._pretend(self.plan, model, wanted, pending)
            return
        if pending and not self.stopped:
            try:
                yield from self._send(model, pending, title)
            except (Stopped, InputError, KeyboardInterrupt) as reason:
                if isinstance(reason, InputError) and not self.spent.requests:
                    raise
                self.stopped = str(reason) or "Interrupted."
                say(f"Stopped: {self.stopped}")
        for key in pending:
            yield key, self.store.reply(key) or Reply(f"not answered: {self.stopped}", "error")

    def _pretend(
        self, plan: Plan, model: Model, wanted: dict[str, Request], pending: dict[str, Request]
    ) -> Iterator[tuple[str, Reply]]:
        plan.stored += len(wanted) - len(pending)
        plan.example = plan.example or next(iter(wanted.values()), None)
        for key, request in pending.items():
            if key not in plan.keys and (cost := estimated_cost(model.config, request, self.spread.batch)) is not None:
                plan.cost = (plan.cost or 0.0) + cost
            plan.keys.add(key)
            scores = {word: 1 / len(request.choices) for word in request.choices} or None
            yield key, Reply(f"(written by {model.name}: reply {key[:8]})", scores=scores)

    def _send(self, model: Model, pending: dict[str, Request], title: str) -> Iterator[tuple[str, Reply]]:
        """Takes each request out of `pending` as its reply is stored."""
        if model.backend.capabilities.holds_weights and self._loaded is not model:
            self.unload()
            self._loaded = model
        model.backend.prepare(list(pending.values()))
        key_of = {id(request): key for key, request in pending.items()}
        budget = Budget(model.config, self.max_cost, self.spent, deque(pending.values()), self.spread.batch)
        finishes = {"refusal": 0, "error": 0}

        def extras() -> str:
            cost = "" if self.spent.cost is None else f", ${self.spent.cost:.4f}"
            return f", {model.backend.retries} retries, {finishes['refusal']} refused, {finishes['error']} failed{cost}"

        last = time.monotonic()
        with Progress(title, len(pending), extras) as progress:
            while pending:
                for request, reply in model.backend.answer(budget.affordable()):
                    now = time.monotonic()
                    key, reply, last = key_of[id(request)], replace(reply, seconds=now - last), now
                    self._keep(key, reply)
                    budget.settle(request, reply)
                    del pending[key]
                    finish = "refusal" if is_refusal(reply.text) else reply.finish
                    finishes[finish] = finishes.get(finish, 0) + 1
                    progress.advance()
                    yield key, reply

    def _keep(self, key: str, reply: Reply) -> None:
        try:
            self.store.keep(key, reply)
        except sqlite3.Error as error:
            raise Stopped(f"{self.store.path} cannot be written: {error}.") from None
        self.spent.add(reply)
