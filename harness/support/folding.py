"""One spelling for text that differs only in case, accents or typography."""

import unicodedata

INVISIBLE = "_"  # stands for an accent or a zero-width character, which may come anywhere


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
