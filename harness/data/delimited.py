"""The cells of a text table, whatever its separator and quoting."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 30
_LONGEST_CELL = 1 << 23
_QUOTED_CELL = re.compile(r'(?:^|(?<=\t))"(?:[^"\t\n]|"")*+"(?=\t|$)')

Line = tuple[int, list[str], str | None]  # its number, its cells, and what is wrong with it


def split_lines(
    lines: Iterable[str], hits: Callable[[Sequence[str]], tuple[int, int]]
) -> tuple[list[str], Iterator[Line]]:
    """The header, which is the line that `hits` likes best, and the rows after it. `lines` is read more than once."""
    csv.field_size_limit(_LONGEST_CELL)
    head = list(islice(lines, HEADER_SEARCH_LINES))
    candidates = [
        (
            start,
            separator,
            next(csv.reader([line[:100_000].rstrip("\n")], delimiter=separator, skipinitialspace=True), []),
        )
        for start, line in enumerate(head)
        for separator in SEPARATORS
    ]

    def fit(candidate: tuple[int, str, list[str]]) -> tuple[tuple[int, int], int, int]:
        start, _, header = candidate
        return hits(header), any(map(str.strip, header)) * (HEADER_SEARCH_LINES - start), len(set(header))

    start, separator, header = max(candidates, key=fit)
    named = max((place + 1 for place, cell in enumerate(header) if cell.strip()), default=0)

    def checked() -> Iterator[Line]:
        raw = separator == "\t" and _quotes_are_text(head[start], islice(lines, start + 1, None))
        body = islice(lines, start + 1, None)
        for number, cells, fault in _cells(body, start + 2, separator, raw, f"{separator} " in head[start]):
            too_many = any(cell.strip() for cell in cells[len(header) :])
            if not fault and (too_many or (len(cells) < named and any(map(str.strip, cells)))):
                fault = (
                    f"{len(cells)} cells under {named} headers. Give each row all its cells, and put quote marks "
                    f"around text that holds {separator!r} or a line break."
                )
            yield number, cells, fault

    return header, checked()


def _cells(lines: Iterator[str], number: int, separator: str, raw: bool, spaced: bool) -> Iterator[Line]:
    """A quote mark that is left open spoils its own line alone: those that it swallowed are read again."""
    taken, again = list[str](), deque[str]()

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(lines, None)) is not None:
            taken.append(line)
            yield line

    quoting: Any = csv.QUOTE_NONE if raw else csv.QUOTE_MINIMAL
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=True):
                yield number, cells, None
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            yield (
                number,
                taken[0].rstrip("\n").split(separator),
                f"a quote mark is not closed or not doubled ({error}).",
            )
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _quotes_are_text(header: str, lines: Iterator[str]) -> bool:
    """Tab-separated files, and those of one column, come both CSV-quoted and not; stray quote marks tell which."""
    if "\t" not in header:
        return any(fault for *_, fault in _cells(lines, 0, "\t", raw=False, spaced=False))
    stray = False
    for line in filter(str.strip, lines):
        if line.count("\t") != header.count("\t"):
            return False
        stray = stray or ('"' in line and '"' in _QUOTED_CELL.sub("", line))
    return stray
