"""Table files of each format, as lines, rows of cells or records. Nothing is unpacked past the limits."""

import ast
import bz2
import codecs
import gzip
import io
import json
import lzma
import math
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from harness.support.errors import InputError
from harness.support.files import MAX_TEXT_FILE_BYTES, unix_lines
from harness.support.progress import say

MAX_ROWS = 5_000_000
MAX_CELLS = 50_000_000
_ENCODINGS = ["utf_16", "cp1252"]  # what Excel writes besides UTF-8
_PARQUET_ROWS_AT_ONCE = 8192
_BLOCK = 1 << 22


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


class TextLines:
    """A file's lines, each with its line break. They are never all in memory, and can be read more than once."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self._path, self._encoding = path, encoding or "utf-8"
        if failure := self._measure():
            from charset_normalizer import from_bytes

            match = None if encoding else from_bytes(failure[1], cp_isolation=_ENCODINGS, threshold=math.inf).best()
            self._encoding = match.encoding if match else self._encoding
            if not match or self._measure():
                raise InputError(f"{path} is not text that can be read ({failure[0]}). Save it as UTF-8.")
            say(f"Note: {path} is not UTF-8, and is read as {match.encoding}.")

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        opener = PACKERS.get(self._path.suffix.lower())
        try:
            with opener(self._path) if opener else self._path.open("rb") as file:
                yield file
        except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            cause = f"unpacked: {error}" if opener else f"read: {getattr(error, 'strerror', error)}"
            raise InputError(f"{self._path} cannot be {cause}.") from None

    def _measure(self) -> tuple[UnicodeError, bytes] | None:
        """Checks the limits, and gives the first block that cannot be decoded."""
        decoder, breaks = codecs.getincrementaldecoder(self._encoding)(), Counter[bytes]()
        with self._opened() as file:
            while True:
                block = file.read(_BLOCK)
                breaks.update({mark: block.count(mark) for mark in (b"\n", b"\r")})
                check_size(self._path, max(file.tell(), self._path.stat().st_size), max(breaks.values()))
                try:
                    decoder.decode(block, final=not block)
                except UnicodeError as error:
                    return error, block or decoder.getstate()[0]
                if not block:
                    return None

    def __iter__(self) -> Iterator[str]:
        with self._opened() as file, io.TextIOWrapper(file, self._encoding) as text:
            yield text.readline().removeprefix("\ufeff")
            yield from text


def text_lines(path: Path, encoding: str | None = None) -> list[str]:
    # Not splitlines(): texts hold U+2028 and its kin.
    return "".join(TextLines(path, encoding)).split("\n")


def cell_text(value: Any) -> str:
    """A list or object becomes JSON, which `structure_of` reads again."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list) and len(value) == 1 and not isinstance(value[0], list | tuple | dict):
        return cell_text(value[0])
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or value != value else str(value)


def structure_of(cell: str) -> Any:
    """The list or object that a cell spells in JSON or, as pandas saves it, in Python; else the cell."""
    if cell[:1] in ("[", "{", "("):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(cell)
    return cell


def frame_records(frame: Any) -> list[dict[str, object]]:
    """Of a pandas frame. An index that has a name is a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    if not frame.columns.is_unique:
        raise InputError("The data frame has two columns of the same name.")
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{str(name): _plain(value) for name, value in record.items()} for record in records]


def _plain(value: Any) -> Any:
    """pandas keeps lists as arrays, and whole numbers as floats once one is missing."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return sorted(value, key=str) if isinstance(value, set) else value.tolist() if hasattr(value, "tolist") else value


class TypedCell(str):
    """The text of a workbook's number, date or truth value, which is written out again as it was."""

    value: object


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
        if value is None or isinstance(value, str):
            return unix_lines(unescape(value or ""))
        cell = TypedCell(_plain(value))
        cell.value = _plain(value)
        return cell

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


def parquet_records(path: Path) -> Iterator[dict[str, object]]:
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
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(_PARQUET_ROWS_AT_ONCE):
            yield from batch.to_pylist()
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
