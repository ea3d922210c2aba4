"""Tables as people save them, read into rows of text. No cell ever becomes a number or a missing value."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import InputError, listing
from harness.files import read_json_lines, read_text

SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 30
_QUOTED_CELL = re.compile(r'(?:^|(?<=\t))"(?:[^"\t\n]|"")*+"(?=\t|$)', re.MULTILINE)
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0+|(?:[.,]0+)?e\+?0+)")
_TRUTH = {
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
    return _TRUTH.get(folded(value))


def read_rows(path: Path, columns: Columns, required: Sequence[str]) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        return _from_records(path, list(read_json_lines(path)), columns, required)
    if suffix == ".parquet":
        return _from_records(path, _parquet_records(path), columns, required)
    return _from_delimited(path, columns, required)


def read_headless(path: Path) -> list[tuple[int, list[str]]]:
    """A file of short cells without a header, such as MAMI's labels, with each line's number."""
    lines = [(number, line) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip(" \t,;|")]
    separator = next((s for s in SEPARATORS if lines and s in lines[-1][1]), " ")
    return [
        (number, [cell.strip() for cell in next(csv.reader([line.strip(f" {separator}")], delimiter=separator))])
        for number, line in lines
    ]


def _match(path: Path, header: Sequence[str], columns: Columns) -> dict[str, int]:
    names = [folded(cell) for cell in header]
    found = {}
    for column, spellings in columns.items():
        for name in (folded(spelling) for spelling in spellings):
            if names.count(name) > 1:
                raise InputError(f"{path} has more than one '{name}' column.")
            if name in names:
                found[column] = names.index(name)
                break
    return found


def _no_header(path: Path, header: Sequence[str], columns: Columns, required: Sequence[str]) -> InputError:
    absent = [columns[name][0] for name in required if name not in _match(path, header, columns)]
    return InputError(
        f"{path} has no column named {listing(absent)}. Found: {listing([c[:40] for c in header], 20) or 'nothing'}."
    )


def _from_records(path: Path, records: list[tuple[int, Any]], columns: Columns, required: Sequence[str]) -> list[Row]:
    rows = []
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {number}: expected an object with {listing(required)}.")
        found = _match(path, list(record), columns)
        if not found.keys() >= set(required):
            raise _no_header(Path(f"{path}, row {number},"), list(record), columns, required)
        values = list(record.values())
        rows.append(Row(path, number, {name: _cell(values[index]) for name, index in found.items()}))
    return rows


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _cell(value[0])
    return "" if value is None or value != value else str(value)


def _parquet_records(path: Path) -> list[tuple[int, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        return list(enumerate(pyarrow.parquet.read_table(path).to_pylist(), 1))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def _from_delimited(path: Path, columns: Columns, required: Sequence[str]) -> list[Row]:
    lines = read_text(path).split("\n")
    csv.field_size_limit(1 << 30)
    candidates = [
        (start, separator, next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []))
        for start, line in enumerate(lines[:HEADER_SEARCH_LINES])
        for separator in SEPARATORS
    ]

    def fit(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        names = {folded(cell) for cell in candidate[2]}
        hits = sum(any(folded(spelling) in names for spelling in columns[name]) for name in required)
        return hits, bool(names - {""}) * (HEADER_SEARCH_LINES - candidate[0]), len(names)

    start, separator, header = max(candidates, key=fit)
    found = _match(path, header, columns)
    if not found.keys() >= set(required):
        raise _no_header(path, header, columns, required)
    rows = []
    for number, cells in _cells(path, lines, start, separator):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells under {len(header)} headers. "
                f"Put quote marks around text that holds {separator!r}."
            )
        if any(cell.strip() for cell in cells) and cells != header:
            rows.append(Row(path, number, {name: cells[i] if i < len(cells) else "" for name, i in found.items()}))
    return rows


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
