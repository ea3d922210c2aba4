"""Tables as people save them, read into rows of text. No cell ever becomes a number or a missing value."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.data.delimited import HEADER_SEARCH_LINES, SEPARATORS, Line, split_lines
from harness.data.sheets import (
    TextLines,
    TypedCell,
    cell_text,
    format_of,
    frame_records,
    parquet_records,
    structure_of,
    text_lines,
    workbook_sheets,
)
from harness.support.errors import InputError, listing
from harness.support.files import json_lines

_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0+|(?:[.,]0+)?e\+?0+)")
TRUTH = {
    **dict.fromkeys(("1", "yes", "y", "true", "sí", "si", "verdadero"), True),
    **dict.fromkeys(("0", "no", "n", "false", "falso"), False),
}

Columns = Mapping[str, Sequence[str]]  # our name for a column -> the headers it may go by
_Place = tuple[int, list[str]]  # a column, and the keys that lead into its cells


class MissingColumn(InputError):
    """A table lacks one that is required."""


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    number: int
    cells: Mapping[str, str]
    given: Mapping[str, object] | None = None  # from `stream_rows`: every value, under its own header
    fault: str | None = None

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
    frame: Any = None,
) -> list[Row]:
    """With `keep_others`, columns that were not asked for are there too, under their `folded` headers.

    A dot in a header reaches into a column of objects. A `frame` is read in place of the file.
    """
    return list(_rows(_Layout(path, columns, required, keep_others), encoding, sheet, frame))


def stream_rows(path: Path, columns: Columns, required: Sequence[str], frame: Any = None) -> Iterator[Row]:
    """Each row with all that it holds. A bad one has its `fault`, and stops nothing."""
    return _rows(_Layout(path, columns, required, False, verbatim=True), None, None, frame)


def _rows(layout: "_Layout", encoding: str | None, sheet: str | None, frame: Any) -> Iterator[Row]:
    path, kind = layout.path, format_of(layout.path)
    if frame is not None:
        return _from_records(layout, enumerate(frame_records(frame), 1))
    if kind in (".jsonl", ".ndjson"):
        lines = _not_a_list(TextLines(path, encoding), path)
        return _from_records(layout, _objects(lines) if layout.verbatim else json_lines(lines, path))
    if kind == ".parquet":
        return _from_records(layout, enumerate(parquet_records(path), 1))
    if kind in (".xlsx", ".xlsm"):
        return _from_workbook(layout, sheet)
    return _from_delimited(layout, TextLines(path, encoding))


def _not_a_list(lines: Iterable[str], path: Path) -> Iterator[str]:
    """Read by the line, a JSON list would give mostly bad rows, and no cause."""
    rest = iter(lines)
    for line in rest:
        if line.lstrip().startswith("["):
            raise InputError(f"{path} is a JSON list. JSON Lines has one object on each line, and no list around them.")
        yield line
        if line.strip():
            break
    yield from rest


def _objects(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError):
            yield from [(number, line)] * bool(line.strip())


def read_headless(path: Path) -> list[tuple[int, list[str]]]:
    """A file of short cells without a header, with each line's number."""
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
    verbatim: bool = False

    def _find(self, names: list[str]) -> dict[str, _Place]:
        found = {}
        for column, spellings in self.columns.items():
            ways = (
                (folded(s.rsplit(".", depth)[0]), s.rsplit(".", depth)[1:]) for s in spellings for depth in range(4)
            )
            if way := next((way for way in ways if way[0] in names), None):
                found[column] = names.index(way[0]), way[1]
        return found

    def hits(self, header: Sequence[str]) -> tuple[int, int]:
        """How many of the required columns it has, and how many of all."""
        found = self._find([folded(cell) for cell in header])
        return len(found.keys() & self.required), len(found)

    def places(self, header: Sequence[str], where: str = "") -> dict[str, _Place]:
        found = self._find(names := [folded(cell) for cell in header])
        if absent := [self.columns[name][0] for name in self.required if name not in found]:
            shown = listing([cell[:40] for cell in header], 20) or "nothing"
            raise MissingColumn(f"{self.path}{where} has no column named {listing(absent)}. Found: {shown}.")
        if self.keep_others:
            taken = {index for index, _ in found.values()}
            found = {name: (index, []) for index, name in enumerate(names) if name and index not in taken} | found
        for name in (names[index] for index, _ in found.values()):
            if names.count(name) > 1:
                raise InputError(f"{self.path} has more than one '{name}' column.")
        return found

    def row(
        self, number: int, header: Sequence[str], values: Sequence[Any], places: Mapping[str, _Place], fault: str | None
    ) -> Row:
        cells = {}
        for name, (index, keys) in places.items():
            value = values[index] if index < len(values) else ""
            try:
                cells[name] = cell_text(_within(value, keys) if keys else value)
            except LookupError:
                fault = fault or f"there is no {self.columns[name][0]}."
        if self.verbatim:
            given = {name: v.value if isinstance(v, TypedCell) else v for name, v in zip(header, values, strict=False)}
            return Row(self.path, number, cells, given, fault)
        if fault:
            raise Row(self.path, number, {}).error(fault)
        return Row(self.path, number, cells)

    def rows(self, header: list[str], body: Iterable[Line]) -> Iterator[Row]:
        places = self.places(header)
        names = [f"{name}.{n}" if (n := header[:i].count(name)) else str(name) for i, name in enumerate(header)]
        for number, cells, fault in body:
            if fault or (any(cell.strip() for cell in cells) and cells != header):
                yield self.row(number, names, cells, places, fault)


def _within(value: Any, keys: Sequence[str]) -> Any:
    """Of a list of objects, a list. An object that lacks the key has an empty cell."""
    value = structure_of(value.strip()) if isinstance(value, str) and keys else value
    if not keys or value in (None, "", []):
        return value
    if not isinstance(value, list | dict):
        raise LookupError
    members = [
        {folded(name): inner for name, inner in each.items()} if isinstance(each, dict) else {}
        for each in (value if isinstance(value, list) else [value])
    ]
    inner = [_within(member.get(folded(keys[0])), keys[1:]) for member in members]
    return inner if isinstance(value, list) else inner[0]


def _from_records(layout: _Layout, records: Iterable[tuple[int, Any]]) -> Iterator[Row]:
    known: dict[tuple[str, ...], dict[str, _Place]] = {}
    lacking = None
    for number, record in records:
        if not isinstance(record, dict):
            yield layout.row(number, (), (), {}, f"expected an object with {listing(layout.required)}.")
            continue
        try:
            if (keys := tuple(record)) not in known:
                known[keys] = layout.places(keys, f", row {number},")
        except MissingColumn as error:
            if not layout.verbatim:
                raise
            lacking = lacking or error
        fault = None if keys in known else f"it has no {listing(layout.required)}."
        yield layout.row(number, keys, list(record.values()), known.get(keys, {}), fault)
    if lacking and not known:
        raise lacking


def _from_workbook(layout: _Layout, chosen: str | None) -> Iterator[Row]:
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
    hits = {name: layout.hits(sheets[name][start]) for name, start in starts.items()}
    fitting = [
        name
        for name, found in hits.items()
        if found[0] == len(layout.required) and found[1] >= min(2, max(hits.values())[1])
    ]
    if len(fitting) > 1:
        raise InputError(
            f"{layout.path} has such a table in more than one sheet: {listing(fitting)}. "
            "Keep one, or name it with `sheet` in the dataset's entry."
        )
    name = (fitting or list(starts))[0]
    body = enumerate(sheets[name][starts[name] + 1 :], starts[name] + 2)
    return layout.rows(sheets[name][starts[name]], ((number, cells, None) for number, cells in body))


def _from_delimited(layout: _Layout, lines: Iterable[str]) -> Iterator[Row]:
    return layout.rows(*split_lines(lines, layout.hits))
