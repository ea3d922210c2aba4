"""Telling a reply's answer from the reasoning before it."""

import re

from harness.core.requests import Reply

_NAME = r"(?:\w{1,12}:)?(?:think|thinking|thoughts?|reason|reasoning|analysis|scratchpad|reflection|inner_monologue)"
_OPENS = re.compile(
    rf"[<\[◁]\|?(?:(?:begin|start)_(?:of_)?)?{_NAME}\|?[>\]▷]|<\|channel\|?>\s*(?:analysis|commentary|thought)"
    r"|\A\s*analysis(?=(?-i:[A-Z]))|```thinking",
    re.IGNORECASE,
)
_CLOSES = re.compile(
    rf"[<\[◁]\|?(?:/|end_(?:of_)?){_NAME}\|?[>\]▷]|<\|channel\|>\s*final\s*(?:<\|message\|>)?|<channel\|>"
    r"|assistantfinal|```thinking[^`]*+```",
    re.IGNORECASE,
)


def final_part(text: str) -> tuple[str, int]:
    """What follows any reasoning, and where that starts. Reasoning that never closed leaves nothing."""
    closings = list(_CLOSES.finditer(text))
    start = closings[-1].end() if closings else 0
    if _OPENS.search(text, start):
        return "", start
    if closings and not text[start:].strip() and (opening := _OPENS.search(text)):
        return text[: opening.start()], 0  # the answer came first, and its reasons after
    return text[start:], start


def ran_out_thinking(reply: Reply) -> bool:
    return reply.finish == "length" and not final_part(reply.text)[0].strip()
