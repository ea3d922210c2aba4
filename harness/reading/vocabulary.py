"""The ways in which an answer can name each label."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from harness.core import NO, YES

_YES_WORDS = ("yes", "si", "true")
_NO_WORDS = ("no", "false")
_TOPICS = (
    ("sexist", "sexism", "sexista", "sexistas", "sexismo"),
    (
        "misogynous",
        "misogynistic",
        "misogynist",
        "misogyny",
        "misogino",
        "misogina",
        "misoginos",
        "misoginas",
        "misoginia",
    ),
)
_SYNONYMS = {
    "DIRECT": ("directo", "directa"),
    "REPORTED": ("reportado", "reportada"),
    "JUDGEMENTAL": ("judgmental",),
    "IDEOLOGICAL-INEQUALITY": ("ideological and inequality", "ideological & inequality"),
    "STEREOTYPING-DOMINANCE": ("stereotyping and dominance", "stereotyping & dominance"),
    "MISOGYNY-NON-SEXUAL-VIOLENCE": ("misogyny and non sexual violence", "non sexual violence"),
    "stereotype": ("stereotypes", "stereotyping"),
}
INVISIBLE = "_"  # stands for an accent or a zero-width character, which may come anywhere
_JOINER = r"[ _-]{0,3}"


class _Folding(dict[int, str]):
    """Lower case without accents or typography, one character for one, so that offsets survive."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character) == "Pd":
            plain = "—" if character in "—–" else "-"
        elif unicodedata.category(character) in ("Cf", "Mn") or character == "\xa0":
            plain = " " if character == "\xa0" else INVISIBLE
        elif character in "✅✔✓☑☒":
            plain = "✓"
        elif character in "❌✗✘❎✖":
            plain = "✗"
        elif unicodedata.category(character) == "So" and character not in "☐◁▷":
            plain = " "
        elif character in "‘’´":
            plain = "'"
        elif character in "“”«»":
            plain = '"'
        else:
            plain = unicodedata.normalize("NFKD", character)[0].lower()[0]
        self[code] = plain
        return plain


_FOLDING = _Folding()


def fold(text: str) -> str:
    return text.translate(_FOLDING)


def squeeze(text: str) -> str:
    """Letters and digits alone, for comparing spellings."""
    return "".join(filter(str.isalnum, fold(text)))


class Vocabulary:
    def __init__(self, words: Mapping[str, str], topic: str = "", synonyms: Mapping[str, str] | None = None) -> None:
        """`words` gives the prompt's word for each label; `topic` is what a plain yes would affirm."""
        self.words = dict(words)
        self.binary = set(words) == {YES, NO}
        phrases: dict[str, str] = {}
        yes, no = squeeze(words.get(YES, "")), squeeze(words.get(NO, ""))
        plain = yes in _YES_WORDS
        # With words such as SAFE and UNSAFE, a bare "yes" could mean either.
        if not self.binary or plain or no in (f"non{yes}", f"not{yes}", f"no{yes}"):
            phrases |= dict.fromkeys(_NO_WORDS, NO) | (dict.fromkeys(_YES_WORDS, YES) if self.binary else {})
            concept = fold(topic if plain or not self.binary else words[YES])
            for name in next((group for group in _TOPICS if concept in group), (concept,) if concept else ()):
                phrases |= {f"{negation} {name}": NO for negation in ("non", "not", "no")}
                phrases |= {name: YES} if self.binary else {}
        if not self.binary:
            phrases["none"] = NO
            phrases |= {fold(name): label for label in words for name in (label, *_SYNONYMS.get(label, ()))}
        phrases |= {fold(word): label for names in (synonyms or {}, words) for label, word in names.items()}
        self.label_of = {squeeze(phrase): label for phrase, label in phrases.items()}
        spellings = (_JOINER.join("_?".join(part) for part in re.findall(r"[^\W_]+", phrase)) for phrase in phrases)
        alternatives = "|".join(sorted(set(spellings), key=lambda spelling: (-len(spelling), spelling)))
        self.mention = re.compile(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])")
        self.labels_begun_by = lru_cache(4096)(self._labels_begun_by)  # every reply lists much the same rivals

    def label(self, mention: re.Match[str]) -> str:
        return self.label_of[squeeze(mention[0])]

    def asks_for(self, mention: re.Match[str]) -> bool:
        """Whether this is the prompt's own word, and not a synonym."""
        return squeeze(mention[0]) == squeeze(self.words.get(self.label(mention), ""))

    def _labels_begun_by(self, text: str) -> set[str]:
        """The labels that text could be the start of, preferring the prompt's own words to their synonyms."""
        start = squeeze(text)
        if not start:
            return set()
        if start in self.label_of:
            return {self.label_of[start]}
        declared = {label for label, word in self.words.items() if squeeze(word).startswith(start)}
        return declared or ({NO} if start == "not" and self.label_of.get("no") == NO else set())


def is_ordinary_word(mention: re.Match[str]) -> bool:
    """Words like 'no' or 'A' also occur in plain prose, so they count only where they stand alone."""
    word = mention[0].replace(INVISIBLE, "")
    return len(word) <= 3 or word in (*_YES_WORDS, *_NO_WORDS, "none")
