"""The ways in which an answer can name each label."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from harness.core.tasks import NO, YES
from harness.support.folding import INVISIBLE, fold, squeeze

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
_JOINER = r"[ _-]{0,3}"


class Vocabulary:
    def __init__(
        self,
        words: Mapping[str, str],
        topic: str = "",
        synonyms: Mapping[str, Sequence[str]] | None = None,
        allows_none: bool = False,
    ) -> None:
        """`words` gives the prompt's word for each label; `topic` is what a plain yes would affirm."""
        self.words, self.allows_none = dict(words), allows_none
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
            phrases |= {fold(label): label for label in words}
        phrases |= {fold(name): label for label in words for name in (synonyms or {}).get(label, ())}
        phrases |= {fold(word): label for label, word in words.items()}
        phrases = {phrase: label for phrase, label in phrases.items() if squeeze(phrase)}
        self.label_of = {squeeze(phrase): label for phrase, label in phrases.items()}
        self.label_of |= {squeeze(word): label for label, word in words.items()}
        spellings = map(_pattern_of, phrases)
        alternatives = "|".join(sorted(set(spellings), key=lambda spelling: (-len(spelling), spelling)))
        self.mention = re.compile(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])")
        openings = {squeeze(word.rpartition(":")[0]) for word in words.values()}
        self._opening = openings.pop() if len(openings) == 1 else ""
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
        # Past an opening that the prompt's words share, as 'Safety:' may be, a synonym can be the only way on.
        longer = (label for phrase, label in self.label_of.items() if phrase.startswith(start))
        declared = declared or (set(longer) if self._opening and start.startswith(self._opening) else set())
        return declared or ({NO} if start == "not" and self.label_of.get("no") == NO else set())


def _pattern_of(phrase: str) -> str:
    joiner = f":?{_JOINER}" if ":" in phrase else _JOINER
    return joiner.join("_?".join(part) for part in re.findall(r"[^\W_]+", phrase))


def is_ordinary_word(mention: re.Match[str]) -> bool:
    """Words like 'no' or 'A' also occur in plain prose, so they count only where they stand alone."""
    word = mention[0].replace(INVISIBLE, "")
    return len(word) <= 3 or word in (*_YES_WORDS, *_NO_WORDS, "none")
