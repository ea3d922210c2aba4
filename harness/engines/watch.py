"""Noticing, within a model's first replies, that a run can give no true result."""

from collections import Counter
from collections.abc import Callable

from harness.core.requests import Reply
from harness.engines.reasoning import ran_out_thinking
from harness.support.errors import InputError, Stopped

Readable = Callable[[Reply], bool | None]  # None where a second question will tell
PATIENCE = {"error": 8, "thinking": 4, "unreadable": 16}


def has_text(reply: Reply) -> bool:
    return bool(reply.text) and not ran_out_thinking(reply)


class Watch:
    """Over one server's model, for one command."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._first: Reply | None = None
        self.proven = False
        self._failures: Counter[str] = Counter()
        self.alarm: Stopped | None = None

    def same_model(self, reply: Reply) -> None:
        """A `system_fingerprint` may rotate, but the model behind a name may not change."""
        if not reply.served_by:
            return
        self._first = first = self._first or reply
        names = [each.served_model for each in (first, reply)]
        if None in names:  # stored with the fingerprint alone, after a space
            names = [str(each.served_by).split()[0] for each in (first, reply)]
        if names[0] != names[1]:
            raise InputError(
                f"'{self._name}' has been answered by two models, {names[0]} and {names[1]}, and a run cannot mix "
                "them. Add --fresh to ask everything again, or set `revision` in its entry to keep both sets."
            )

    def see(self, reply: Reply, readable: Readable, stored: bool = False) -> None:
        """Sets `alarm` if no reply has been of use, and too many of no use."""
        if self.proven or (verdict := reply.finish != "error" and readable(reply)) is None:
            return
        if verdict:
            self.proven, self.alarm = True, None
            return
        kind = "error" if reply.finish == "error" else "thinking" if ran_out_thinking(reply) else "unreadable"
        self._failures[kind] += not stored or kind == "thinking"
        if self._failures[kind] >= PATIENCE[kind] and not self.alarm:
            causes = {
                "error": f"failed. The last: {reply.text}",
                "thinking": "ended while it was still reasoning. Raise `thinking_tokens` in its entry or --max-tokens, "
                "or turn its reasoning off (`thinking`, `parameters`).",
                "unreadable": f"held no answer. The last: {reply.text[:200]!r}. Check the prompt and --max-tokens.",
            }
            self.alarm = Stopped(f"The first {PATIENCE[kind]} replies of '{self._name}' {causes[kind]}")
