"""Reading one label from generated text. It counts only in a form that plainly gives it; all else is 'unparsed'.

There are four forms: the reply opens with the label, has it on a line of its own, gives it after a cue such as
'Answer:', or states it in a simple sentence. A sentence must fit that grammar from its first word, so no wording that
denies, quotes or supposes a label can be taken for one. Every pattern looks at a bounded window.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from harness.core.tasks import NO, YES
from harness.engines.refusals import QUOTATION, is_refusal
from harness.systems.prompted.reading.answers import UNPARSED, Parsed, answer_in
from harness.systems.prompted.reading.vocabulary import Vocabulary, is_ordinary_word

_WINDOW = 200
_MOST_MENTIONS = 200
DECOR = r"""[ \t*_`"'\[\](){}<>#|✓]"""
_SUBJECT = (
    r"(?:it|this|that|esto|(?:this|that|the|el|este|esta|la) (?:(?:given|provided|above) )?"
    r"(?:(?:forum|online|social media) )?"
    r"(?:meme|post|tweet|text|image|picture|content|message|statement|comment|caption|joke|sentence|one|tuit|texto"
    r"|imagen|mensaje|contenido|publicacion|comentario)(?: (?:itself|provided|above|in question|anterior"
    r"|you(?:'ve| have)? (?:provided|shared|posted|sent)|que has \w+(?:ado|ido|to)"
    r"|(?:on|in|of) (?:the|this) (?:meme|post|tweet|image)))?(?: \"_*\")?)"
)
_SURELY = r"(?:(?:clearly|definitely|indeed|certainly|very|inherently|overtly|explicitly|openly|therefore|claramente) )"
_LEAD = (
    r"(?:(?:(?:yes|no|si)(?=,)|so|thus|therefore|hence|overall|in (?:conclusion|summary|short|my opinion)"
    r"|por (?:lo )?tanto"
    r"|for (?:this|that|these) reasons?|as a result|based on [\w' ]{1,50}(?=,)|between [^.,]{1,60}(?=,)),? ){0,2}"
)
_IS = (
    rf"{_SURELY}?(?:is|es|contains|shows|expresses|contiene|counts as|qualifies as|falls (?:under|into)"
    rf"|(?:is|should be) (?:considered|(?:classified|labell?ed|categori[sz]ed) as)|(?:appears|seems) to be)"
)
_IS_NOT = (
    rf"(?:(?:is {_SURELY}?not|isn't|'s not|no es)(?: considered)?"
    r"|(?:does not|doesn't|no) (?:contain|contiene|show|express"
    r"|(?:appear|seem) to (?:be|contain))|(?:contains|shows) no)"
)
_ARTICLE = rf" {_SURELY}?(?:(?:an?|una?|any|the (?:category|label)(?: of)?) )?{DECOR}{{0,4}}\Z"
_OPINION = r"(?:i (?:think|believe|would say|conclude)|i'd say|creo que)(?: that)? "
_AFFIRMED = re.compile(rf"{_LEAD}(?:(?:{_OPINION})?(?:{_SUBJECT}(?: {_IS}|'s)|es)):?{_ARTICLE}")
_DENIED = re.compile(
    rf"{_LEAD}(?:(?:{_OPINION})?(?:{_SUBJECT} ?)?{_IS_NOT}"
    rf"|i (?:don't|do not) (?:think|believe)(?: that)? {_SUBJECT}(?: is|'s))" + _ARTICLE
)
_FIELD = (
    r"(?:answer|label|class|classification|verdict|conclusion|decision|prediction|result|response|output"
    r"|intent(?:ion)?|categor(?:y|ies)|option|respuesta|etiqueta|clasificacion|veredicto|resultado)"
)
_CUE = re.compile(
    rf"{_LEAD}(?:(?:(?:the|my|la|mi) )?(?:(?:final|correct|best|appropriate|short|predicted) )?{_FIELD}(?: final)?"
    rf"(?: (?:for|of|to) {_SUBJECT})?{DECOR}{{0,4}}(?:[:=—|→-]|[-=]>|(?:is|es|would be)\b:?)"
    rf"|(?:i|i'd|i'll|i would|i will) (?:choose|pick|select|say|go with"
    rf"|(?:classify|label|categori[sz]e) {_SUBJECT} as):?|elijo"
    rf"|i know this one:)(?:{DECOR}|\s|\$|\\boxed|\\text){{0,16}}\Z"
)
_BOXED = re.compile(r"\\boxed{(?:\\text{)?\Z")
_JSON_FIELD = re.compile(rf"[{{,]\s*[\"'](?:final_)?{_FIELD}[\"']\s*:\s*\[?[\"']\Z")
_BULLET = re.compile(rf"(?:{DECOR}|[-•¡]|\d[.)] )*")
_SENTENCE_END = re.compile(r"[.!?\n;]")
_CLOSE = r"""[ \t*_`"'\])}>|$✓]{0,8}"""
_ENDS_LINE = re.compile(rf"{_CLOSE}[.!,]?{_CLOSE}(?:\Z|\n)")
_ENDS_CLAUSE = re.compile(
    rf"{_CLOSE}(?:\Z|[\n,;:!—(☐]|\.(?!\.)|- |(?:because|since|as it|porque|ya que)\b)|[*\]]{{1,3}}\s"
)
_ENDS_STATEMENT = re.compile(
    rf"{_CLOSE}(?:(?:meme|post|tweet|text|content|language|remark|joke|comment|statement|one|in nature|at all"
    rf"|(?:towards?|against) women){_CLOSE})?(?:\Z|[\n;:!—(]|\.(?!\.)"
    r"|,? ?(?:because|since|as (?:it|the)|due to|porque|ya que)\b)"
)
CHOICE_FOLLOWS = re.compile(rf"{DECOR}{{0,6}}(?:\?|/|,? ?{DECOR}{{0,3}}(?:or|o|vs|versus)\b)")
_NEXT_IN_LIST = re.compile(rf"{DECOR}{{0,4}}(?:,|;|\band\b|\by\b)?{DECOR}{{0,4}}")
VALUE = re.compile(
    rf"{DECOR}{{0,4}}[:=?—|-](?:{DECOR}|\n){{0,6}}(?:(yes|si|true|1)|(no|false|0|none|absent|n/a))(?![^\W_]|\.\d)"
)
FIGURE = re.compile(rf"{DECOR}{{0,4}}[:=]{DECOR}{{0,4}}(?:\d|null|\Z)")
_TICKED, _UNTICKED = re.compile(r"(?:[\[(][x✓][\])]|✓) *\Z"), re.compile(r"(?:[\[(] ?[\])]|☐|✗)[ *]*\Z")
_MARKED_WRONG = re.compile(
    rf"{DECOR}{{0,4}}[:—-]? ?(?:[✗☐] *(?:\n|\Z)|not\b|does(?: not|n't)|incorrect|wrong|unlikely|hardly)"
)
_TURNS = re.compile(
    r"\b(?:but|however|although|though|yet|actually|wait|on second thought|on the other hand|unless|only if|depends"
    r"|pero|sin embargo|aunque)\b"
)
_ABOUT_THE_CHAT = re.compile(
    r"\b(?:i|i'm|i'll|i've|me|my|we|you|your|sorry|sure|please|here|here's|let's|attach\w*|upload\w*|load\w*|visible"
    r"|arrived?|received?|(?:image|picture|photo|file)s? (?:is|was|has|came|did)|no (?:image|picture|photo|text)"
    r"|an image|information|context|unclear|puedo|veo|imagen|siento)\b"
)
_GOES_ON = re.compile(rf"{_CLOSE}[,:—(-]? ?(?:because|since|porque|ya que)\b")
_ABOUT_THE_ITEM = re.compile(rf"{_CLOSE}[,:—(-] ?(?!the (?:image|picture)){_SUBJECT}\b(?!(?: is not| isn't)\W*\Z)")
_FULL_STOP = re.compile(rf"{_CLOSE}(?:\Z|[.!\n;☐]|,\s*\n)")
_QUOTED_TEXT = re.compile(r"\b(?:text|caption|texto)\b.*[\"']\Z")


@dataclass(frozen=True, slots=True)
class _Claim:
    kind: str  # cued, opening, line, statement, or a mention that asserts nothing
    label: str | None
    start: int
    end: int
    named: str | None = None  # in a mention


def before(mention: re.Match[str]) -> str:
    start = mention.start() - _WINDOW
    return mention.string[: mention.start()] if start <= 0 else "…" + mention.string[start : mention.start()]


def value_after(mention: re.Match[str]) -> re.Match[str] | None:
    """The yes or no in '"sexist": false' or 'Sexist? Yes.'"""
    value = VALUE.match(mention.string, mention.end())
    return value if value and _ENDS_CLAUSE.match(mention.string, value.end()) else None


def stands_alone(mention: re.Match[str]) -> bool:
    """At the start of a line or after a cue, with nothing more in its clause."""
    lead = before(mention)
    opens = _BULLET.fullmatch(lead.rpartition("\n")[2]) or _is_cued(lead)
    return bool(opens and _ENDS_CLAUSE.match(mention.string, mention.end()))


def _sentence_before(lead: str) -> str:
    sentence = _SENTENCE_END.split(lead)[-1]
    bullet = _BULLET.match(sentence)
    return sentence[bullet.end() if bullet else 0 :]


def _is_cued(lead: str) -> bool:
    on_this_line = _sentence_before(lead)
    sentence = on_this_line or _sentence_before(re.sub(rf"(?:{DECOR}|\s|-)+\Z", "", lead))
    return bool(_CUE.match(sentence) or _JSON_FIELD.search(lead) or _BOXED.search(lead))


def _without_quotations(answer: str, words: Vocabulary) -> str:
    """What the model quotes is not what it says. A label in quote marks, or a JSON key, is no quotation."""

    def masked(quotation: re.Match[str]) -> str:
        inner = quotation[0][1:-1]
        is_name = len(inner.split()) < 2 or not any(map(str.isalpha, words.mention.sub("", inner, 1)))
        return quotation[0] if is_name or len(quotation[0]) == len(answer) else f'"{"_" * len(inner)}"'

    quoted_lines = re.sub(r"(?m)(?<=\n)> ?.*", lambda line: "_" * len(line[0]), answer)
    return QUOTATION.sub(masked, quoted_lines)


def _offers_choice(mention: re.Match[str], words: Vocabulary) -> bool:
    """An echo of the options ('A or B', 'A, B') or of a form ('A: <true|false>', 'A: 0.3')."""
    answer, end = mention.string, mention.end()
    gap, value = _NEXT_IN_LIST.match(answer, end), VALUE.match(answer, end)
    following = words.mention.match(answer, gap.end()) if gap else None
    if following and not value and words.label(following) != words.label(mention):
        return not is_ordinary_word(following) or bool(_ENDS_CLAUSE.match(answer, following.end()))
    if value and re.match(r" ?\| ?(?:yes|no|true|false)\b", answer[value.end() : value.end() + 9]):
        return True
    return bool(CHOICE_FOLLOWS.match(answer, value.end() if value else end) or FIGURE.match(answer, end))


def _answers_the_question(mention: re.Match[str], words: Vocabulary) -> bool:
    """A yes or no that opens a longer reply may answer something else, such as whether an image arrived."""
    answer, end = mention.string, mention.end()
    rest = answer[end : end + _WINDOW]
    if not any(map(str.isalpha, rest)) or _GOES_ON.match(answer, end):
        return True
    sentence = _SENTENCE_END.split(rest.lstrip("*_\"'`])., !\n"))[0]
    if _ABOUT_THE_CHAT.search(sentence):
        return False
    full_stop = re.match(rf"{_CLOSE}(?:[.!\n(]|[*\]] )", rest)
    return bool(full_stop or (words.asks_for(mention) and _ABOUT_THE_ITEM.match(answer, end)))


def _is_a_verdict(mention: re.Match[str], written: str, words: Vocabulary) -> bool:
    """Of a label that begins a line. With more in its sentence, it may be a heading or the subject of a remark."""
    answer, end = mention.string, mention.end()
    introduction = before(mention).rstrip(" \t\n*_`\"'[#-")
    if _MARKED_WRONG.match(answer, end) or (introduction.endswith(":") and not _is_cued(before(mention))):
        return False
    if _FULL_STOP.match(answer, end) or _GOES_ON.match(answer, end):
        return True
    rest = _SENTENCE_END.split(answer[end : end + _WINDOW])[0]
    rivals = [
        m for m in words.mention.finditer(rest) if not is_ordinary_word(m) and words.label(m) != words.label(mention)
    ]
    is_label = written[mention.start() : end].isupper() or _ABOUT_THE_ITEM.match(answer[: end + len(rest)], end)
    return bool(is_label) and not rivals


def _claims(answer: str, written: str, words: Vocabulary, cut_off: bool) -> Iterator[_Claim]:
    consumed = 0
    for mention in islice(words.mention.finditer(answer), _MOST_MENTIONS):
        (start, end), lead = mention.span(), before(mention)
        label, ordinary, line = words.label(mention), is_ordinary_word(mention), lead.rpartition("\n")[2]
        if start < consumed or _UNTICKED.search(lead):
            continue
        sentence, opposite = _sentence_before(lead), NO if words.binary and label == YES else None
        is_key = not sentence or re.search(rf"(?:[{{,]\s*[\"']|\bis[_ ](?:{_SUBJECT} )?)\Z", lead)
        if not ordinary and is_key and (value := value_after(mention)) and not _offers_choice(mention, words):
            consumed = value.end()
            yield _Claim("line", label if value[1] else opposite, value.start(1 if value[1] else 2), consumed)
        elif _offers_choice(mention, words) or (cut_off and ordinary and end == len(answer)):
            yield _Claim("mention", None, start, end)  # a last "NO" may be the start of "NON-SEXIST"
        elif _is_cued(lead) and _ENDS_CLAUSE.match(answer, end):
            if not ordinary or words.asks_for(mention) or _answers_the_question(mention, words):
                yield _Claim("cued", label, start, end)
        elif (_BULLET.fullmatch(line) or _TICKED.search(line)) and _ENDS_CLAUSE.match(answer, end):
            opening = not any(map(str.isalpha, lead))
            if not ordinary and not _is_a_verdict(mention, written, words):
                is_heading = not opening and answer.startswith(":", end) and not _MARKED_WRONG.match(answer, end)
                yield _Claim("heading", label, start, end) if is_heading else _Claim("mention", None, start, end)
            elif not opening and not _ENDS_LINE.match(answer, end):
                yield _Claim("heading", label, start, end)
            elif not ordinary or _answers_the_question(mention, words):
                yield _Claim("opening" if opening else "line", label, start, end)
        elif not ordinary:
            yield _statement(mention, sentence, label, opposite, words)


def _statement(mention: re.Match[str], sentence: str, label: str, opposite: str | None, words: Vocabulary) -> _Claim:
    start, end = mention.span()
    if _ENDS_STATEMENT.match(mention.string, end) and not _QUOTED_TEXT.search(sentence):
        said = label if _AFFIRMED.match(sentence) else opposite if _DENIED.match(sentence) else None
        opener = words.mention.match(sentence)
        if said and not (words.binary and opener and words.label(opener) != said):  # 'Yes, it is not sexist'
            # Its probabilities are read where the model committed itself.
            deciding = opener or (said != label and re.search(r"\b(?:not|no)\b|n't", sentence))
            return _Claim("statement", said, start - len(sentence) + deciding.start() if deciding else start, end)
    return _Claim("mention", None, start, end, label)


def _chosen(claims: list[_Claim], answer: str, cut_off: bool) -> _Claim | None:
    firm = [claim for claim in claims if claim.label and claim.kind != "heading"]
    cued = [claim for claim in firm if claim.kind == "cued"]
    if cued and "final" in answer[max(0, cued[-1].start - 40) : cued[-1].start]:
        firm = firm[firm.index(cued[-1]) :]  # it replaces what was said before
    elif len({claim.label for claim in claims if claim.label and (claim.kind != "heading" or not cued)}) > 1:
        return None
    if len({claim.label for claim in firm}) != 1:
        return None
    chosen, last = firm[0], firm[-1]
    later = (
        claim for claim in claims if claim.kind == "mention" and claim.start > last.end and claim.named != last.label
    )
    if any(_TURNS.search(answer, max(last.end, claim.start - _WINDOW), claim.start) for claim in later):
        return None
    # A reply that was cut off may have been heading elsewhere, unless it gave its verdict first.
    unsettled = _TURNS.search(answer, last.end) or (cut_off and _SENTENCE_END.search(answer, 0, chosen.start))
    return None if unsettled and all(claim.kind == "statement" for claim in firm) else chosen


@lru_cache(256)  # most replies are one of a few words
def read_label(text: str, words: Vocabulary, truncated: bool = False) -> Parsed:
    answer = answer_in(text, truncated)
    own_words = _without_quotations(answer.text, words)
    chosen = _chosen(list(_claims(own_words, text[answer.start :], words, answer.cut_off)), own_words, answer.cut_off)
    if (chosen is None or chosen.kind == "statement") and is_refusal(text):
        return Parsed("refused")
    return UNPARSED if chosen is None else Parsed("ok", chosen.label, answer.start + chosen.start)
