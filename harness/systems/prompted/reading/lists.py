"""Reading several labels from generated text: a set of classes, or the votes of a panel."""

import re

from harness.core.tasks import NO, Label
from harness.engines.refusals import is_refusal
from harness.systems.prompted.reading.answers import UNPARSED, Parsed, answer_in
from harness.systems.prompted.reading.text import DECOR, VALUE, read_label, stands_alone
from harness.systems.prompted.reading.vocabulary import Vocabulary, is_ordinary_word

_FINAL_CUE = re.compile(rf"final (?:answer|labels?|categor(?:y|ies)){DECOR}{{0,4}}:|respuesta final{DECOR}{{0,4}}:")
_LEAD_IN = re.compile(
    rf"{DECOR}*(?:(?:the |las )?(?:applicable |correct )?(?:answer|labels?|categor(?:y|ies|ias?)|respuesta|etiquetas?)"
    rf"(?: that appl(?:y|ies))?{DECOR}{{0,4}}(?::|=|is\b:?|are\b:?)"
    r"|(?:it|this|th(?:e|is) (?:meme|post|tweet)) (?:falls (?:under|into)|shows|contains|is)"
    r"(?: the categor(?:y|ies)(?: of)?)?:?)"
)
_BETWEEN = re.compile(rf"(?:{DECOR}|[\s,;.•&+-]|\b(?:and|y|e)\b|\d[.)]|(?<=\[)x)*")
_EXCLUDING = re.compile(r"[ ,;]*(?:but |and )?(?:not|nor|no) ")
_REASON = re.compile(rf"{DECOR}{{0,4}}(?::|—| - |\()[^\n]*")
_DOUBT = re.compile(r"\b(?:not|no|none|never|absent|n/a|maybe|possibly|might|may|could|unclear|unlikely)\b|n't|\?|\d")
_UNTICKED = re.compile(r"(?:\[ ?]|☐|✗) *\Z")
_BRACKETED = re.compile(r"\[([^\[\]]{1,400})\]")
_VOTER = re.compile(r"\A\W{0,4}(?:(?:annotator|anotador|label|vote|person) ?)?\d\b(?: ?\([^()]{0,80}\))?\W{0,4}")


def read_labels(text: str, words: Vocabulary, truncated: bool = False) -> Parsed:
    """A set of classes, in the vocabulary's order, or (NO,). The reply must be a list of them, or a form."""
    if is_refusal(text):
        return Parsed("refused")
    answer = answer_in(text, truncated)
    listing = _FINAL_CUE.split(answer.text)[-1].strip()
    verdicts, end = _listed(listing, words)
    explained = listing[end:].lstrip(" .*").startswith("\n\n") and not _goes_on_listing(listing[end:], words)
    is_form = listing.startswith("{") and not answer.cut_off
    if is_form:
        verdicts = _form(listing, words)
    elif not explained and (answer.cut_off or not _BETWEEN.fullmatch(listing, end)):
        return UNPARSED
    chosen, denied = ({label for label, applies in verdicts if applies is wanted} for wanted in (True, False))
    if chosen & denied or (NO in chosen and len(chosen) > 1):
        return UNPARSED
    if not chosen:  # every category denied is an answer too
        return Parsed("ok", ()) if denied and denied >= words.words.keys() - {NO} else UNPARSED
    return Parsed("ok", (NO,) if NO in chosen else tuple(label for label in words.words if label in chosen))


def _goes_on_listing(rest: str, words: Vocabulary) -> bool:
    mention = words.mention.search(rest)
    return bool(mention and not is_ordinary_word(mention) and not any(map(str.isalpha, rest[: mention.start()])))


def _listed(listing: str, words: Vocabulary) -> tuple[list[tuple[str, bool]], int]:
    """Each label at the start of the text with whether it applies, and where that list ends."""
    lead_in = _LEAD_IN.match(listing)
    verdicts: list[tuple[str, bool]] = []
    end, applies = lead_in.end() if lead_in else 0, True
    for mention in words.mention.finditer(listing, end):
        if mention.start() < end:
            continue
        gap = listing[end : mention.start()]
        if verdicts and _EXCLUDING.fullmatch(gap):
            applies = False
        elif not _BETWEEN.fullmatch(gap) or (is_ordinary_word(mention) and not stands_alone(mention)):
            break
        value, reason = VALUE.match(listing, mention.end()), _REASON.match(listing, mention.end())
        if not value and reason and _DOUBT.search(words.mention.sub(lambda m: m[0] * is_ordinary_word(m), reason[0])):
            break
        verdicts.append((words.label(mention), bool(value[1]) if value else applies and not _UNTICKED.search(gap)))
        end = max(
            found.end() for found in (value, reason and not (value and "," in reason[0]) and reason, mention) if found
        )
    return verdicts, end


def _form(listing: str, words: Vocabulary) -> list[tuple[str, bool]]:
    """A JSON object with a truth value for each category, or with one list of them."""
    if named := re.search(r"[\"'](?:labels?|categor(?:y|ies)|answer)[\"']\s*:\s*(\[[^\[\]]*]|\"[^\"]*\")", listing):
        if not named[1].strip("[] \n"):
            return [(label, False) for label in words.words]
        verdicts, end = _listed(named[1], words)
        return verdicts if _BETWEEN.fullmatch(named[1], end) else []
    keys = [m for m in words.mention.finditer(listing) if re.match(r"[\"']\s*:", listing[m.end() : m.end() + 8])]
    values = [VALUE.match(listing, key.end()) for key in keys]
    if any(value is None or listing[value.end() : value.end() + 1] in ("|", "/") for value in values):
        return []
    return [(words.label(key), bool(value[1])) for key, value in zip(keys, values, strict=True) if value]


def read_votes(text: str, words: Vocabulary, multi_label: bool, truncated: bool = False) -> list[Label]:
    """The labels of a reply that speaks for several annotators: bracketed, or one to a line or between commas."""
    answer = answer_in(text, truncated)
    pieces = _BRACKETED.findall(answer.text)
    if not pieces:
        pieces = re.split(r"[\n;]" if multi_label or "\n" in answer.text else r"[,;]", answer.text)
        pieces = pieces[:-1] if answer.cut_off else pieces
    if not multi_label:
        pieces = [part for piece in pieces for part in _split_list(piece, words)]
    read = read_labels if multi_label else read_label
    parsed = (read(_VOTER.sub("", piece.strip()), words) for piece in pieces if piece.strip())
    return [vote.label for vote in parsed if vote.label]


def _split_list(piece: str, words: Vocabulary) -> list[str]:
    only_labels = not any(map(str.isalpha, words.mention.sub("", piece))) and not re.search(r"[/|?]", piece)
    return words.mention.findall(piece) if only_labels else [piece]
