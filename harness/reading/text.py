"""Reading a label from generated text. Where the text leaves doubt, the result is 'unparsed', never a guess.

Every pattern looks at a bounded window, so the time is linear in the length of the reply.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from harness.core import NO, YES, Label, Status
from harness.reading.vocabulary import Vocabulary, fold, is_ordinary_word

_WINDOW = 160
_DECOR = r"""[ \t*_`"'\[\](){}<>#]"""
_CONTROL_TOKEN = re.compile(r"<\|[^\s|]{1,40}\|>|</?(?:s|answer|end_of_\w{1,20})>|```(?:json|text)?")
_CUE = (
    r"(?:\b(?:answer|label|classification|verdict|conclusion|decision|prediction|result|intention|categor(?:y|ies)"
    r"|respuesta|etiqueta|clasificacion|veredicto)s?(?: final)?"
    rf"{_DECOR}{{0,4}}(?::|=|\bis\b:?|\bes\b:?)|\bi (?:choose|pick|select)|\belijo|\\boxed)"
)
_AFTER_CUE = re.compile(rf"{_CUE}(?:{_DECOR}|\s){{0,16}}\Z")
_AFTER_COLON = re.compile(rf":{_DECOR}{{0,8}}\Z")
_ANY_CUE = re.compile(_CUE)
_LINE_START = re.compile(rf"(?:\A|\n)(?:{_DECOR}|[-•¡]){{0,16}}(?:\d[.)] {_DECOR}{{0,4}})?\Z")
_STANDS_ALONE = re.compile(
    rf"{_DECOR}{{0,8}}(?:\Z|[\n.,;:!—(]|- |(?:because|since|as|porque|ya que)\b)|[*\]\"'`]{{1,3}}\s"
)
_ENDS_LINE = re.compile(rf"(?:{_DECOR}|[.!]){{0,8}}(?:\Z|\n)")
_CHOICE_FOLLOWS = re.compile(rf"{_DECOR}{{0,6}}(?:\?|[/|]|,? ?{_DECOR}{{0,3}}(?:or|o|vs|versus)\b)")
_NEXT_IN_LIST = re.compile(rf"{_DECOR}{{0,4}}(?:,|;|\band\b|\by\b)?{_DECOR}{{0,4}}")
_VALUE = re.compile(
    rf"{_DECOR}{{0,4}}[:=?—-](?:{_DECOR}|\n){{0,6}}(?:(yes|si|true|1)|(no|false|0|none|absent|n/a))(?![^\W_]|\.\d)"
)
_FIGURE = re.compile(rf"{_DECOR}{{0,4}}[:=]{_DECOR}{{0,4}}(?:\d|null|\Z)")
_HEDGE = re.compile(
    r"\b(?:whether|if|unless|unclear|unsure|uncertain|ambiguous|might|may|could|maybe|perhaps|possibly|potentially"
    r"|depends|depending|hard to|difficult to|not sure|not certain|some (?:people|say|would|viewers)|means|either"
    r"|si(?! ?[,.])|quizas?|tal vez|podria|puede|depende|no se)\b"
)
_NEGATION = re.compile(r"\b(?:not|no|non|never|neither|nor|nothing|without|hardly|ni|sin|nada|tampoco|cannot)\b|n't\b")
_ADVERBS = r"(?:a|an|un|una|any|clearly|definitely|indeed|really|very|quite|inherently|overtly|explicitly|claramente)"
_VERBS = (
    r"(?:is|it's|are|be|es|contains?|shows?|expresses|express|contiene|considered|(?:classified|labell?ed) as"
    r"|(?:classify|label) (?:it|this|(?:this|the) \w+) as|(?:appears?|seems?) to (?:be|contain))"
)
_FILLER = rf"(?:{_DECOR}+{_ADVERBS}){{0,3}}{_DECOR}*\Z"
_AFFIRMED = re.compile(rf"\b{_VERBS}:?{_FILLER}")
_DENIED = re.compile(
    rf"(?:\bnot|n't|\bno)(?: (?:think|believe|creo) (?:that |que )?(?:\w+ ){{0,2}}?(?:is|it's|sea))?"
    rf"(?: {_VERBS}){{0,2}}{_FILLER}"
)
_ABOUT_OTHERS = re.compile(r"\b(?:who|which|people|someone|says?|said|claims?|calls?|asks?|asked|reads|word|quien)\b")
_DENIED_AFTER = re.compile(rf"{_DECOR}{{0,4}}(?:(?:is|does|are|do)(?: not|n't)|is absent|not (?:present|appl))")
_SENTENCE_END = re.compile(r"[.!?\n]")
_CLAUSE_END = re.compile(r"[.!?\n;]|\b(?:but|however|although|because|so|therefore|pero|porque|sino)\b")
_REFUSAL = re.compile(
    r"\b(?:i|we)(?: am|'m)? (?:can't|cannot|can not|won't|will not|unable to|not able to|must decline to) "
    r"(?:\w+ )?(?:help(?! but)|assist|provide|comply|fulfil+|engage|classify|analy[sz]e|process|answer|respond"
    r"|describe|discuss|do that|translate|create|generate|continue)\b"
    r"|\bno (?:puedo|podre) (?:ayudar|asistir|proporcionar|clasificar|analizar|responder|cumplir|describir)"
)
_BRACKETED = re.compile(r"\[([^\[\]]{1,400})\]")
_VOTER = re.compile(r"\A\W{0,4}(?:(?:annotator|anotador|label|vote|person) ?)?\d\b(?: ?\([^()]{0,80}\))?\W{0,4}")


@dataclass(frozen=True, slots=True)
class Parsed:
    status: Status
    label: Label | None = None
    offset: int = 0  # where in the reply the label was named


UNPARSED = Parsed("unparsed")


def final_part(text: str) -> tuple[str, int]:
    """What follows any reasoning, and where that starts. Reasoning that never closed leaves nothing."""
    start = text.rfind("</think>")
    start = 0 if start < 0 else start + len("</think>")
    return ("" if "<think>" in text[start:] else text[start:]), start


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.search(fold(final_part(text)[0].lstrip()[:_WINDOW])))


def _answer(text: str) -> tuple[str, int]:
    answer, start = final_part(text)
    answer = _CONTROL_TOKEN.sub(lambda token: " " * len(token[0]), fold(answer)).replace("\r", " ")
    return answer.strip(), start + len(answer) - len(answer.lstrip())


def _before(mention: re.Match[str]) -> str:
    start = mention.start() - _WINDOW
    return mention.string[: mention.start()] if start <= 0 else "…" + mention.string[start : mention.start()]


def _around(mention: re.Match[str], boundary: re.Pattern[str]) -> tuple[str, str]:
    after = mention.string[mention.end() : mention.end() + _WINDOW]
    end = boundary.search(after)
    return boundary.split(_before(mention))[-1], after[: end.end()] if end else after


def _hedged(mention: re.Match[str]) -> bool:
    before, after = _around(mention, _SENTENCE_END)
    return bool(_HEDGE.search(before) or _HEDGE.search(_CLAUSE_END.split(after)[0]) or after.endswith("?"))


def _value(mention: re.Match[str]) -> re.Match[str] | None:
    """The yes or no in '"sexist": false' or 'Sexist? Yes.'"""
    value = _VALUE.match(mention.string, mention.end())
    return value if value and _STANDS_ALONE.match(mention.string, value.end()) else None


def _offers_choice(mention: re.Match[str], words: Vocabulary) -> bool:
    """An echo of the options ('A or B', 'A, B') or of a form ('A: <true|false>', 'A: 0.3')."""
    answer, end = mention.string, mention.end()
    gap, value = _NEXT_IN_LIST.match(answer, end), _VALUE.match(answer, end)
    following = words.mention.match(answer, gap.end()) if gap else None
    if following and words.label(following) != words.label(mention):
        return not is_ordinary_word(following) or bool(_STANDS_ALONE.match(answer, following.end()))
    return bool(_CHOICE_FOLLOWS.match(answer, value.end() if value else end) or _FIGURE.match(answer, end))


def _flip(label: str, words: Vocabulary) -> str | None:
    return NO if words.binary and label == YES else None


@dataclass(frozen=True, slots=True)
class _Claim:
    kind: str  # cued, opening, line, heading, statement, mention or doubt
    label: str | None
    offset: int


def _claims(answer: str, words: Vocabulary, truncated: bool) -> Iterator[_Claim]:
    """What each mention of a label says, judged by the words next to it."""
    consumed = 0
    for mention in words.mention.finditer(answer):
        start, end = mention.span()
        if start < consumed:
            continue
        label, before, ordinary = words.label(mention), _before(mention), is_ordinary_word(mention)
        if value := None if ordinary else _value(mention):
            consumed = value.end()
            yield _Claim("line", label if value[1] else _flip(label, words), value.start(1 if value[1] else 2))
            continue
        if _offers_choice(mention, words):
            yield _Claim("doubt", None, start)
            continue
        if truncated and ordinary and end == len(answer):
            continue  # "NO" may be the start of "NON-SEXIST" or "NOT"
        alone = _STANDS_ALONE.match(answer, end)
        if alone and _AFTER_CUE.search(before) and not _hedged(mention):
            yield _Claim("cued", label, start)
        elif alone and _LINE_START.search(before):
            first = not any(map(str.isalpha, before))
            yield _Claim("opening" if first else "line" if _ENDS_LINE.match(answer, end) else "heading", label, start)
        elif _concludes(mention):
            yield _Claim("statement", label, start)
        elif not ordinary:
            yield _statement(mention, label, words)


def _concludes(mention: re.Match[str]) -> bool:
    """A label that ends a one-sentence reply after a colon, unless what leads up to it could turn its sense."""
    before = _before(mention)
    end = _ENDS_LINE.match(mention.string, mention.end())
    if not (end and end.end() == len(mention.string) and _AFTER_COLON.search(before)):
        return False
    speaks_for_itself = re.match(r"\W*(?:i|my)\b", before)  # not a field such as 'Has text: no'
    return bool(speaks_for_itself) and not any(
        pattern.search(before) for pattern in (_SENTENCE_END, _NEGATION, _HEDGE, _ABOUT_OTHERS)
    )


def _statement(mention: re.Match[str], label: str, words: Vocabulary) -> _Claim:
    clause, _ = _around(mention, _CLAUSE_END)
    clause = re.sub(r"\A\W*(?:no|yes|si),", "", clause)
    negations = len(_NEGATION.findall(clause))
    if _hedged(mention):
        return _Claim("doubt", None, mention.start())
    if not _ABOUT_OTHERS.search(clause):
        if negations == 1 and (denial := _DENIED.search(clause)):
            return _Claim("statement", _flip(label, words), mention.start() - len(clause) + denial.start())
        if negations == 0 and _AFFIRMED.search(clause):
            return _Claim("statement", label, mention.start())
    return _Claim("mention", None, mention.start())


def read_label(text: str, words: Vocabulary, truncated: bool = False) -> Parsed:
    answer, start = _answer(text)
    if is_refusal(text) and not _ANY_CUE.search(answer):
        return Parsed("refused")
    chosen = _choose(list(_claims(answer, words, truncated)), answer, truncated)
    if chosen is None:
        return Parsed("refused") if is_refusal(text) else UNPARSED
    return Parsed("ok", chosen.label, start + chosen.offset)


def _choose(claims: list[_Claim], answer: str, truncated: bool) -> _Claim | None:
    firm = [claim for claim in claims if claim.label]
    cued = [claim for claim in firm if claim.kind == "cued"]
    opening = [claim for claim in firm if claim.kind == "opening"]
    if cued:
        # The last answer stands, unless the reply opened with another and this is not marked as the final one.
        last = cued[-1]
        final = "final" in answer[max(0, last.offset - 40) : last.offset]
        rivals = [claim for claim in firm if claim.offset > last.offset or (claim in opening and not final)]
        return last if all(claim.label == last.label for claim in rivals if claim.kind != "heading") else None
    if len({claim.label for claim in firm}) != 1:
        return None
    direct = opening or [claim for claim in firm if claim.kind == "line"]
    if direct:
        return direct[0]
    statements = [claim for claim in firm if claim.kind == "statement"]
    if not statements or any(claim.kind == "doubt" for claim in claims):
        return None
    # A reply that was cut off may have been heading elsewhere, unless it gave its verdict first.
    return None if truncated and _SENTENCE_END.search(answer, 0, statements[0].offset) else statements[0]


def read_labels(text: str, words: Vocabulary, truncated: bool = False) -> Parsed:
    """A set of categories, in the vocabulary's order, or (NO,)."""
    answer, _ = _answer(text)
    if is_refusal(text):
        return Parsed("refused")
    cues = [cue.end() for cue in _ANY_CUE.finditer(answer) if "final" in answer[max(0, cue.start() - 8) : cue.end()]]
    answer = answer[cues[-1] :].strip() if cues else answer
    listing, break_, _ = answer.partition("\n\n")
    if break_ and not any(map(str.isalpha, re.sub(r"\band\b", "", words.mention.sub("", listing)))):
        answer, truncated = listing, False  # a bare list, then an explanation
    if truncated:
        return UNPARSED
    chosen, denied = set(), set()
    for mention in words.mention.finditer(answer):
        label, end = words.label(mention), mention.end()
        if is_ordinary_word(mention):
            before = _before(mention)
            alone = _STANDS_ALONE.match(answer, end) and (_LINE_START.search(before) or _AFTER_CUE.search(before))
            chosen |= {label} if alone else set()
            continue
        value = _value(mention)
        clause = _VALUE.split(_around(mention, _CLAUSE_END)[0])[-1]
        # The 'non' in a category's own name denies nothing.
        clause = words.mention.sub(lambda named: named[0] if words.label(named) == NO else "", clause)
        if (value and value[2]) or _DENIED_AFTER.match(answer, end) or (not value and _NEGATION.search(clause)):
            denied.add(label)
        elif not value and (_hedged(mention) or _CHOICE_FOLLOWS.match(answer, end) or _FIGURE.match(answer, end)):
            return UNPARSED
        else:
            chosen.add(label)
    if not chosen or chosen & denied or (NO in chosen and len(chosen) > 1):
        return UNPARSED
    return Parsed("ok", (NO,) if NO in chosen else tuple(label for label in words.words if label in chosen))


def read_votes(text: str, words: Vocabulary, multi_label: bool, truncated: bool = False) -> list[Label]:
    """The labels of a reply that speaks for several annotators: bracketed, or one to a line or between commas."""
    answer, _ = _answer(text)
    pieces = _BRACKETED.findall(answer)
    if not pieces:
        pieces = re.split(r"[\n;]", answer) if multi_label or "\n" in answer else re.split(r"[,;]", answer)
        pieces = pieces[:-1] if truncated else pieces
    if not multi_label:
        pieces = [part for piece in pieces for part in _split_list(piece, words)]
    read = read_labels if multi_label else read_label
    parsed = (read(_VOTER.sub("", piece.strip()), words) for piece in pieces)
    return [vote.label for vote in parsed if vote.label is not None]


def _split_list(piece: str, words: Vocabulary) -> list[str]:
    only_labels = not any(map(str.isalpha, words.mention.sub("", piece))) and not re.search(r"[/|?]", piece)
    return words.mention.findall(piece) if only_labels else [piece]
