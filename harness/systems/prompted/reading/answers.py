"""A reply made ready for reading: without reasoning, control tokens, ornaments or an invented next example."""

import re
from dataclasses import dataclass

from harness.core.predictions import Status
from harness.core.tasks import Label
from harness.engines.reasoning import final_part
from harness.support.folding import fold

_CONTROL_TOKEN = re.compile(
    r"<\|[^\s|]{1,40}\|>|</?(?:s|b|p|strong|answer|label|output|end_of_\w{1,20})>|```(?:json|text)?"
)
_NEXT_TURN = re.compile(r"<\|(?:im_start|start_header_id|user)\|>|<start_of_turn>|\[inst]")
NEXT_ITEM = re.compile(
    r"\n[ \t*#>_-]{0,8}(?:(?:next |new |another )?(?:post|tweet|meme|text(?: on the meme)?|example|input|question|q"
    r"|user|human|texto|ejemplo|tuit|pregunta)(?: ?#?\d{1,3})?[ *]{0,3}:|####)"
)


@dataclass(frozen=True, slots=True)
class Parsed:
    status: Status
    label: Label | None = None
    offset: int = 0  # where in the reply the label was named


UNPARSED = Parsed("unparsed")


@dataclass(frozen=True, slots=True)
class Answer:
    text: str  # `fold`ed
    start: int  # in the reply
    cut_off: bool


def answer_in(reply: str, truncated: bool = False) -> Answer:
    final, start = final_part(reply)
    text = fold(final).replace("\r", " ")
    begins = len(text) - len(text.lstrip())
    if ends := [found.start() for pattern in (_NEXT_TURN, NEXT_ITEM) if (found := pattern.search(text, begins + 1))]:
        text, truncated = text[: min(ends)], False
    text = _CONTROL_TOKEN.sub(lambda token: " " * len(token[0]), text)
    return Answer(text.strip(), start + len(text) - len(text.lstrip()), truncated)
