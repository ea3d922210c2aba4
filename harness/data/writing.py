"""Writing a table of any size, a few rows at a time. Text stays text in every format."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from harness.data.sheets import cell_text
from harness.support.errors import InputError, listing
from harness.support.files import to_json, well_formed, write_lines
from harness.support.spreadsheets import to_cell

Kinds = Mapping[str, set[type]]  # of each column's values
Chunks = Iterable[Sequence[Sequence[Any]]]

_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_SHEET_ROWS, _SHEET_CELL = 1_048_575, 32_767
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def _flat(value: Any) -> Any:
    """Several classes are joined as a table of labels would have them."""
    if isinstance(value, tuple):
        return "|".join(value)
    return value if value is None or isinstance(value, str | int | float) else cell_text(value)


def _delimited(path: Path, kinds: Kinds, chunks: Chunks, source: Path) -> None:
    def cell(value: Any) -> object:
        value = _flat(value)
        return value if isinstance(value, str) and _NUMBER.fullmatch(value) else to_cell(value)

    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(map(cell, kinds))
        for rows in chunks:
            writer.writerows(map(cell, row) for row in rows)


def _json_lines(path: Path, kinds: Kinds, chunks: Chunks, source: Path) -> None:
    import pydantic_core

    def line(row: Sequence[Any]) -> str:
        record = dict(zip(kinds, row, strict=True))
        try:
            return to_json(record)
        except ValueError:  # JSON has no NaN
            return pydantic_core.to_json(record, inf_nan_mode="null", fallback=str).decode()

    write_lines(path, (line(row) for rows in chunks for row in rows))


def _workbook(path: Path, kinds: Kinds, chunks: Chunks, source: Path) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet("predictions")

    def cell(value: Any) -> Any:
        is_date = isinstance(value, date) and getattr(value, "tzinfo", None) is None  # a sheet has no time zones
        if is_date or not isinstance(value := _flat(value), str):
            return value
        written = WriteOnlyCell(sheet, _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", well_formed(value)))
        written.data_type = "s"  # never a formula
        return written

    sheet.append(list(map(cell, kinds)))
    for rows in chunks:
        for row in rows:
            sheet.append(list(map(cell, row)))
    book.save(path)


def _parquet(path: Path, kinds: Kinds, chunks: Chunks, source: Path) -> None:
    """A column keeps its type if it came from Parquet, or has but one. Any other is text."""
    import pyarrow
    import pyarrow.parquet

    plain = {
        frozenset({bool}): pyarrow.bool_(),
        frozenset({int}): pyarrow.int64(),
        frozenset({float}): pyarrow.float64(),
        frozenset({int, float}): pyarrow.float64(),
        frozenset({tuple}): pyarrow.list_(pyarrow.string()),
    }
    own = pyarrow.parquet.read_schema(source) if source.suffix.lower() == ".parquet" else pyarrow.schema([])
    types = {name: plain.get(frozenset(found - {type(None)})) for name, found in kinds.items()}
    types |= {name: own.field(name).type for name in own.names if name in kinds and not types[name]}
    schema = pyarrow.schema([(name, kind or pyarrow.string()) for name, kind in types.items()])
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for rows in chunks:
            columns = [
                column if kind else [None if value is None else well_formed(cell_text(value)) for value in column]
                for column, kind in zip(zip(*rows, strict=True), types.values(), strict=True)
            ]
            writer.write_table(pyarrow.table(dict(zip(types, columns, strict=True)), schema))


Writer = Callable[[Path, Kinds, Chunks, Path], None]
_WRITERS: dict[str, Writer] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _workbook,
}


def writer_of(path: Path, rows: int = 0, longest: int = 0) -> Writer:
    if (kind := path.suffix.lower()) not in _WRITERS:
        raise InputError(f"{path} must end in one of {listing(list(_WRITERS))}.")
    if kind == ".xlsx" and (rows > _SHEET_ROWS or longest > _SHEET_CELL):
        raise InputError(
            f"{path}: a sheet holds {_SHEET_ROWS:,} rows, and {_SHEET_CELL:,} characters in a cell. This would have "
            f"{rows:,} and {longest:,}. Choose another format."
        )
    return _WRITERS[kind]
