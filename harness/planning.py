"""A dry run: what a command would send, and what that would cost."""

from dataclasses import dataclass
from typing import Any

from harness.backends import DIRECT, Spread
from harness.backends.weights import is_at_hand
from harness.config import Config
from harness.core import Reply, Request
from harness.errors import InputError
from harness.files import digest
from harness.runner import Model, Replies, Runner
from harness.watch import Readable


@dataclass
class _Step:
    example: Request
    requests: int = 0
    stored: int = 0


class Planner(Runner):
    """It calls, loads and downloads nothing. What is not stored gets a made-up reply, so that later steps show too."""

    planning = True

    def __init__(self, config: Config, spread: Spread = DIRECT, fresh: bool = False) -> None:
        super().__init__(config, None, spread, fresh)
        self._steps: dict[str, _Step] = {}
        self._seen: set[str] = set()
        self._cost: float | None = None

    def _key_of(self, model: Model) -> str:
        try:
            if not model.backend.capabilities.holds_weights or is_at_hand(model.config.model, model.config.revision):
                return super()._key_of(model)
        except InputError:  # its engine is not installed here
            pass
        return digest(model.config.model_dump())

    def _replies(self, model: Model, pending: dict[str, Request], title: str, readable: Readable) -> Replies:
        if not pending:
            return
        step, new = self._steps.setdefault(title, _Step(next(iter(pending.values())))), pending.keys() - self._seen
        self._seen |= new
        for key, reply in self._stored(model, pending, list(pending), readable):
            step.stored += key in new
            yield key, reply
        for key, request in pending.items():
            step.requests += key in new
            if key in new and (cost := model.backend.estimate(request)) is not None:
                self._cost = (self._cost or 0.0) + cost
            scores = {word: 1 / len(request.choices) for word in request.choices} or None
            yield key, Reply(f"(written by {model.name}: reply {key[:8]})", "planned", scores)

    def plan(self, items: int) -> dict[str, Any]:
        steps = [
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
