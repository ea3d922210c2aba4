"""Tables as people save them, read into rows of text. No cell ever becomes a number or a missing value."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.datasets.sheets import cell_text, format_of, parquet_records, text_lines, workbook_sheets
from harness.errors import InputError, listing
from harness.files import json_lines

SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 30
_QUOTED_CELL = re.compile(r'(?:^|(?<=\t))"(?:[^"\t\n]|"")*+"(?=\t|$)', re.MULTILINE)
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0+|(?:[.,]0+)?e\+?0+)")
TRUTH = {
    **dict.fromkeys(("1", "yes", "y", "true", "sí", "si", "verdadero"), True),
    **dict.fromkeys(("0", "no", "n", "false", "falso"), False),
}

Columns = Mapping[str, Sequence[str]]  # our name for a column -> the headers it may go by


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    number: int
    cells: Mapping[str, str]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, row {self.number}: {cause}")

    def value(self, column: str) -> str:
        return self.cells.get(column, "").strip()

    def flag(self, column: str) -> bool:
        result = truth(self.value(column))
        if result is None:
            raise self.error(f"{column} is '{self.value(column)}', but must be 0 or 1.")
        return result


def folded(value: object) -> str:
    """One spelling for headers and labels that differ only in case, spacing or a spreadsheet's '.0'."""
    text = str(value).strip().casefold()
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return " ".join(text.replace("_", " ").replace("-", " ").split()) if text[:1].isalpha() else text


def truth(value: str) -> bool | None:
    return TRUTH.get(folded(value))


def read_rows(
    path: Path,
    columns: Columns,
    required: Sequence[str],
    encoding: str | None = None,
    sheet: str | None = None,
    keep_others: bool = False,
) -> list[Row]:
    """With `keep_others`, columns that were not asked for are there too, under their `folded` headers."""
    layout, kind = _Layout(path, columns, required, keep_others), format_of(path)
    if kind in (".jsonl", ".ndjson"):
        return _from_records(layout, json_lines(text_lines(path, encoding), path))
    if kind == ".parquet":
        return _from_records(layout, enumerate(parquet_records(path), 1))
    if kind in (".xlsx", ".xlsm"):
        return _from_workbook(layout, sheet)
    return _from_delimited(layout, text_lines(path, encoding))


def read_headless(path: Path) -> list[tuple[int, list[str]]]:
    """A file of short cells without a header, such as MAMI's labels, with each line's number."""
    lines = [(number, line) for number, line in enumerate(text_lines(path), 1) if line.strip(" \t,;|")]
    separator = next((s for s in SEPARATORS if lines and s in lines[-1][1]), " ")
    return [
        (number, [cell.strip() for cell in next(csv.reader([line.strip(f" {separator}")], delimiter=separator))])
        for number, line in lines
    ]


@dataclass(frozen=True)
class _Layout:
    """The columns wanted of one file."""

    path: Path
    columns: Columns
    required: Sequence[str]
    keep_others: bool

    def hits(self, header: Sequence[str]) -> int:
        names = {folded(cell) for cell in header}
        return sum(any(folded(spelling) in names for spelling in self.columns[name]) for name in self.required)

    def places(self, header: Sequence[str], where: str = "") -> dict[str, int]:
        names, found = [folded(cell) for cell in header], {}
        for column, spellings in self.columns.items():
            if (name := next((name for name in map(folded, spellings) if name in names), None)) is not None:
                found[column] = names.index(name)
        if absent := [self.columns[name][0] for name in self.required if name not in found]:
            shown = listing([cell[:40] for cell in header], 20) or "nothing"
            raise InputError(f"{self.path}{where} has no column named {listing(absent)}. Found: {shown}.")
        if self.keep_others:
            found = {name: place for place, name in enumerate(names) if name and place not in found.values()} | found
        for name in (names[place] for place in found.values()):
            if names.count(name) > 1:
                raise InputError(f"{self.path} has more than one '{name}' column.")
        return found

    def rows(self, header: list[str], body: Iterable[tuple[int, list[str]]]) -> list[Row]:
        places = self.places(header)
        return [
            Row(self.path, number, {name: cells[i] if i < len(cells) else "" for name, i in places.items()})
            for number, cells in body
            if any(cell.strip() for cell in cells) and cells != header
        ]


def _from_records(layout: _Layout, records: Iterable[tuple[int, Any]]) -> list[Row]:
    rows: list[Row] = []
    known: dict[tuple[str, ...], dict[str, int]] = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{layout.path}, row {number}: expected an object with {listing(layout.required)}.")
        if (keys := tuple(record)) not in known:
            known[keys] = layout.places(keys, f", row {number},")
        rows.append(Row(layout.path, number, {name: cell_text(record[keys[i]]) for name, i in known[keys].items()}))
    return rows


def _from_workbook(layout: _Layout, chosen: str | None) -> list[Row]:
    sheets = workbook_sheets(layout.path)
    if chosen:
        sheets = {chosen: sheets[chosen]} if chosen in sheets else {}
    starts = {
        name: max(range(min(len(rows), HEADER_SEARCH_LINES)), key=lambda i: (layout.hits(rows[i]), any(rows[i]), -i))
        for name, rows in sheets.items()
        if rows
    }
    if not starts:
        raise InputError(f"{layout.path} has no sheet {f'named {chosen} ' if chosen else ''}with rows in it.")
    fitting = [name for name, start in starts.items() if layout.hits(sheets[name][start]) == len(layout.required)]
    if len(fitting) > 1:
        raise InputError(
            f"{layout.path} has such a table in more than one sheet: {listing(fitting)}. "
            "Keep one, or name it with `sheet` in the dataset's entry."
        )
    name = (fitting or list(starts))[0]
    return layout.rows(sheets[name][starts[name]], enumerate(sheets[name][starts[name] + 1 :], starts[name] + 2))


def _from_delimited(layout: _Layout, lines: list[str]) -> list[Row]:
    csv.field_size_limit(1 << 30)
    candidates = [
        (start, separator, next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []))
        for start, line in enumerate(lines[:HEADER_SEARCH_LINES])
        for separator in SEPARATORS
    ]

    def fit(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        start, _, header = candidate
        return layout.hits(header), any(map(str.strip, header)) * (HEADER_SEARCH_LINES - start), len(set(header))

    start, separator, header = max(candidates, key=fit)
    named = max((place + 1 for place, cell in enumerate(header) if cell.strip()), default=0)

    def checked() -> Iterator[tuple[int, list[str]]]:
        for number, cells in _cells(layout.path, lines, start, separator):
            too_many = any(cell.strip() for cell in cells[len(header) :])
            if too_many or (len(cells) < named and any(map(str.strip, cells))):
                raise InputError(
                    f"{layout.path}, row {number}: {len(cells)} cells under {named} headers. Give each row all its "
                    f"cells, and put quote marks around text that holds {separator!r} or a line break."
                )
            yield number, cells

    return layout.rows(header, checked())


def _cells(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    body = "\n".join(lines[start + 1 :])
    raw = separator == "\t" and _quotes_are_text(lines[start], lines[start + 1 :], body)
    reader = csv.reader(
        io.StringIO(body),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if raw else csv.QUOTE_MINIMAL,
        skipinitialspace=f"{separator} " in lines[start],
        strict=True,
    )
    number = start + 2
    try:
        for cells in reader:
            yield number, cells
            number = start + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: a quote mark is not closed or not doubled ({error}).") from None


def _quotes_are_text(header: str, lines: Iterable[str], body: str) -> bool:
    """Tab-separated files come both CSV-quoted and not (MAMI has one of each); stray quote marks tell which."""
    one_row_a_line = all(line.count("\t") == header.count("\t") for line in lines if line.strip())
    return one_row_a_line and '"' in _QUOTED_CELL.sub("", body)
