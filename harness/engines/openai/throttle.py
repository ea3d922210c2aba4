"""How many calls a server gets at once."""

import time

from harness.engines.openai.failures import Transient

_FIRST_WAVE = 3


class Throttle:
    """One call goes ahead alone. Then their number doubles with each round, while none waits long in a queue."""

    def __init__(self, most: int, timeout: float) -> None:
        self._most, self._timeout = most, timeout
        self._allowed = 1.0
        self._quickest: float | None = None
        self._cut_at = 0.0

    @property
    def allowed(self) -> int:
        return int(self._allowed)

    def answered(self, started: float) -> None:
        took = time.monotonic() - started
        if self._quickest is None:  # as many as a server with one slot would get through in good time
            self._allowed = max(1.0, min(self._most, _FIRST_WAVE, self._timeout / 3 / max(took, 1e-6)))
        self._quickest = min(took, self._quickest or took)
        queued = (took - self._quickest) / max(self._timeout - self._quickest, 1e-6)
        if queued < 0.25:
            self._allowed = min(self._most, self._allowed + (1 / self._allowed if self._cut_at else 1))
        elif queued > 0.6:
            self._halve(started)

    def failed(self, started: float, error: Transient) -> None:
        if error.throttled:
            self._halve(started)

    def _halve(self, started: float) -> None:
        if started > self._cut_at:  # once for a burst
            self._allowed, self._cut_at = max(1.0, self._allowed / 2), time.monotonic()
