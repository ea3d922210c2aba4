"""Reading, hashing and safely writing files."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.support.errors import InputError

MAX_TEXT_FILE_BYTES = 1 << 30
SKIPPED_FOLDERS = {"__MACOSX", "node_modules"}


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_TEXT_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_TEXT_FILE_BYTES >> 20} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def unix_lines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        return unix_lines(read_bytes(path).decode())
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None


def parse_json(text: str, where: object, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def json_lines(lines: Iterable[str], path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}, line {number}, is not valid JSON: {error}.") from None


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False, default=str)


def well_formed(text: str) -> str:
    """A lone surrogate, as a cut-off emoji leaves, becomes '?': tokenizers and servers reject it."""
    return text.encode(errors="replace").decode()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def derived_seed(*parts: object) -> int:
    """Seeds are hashed, never counted: engines give sample i the seed plus i, so neighbours would overlap."""
    return int(digest(parts)[:8], 16) >> 1


def walk(root: Path, depth: int = 5) -> Iterator[tuple[Path, list[str]]]:
    """Each folder down to a depth with its file names, in a fixed order, without archive litter."""
    for folder, children, names in os.walk(root, followlinks=True):
        deep = len(Path(folder).relative_to(root).parts) >= depth
        children[:] = [] if deep else sorted(c for c in children if c[0] != "." and c not in SKIPPED_FOLDERS)
        yield Path(folder), sorted(name for name in names if name[0] != ".")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    # A lone surrogate from a cut-off emoji is written as its JSON escape.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(line + "\n" for line in lines)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        write_lines(draft, [text.removesuffix("\n")])
