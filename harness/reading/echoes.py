"""A reply that repeats items from its prompt, so that a label in it may not be the model's answer."""

from collections.abc import Sequence

from harness.core import Message
from harness.reading.answers import NEXT_ITEM, answer_in
from harness.reading.reasoning import final_part
from harness.reading.vocabulary import fold, squeeze


def _in_prompt(text: str, messages: Sequence[Message]) -> bool:
    prompt = "".join(part for message in messages for part in message.parts if isinstance(part, str))
    return bool(squeeze(text)) and squeeze(text) in squeeze(prompt)


def copies_an_example(reply: str, messages: Sequence[Message]) -> bool:
    """It opens with an item and a label that the prompt already gave."""
    text = answer_in(reply).text
    return bool(NEXT_ITEM.match(f"\n{text}")) and _in_prompt(text, messages)


def after_restating(reply: str, messages: Sequence[Message]) -> str:
    """What follows where the reply goes back to an item of the prompt, and not on to one that it invents."""
    text = final_part(reply)[0].strip()
    if not (header := NEXT_ITEM.search(fold(text))):
        return ""
    item, _, rest = text[header.end() :].partition("\n")
    return rest if _in_prompt(item, messages) else ""
