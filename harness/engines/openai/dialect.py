"""What a server accepts, learnt from what it rejects."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

TOP_LOGPROBS = 20
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
# Least missed first. Servers that reject two fields together, such as temperature with top_p, lose the earlier one.
_OPTIONAL = ("store", "seed", "top_p", "detail", "max_tokens", "max_completion_tokens", "temperature")
_RIVALS = (("top_p", "temperature"), LIMIT_FIELDS[::-1])
_BLIND_STEPS = (
    ("store", "seed", "top_p", "detail", "max_tokens"),
    ("logprobs", "max_completion_tokens"),
    ("temperature",),
)
_ABOUT_THE_PROMPT = re.compile(
    r"context.{0,20}(?:length|window|size)|too (?:long|large)|could not finish|maximum model"
)
_NO_SYSTEM_ROLE = re.compile(
    r"system (?:role|message|instruction|prompt)|developer instruction|support 'system'|must alternate"
)
_A_RANGE = re.compile(r"less than|at most|max|between|range|exceed|greater|<=|≤|up to")


@dataclass(frozen=True)
class Dialect:
    """It is remembered beside the store and recorded with each run, but is no part of a reply's key."""

    dropped: tuple[str, ...] = ()  # fields of a request; "system" stands for the system role
    top_logprobs: int = TOP_LOGPROBS
    thinks: bool = False  # it needs room to reason before it answers
    batch_tokens: int | None = None  # that the account may have waiting in batches

    def without(self, *fields: str) -> "Dialect":
        dropped = {*self.dropped, *fields}
        if dropped >= set(LIMIT_FIELDS):  # one of them must bound the reply
            dropped -= set(LIMIT_FIELDS) - {field for field in fields if field in LIMIT_FIELDS}
        return replace(self, dropped=tuple(sorted(dropped)))

    def after(self, complaint: str, body: Mapping[str, Any], fixed: Collection[str]) -> "Dialect | None":
        """Without what the complaint names. `fixed` are the fields that the user set."""
        complaint = complaint.lower()
        if _ABOUT_THE_PROMPT.search(complaint):
            return None
        words = set(re.findall(r"[a-z_]+", complaint))
        sent = {*body, *["detail"] * ("detail" not in self.dropped and "image" in complaint)} - set(fixed)
        named = [field for field in _OPTIONAL if field in words & sent]
        for lesser, greater in _RIVALS:
            if lesser in named and greater in named:
                named.remove(greater)
        changed = self.without(*named)
        if "logprobs" in sent and re.search(r"log.?prob", complaint):
            changed = changed._fewer_rivals(complaint, words)
        if body["messages"][0]["role"] == "system" and _NO_SYSTEM_ROLE.search(complaint):
            changed = changed.without("system")
        return None if changed == self else changed

    def _fewer_rivals(self, complaint: str, words: set[str]) -> "Dialect":
        if "top_logprobs" in self.dropped or not ("top_logprobs" in words or _A_RANGE.search(complaint)):
            return self.without("logprobs")
        numbers = [
            n for n in map(int, re.findall(r"(?<![\w.-])\d{1,2}(?!\w|\.\d)", complaint)) if n < self.top_logprobs
        ]
        if _A_RANGE.search(complaint) and max(numbers, default=0):
            return replace(self, top_logprobs=max(numbers))
        if self.top_logprobs > 5 and not re.search(
            r"unknown|unsupported|not support|unrecogni|not permitted", complaint
        ):
            return replace(self, top_logprobs=5)
        return self.without("logprobs" if "logprobs" in words else "top_logprobs")

    def plainer(self) -> "Dialect | None":
        """The next thing to try with a server that does not say what it dislikes."""
        if "temperature" in self.dropped:
            return None
        if not {"store", "seed", "top_p"} <= set(self.dropped):
            return self.without(*_BLIND_STEPS[0])
        return self.without(*_BLIND_STEPS[2 if "logprobs" in self.dropped else 1])
