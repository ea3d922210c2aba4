"""A reply that repeats items from its prompt, so that a label in it may not be the model's answer."""

from harness.core.requests import Request
from harness.engines.reasoning import final_part
from harness.support.folding import fold, squeeze
from harness.systems.prompted.reading.answers import NEXT_ITEM, answer_in


def _in_prompt(text: str, asked: Request) -> bool:
    return bool(squeeze(text)) and squeeze(text) in squeeze("".join(asked.texts))


def copies_an_example(reply: str, asked: Request) -> bool:
    """It opens with an item and a label that the prompt already gave."""
    text = answer_in(reply).text
    return bool(NEXT_ITEM.match(f"\n{text}")) and _in_prompt(text, asked)


def after_restating(reply: str, asked: Request) -> str:
    """What follows where the reply goes back to an item of the prompt, and not on to one that it invents."""
    text = final_part(reply)[0].strip()
    if not (header := NEXT_ITEM.search(fold(text))):
        return ""
    item, _, rest = text[header.end() :].partition("\n")
    return rest if _in_prompt(item, asked) else ""
