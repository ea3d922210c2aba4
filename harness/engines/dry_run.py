"""A dry run: what a command would send, and what that would cost."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np

from harness.config.entries import Config
from harness.config.settings import SessionSettings
from harness.core.requests import Reply, Request, Turn
from harness.engines.local.weights import is_at_hand
from harness.engines.session import Model, Replies, Session
from harness.engines.watch import Readable
from harness.support.errors import InputError
from harness.support.files import digest


class PlannedStep(TypedDict):
    step: str
    requests: int
    stored: int
    request: list[Turn]


class Plan(TypedDict):
    n: int
    requests: int
    stored: int
    estimated_cost: float | None
    request: list[Turn] | None
    steps: list[PlannedStep]
    grid: NotRequired[str]
    cells: NotRequired[list[str]]


@dataclass
class _Step:
    example: Request
    requests: int = 0
    stored: int = 0


class DryRun(Session):
    """It calls, loads and downloads nothing. What is not stored gets a made-up reply, so that later steps show too."""

    def __init__(self, config: Config, settings: SessionSettings, blind: bool = False) -> None:
        """A `blind` one counts what is stored as still to send."""
        super().__init__(config, settings.model_copy(update={"max_cost": None, "ray_workers": None}))
        self._renewed = set() if blind else self._renewed
        self._steps: dict[str, _Step] = {}
        self.seen: set[str] = set()
        self._cost: float | None = None

    def check_ready(self, models: Iterable[Model]) -> None:
        """It needs no key."""

    def prefetch(self, model: Model, requests: Iterable[Request]) -> None:
        """They are listed under the steps that ask for them."""

    def sentence_vectors(self, texts: Sequence[str]) -> Mapping[str, np.ndarray]:
        return dict.fromkeys(texts, np.zeros(1))

    def _key_of(self, model: Model) -> str:
        try:
            if not model.is_local or is_at_hand(model.config.model, model.config.revision):
                return super()._key_of(model)
        except InputError:  # its engine is not installed here
            pass
        return digest(model.config.model_dump())

    def _replies(self, model: Model, pending: dict[str, Request], title: str, readable: Readable) -> Replies:
        if not pending:
            return
        step, new = self._steps.setdefault(title, _Step(next(iter(pending.values())))), pending.keys() - self.seen
        self.seen |= new
        for key, reply in self._stored(model, pending, list(pending), readable):
            step.stored += key in new
            yield key, reply
        for key, request in pending.items():
            step.requests += key in new
            if key in new and (cost := model.backend.estimate(request)) is not None:
                self._cost = (self._cost or 0.0) + cost
            scores = {word: 1 / len(request.choices) for word in request.choices} or None
            yield key, Reply(f"(written by {model.name}: reply {key[:8]})", "planned", scores)

    def plan(self, items: int) -> Plan:
        steps: list[PlannedStep] = [
            {
                "step": title,
                "requests": s.requests,
                "stored": s.stored,
                "request": [m.plain() for m in s.example.messages],
            }
            for title, s in self._steps.items()
        ]
        return {
            "n": items,
            "requests": sum(step.requests for step in self._steps.values()),
            "stored": sum(step.stored for step in self._steps.values()),
            "estimated_cost": self._cost,
            "request": steps[0]["request"] if steps else None,
            "steps": steps,
        }


def describe_plan(plan: Plan) -> str:
    cost = plan["estimated_cost"]
    price = "no prices apply" if cost is None else f"about ${cost:.4f} if every reply reaches its token limit"
    return f"{plan['requests']} requests to send, {plan['stored']} stored; {price}."


def open_session(config: Config, settings: SessionSettings) -> Session:
    return (DryRun if settings.dry_run else Session)(config, settings)
