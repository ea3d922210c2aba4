"""Table files of each format, as lines, rows of cells or records. Nothing is unpacked past the limits."""

import bz2
import gzip
import lzma
import math
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from harness.errors import InputError
from harness.files import MAX_TEXT_FILE_BYTES, read_bytes, unix_lines
from harness.progress import say

MAX_ROWS = 5_000_000
MAX_CELLS = 50_000_000
_ENCODINGS = ["utf_16", "cp1252"]  # what Excel writes besides UTF-8
_PARQUET_ROWS_AT_ONCE = 8192


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Pack the table alone, or unpack it.")
        return archive.open(names[0])


PACKERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}


def format_of(path: Path) -> str:
    """The suffix, under that of any packing."""
    return (Path(path.stem) if path.suffix.lower() in PACKERS else path).suffix.lower()


def check_size(path: Path, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    limits = ((size, MAX_TEXT_FILE_BYTES, "bytes"), (rows, MAX_ROWS, "rows"), (cells, MAX_CELLS, "cells"))
    for amount, limit, unit in limits:
        if amount > limit:
            raise InputError(f"{path} holds more than the limit of {limit:,} {unit}.")


def _unpacked(path: Path) -> bytes:
    if (opener := PACKERS.get(path.suffix.lower())) is None:
        return read_bytes(path)
    try:
        with opener(path) as file:  # measured first, so that a refusal takes no memory
            while file.read(1 << 22):
                check_size(path, file.tell())
        with opener(path) as file:
            return bytes(file.read())
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be unpacked: {error}.") from None


def text_lines(path: Path, encoding: str | None = None) -> list[str]:
    data = _unpacked(path)
    check_size(path, rows=max(data.count(b"\n"), data.count(b"\r")))
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeError as error:
        from charset_normalizer import from_bytes

        if encoding or (match := from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best()) is None:
            raise InputError(f"{path} is not text that can be read ({error}). Save it as UTF-8.") from None
        say(f"Note: {path} is not UTF-8, and is read as {match.encoding}.")
        text = str(match)
    # Not splitlines(): texts hold U+2028 and its kin.
    return unix_lines(text).split("\n")


def cell_text(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        return cell_text(value[0])
    return "" if value is None or value != value else str(value)


def workbook_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The visible sheets. A formula stands for its saved value or, if it has none, for its own text."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def read(values: bool) -> Iterator[tuple[str, list[list[Any]]]]:
        size = cells = 0
        with path.open("rb") as file, closing(openpyxl.load_workbook(file, True, data_only=values)) as book:
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs declare them wrongly
                rows = []
                for row in sheet.iter_rows(values_only=True):
                    rows.append(list(row))
                    size, cells = size + sum(len(v) for v in row if isinstance(v, str)), cells + len(row)
                    check_size(path, size, len(rows), cells)
                yield sheet.title, rows

    def text(value: Any) -> str:
        whole = isinstance(value, float) and value.is_integer()
        return unix_lines(unescape(value)) if isinstance(value, str) else cell_text(int(value) if whole else value)

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):
            sheets = dict(read(values=False))
            formulas = [
                (name, r, c)
                for name, rows in sheets.items()
                for r, row in enumerate(rows)
                for c, value in enumerate(row)
                if isinstance(value, str) and value.startswith("=")
            ]
            saved = dict(read(values=True)) if formulas else {}
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable Excel workbook: {error}.") from None
    for name, r, c in formulas:
        sheets[name][r][c] = sheets[name][r][c] if saved[name][r][c] is None else saved[name][r][c]
    return {name: [list(map(text, row)) for row in rows] for name, rows in sheets.items()}


def parquet_records(path: Path) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        facts = pyarrow.parquet.read_metadata(path)
        groups = [facts.row_group(index) for index in range(facts.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        cells = sum(chunk.num_values for chunk in chunks)
        check_size(path, sum(chunk.total_uncompressed_size for chunk in chunks), facts.num_rows, cells)
        # A value that repeats is stored once, so the true size shows only in how often each is used.
        texts = sorted({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
        size = 0
        for batch in pyarrow.parquet.ParquetFile(path, read_dictionary=texts).iter_batches(_PARQUET_ROWS_AT_ONCE):
            check_size(path, size := size + sum(map(_expanded_size, batch.columns)))
        return list(pyarrow.parquet.read_table(path).to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def _expanded_size(array: Any) -> int:
    import pyarrow.compute
    from pyarrow import types

    if types.is_dictionary(array.type) and not types.is_primitive(array.type.value_type):
        return pyarrow.compute.sum(pyarrow.compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_expanded_size, array.flatten()))
    return _expanded_size(array.values) if types.is_nested(array.type) else int(array.nbytes)
