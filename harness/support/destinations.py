"""Choosing the folder of a run or checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

from harness.support.errors import InputError
from harness.support.files import read_json
from harness.support.ownership import IGNORE_NOTE, keep_out_of_git, make_folder

Kind = Literal["run", "checkpoint"]
FORMATS = {"run": 2, "checkpoint": 1}
_PRIVATE = {
    "run": ("/.*.jsonl", "/.*.draft/", "examples.jsonl", "images/", "checkpoint/"),
    "checkpoint": ("/encoder-*/",),
}
_MARKS = {"run": ("task", "dataset", "usage"), "checkpoint": ("architecture", "labels")}
_LITTER = {".DS_Store", "Thumbs.db", ".gitkeep"}


def read_manifest(folder: Path, kind: Kind = "run") -> dict[str, Any]:
    manifest = read_json(path := folder / "manifest.json")
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise InputError(f"{path} is not the manifest of a {kind}.")
    if manifest["format"] > FORMATS[kind] and "identity" in manifest:
        raise InputError(
            f"{folder} has format {manifest['format']}, newer than this release's {FORMATS[kind]}. Upgrade."
        )
    if not all(key in manifest for key in ("identity", *_MARKS[kind])):
        raise InputError(f"{path} is not the manifest of a {kind}.")
    return manifest


@dataclass(frozen=True)
class Destination:
    """A different run of the same name is replaced only if `overwrite` says so, and anything else never."""

    results: Path
    name: str
    chosen_by_user: bool
    identity: str
    overwrite: bool = False
    kind: Kind = "run"

    def __post_init__(self) -> None:
        name = self.name
        if not name.strip() or name[0] == "." or set(name) & set("/\\\0") or len(name.encode()) > 200:
            raise InputError(f"'{name}' cannot name a {self.kind}: use a folder name without slashes or a leading dot.")
        make_folder(self.results)
        if self.chosen_by_user and (obstacle := self._obstacle(self.results / name)):
            raise InputError(f"{self.results / name} {obstacle}")

    def _obstacle(self, folder: Path) -> str | None:
        option = "--name" if self.kind == "run" else "--out"
        foreign = f"exists and is not a {self.kind}. Choose another {option}."
        if not (folder / "manifest.json").exists():
            if not folder.is_dir():
                return foreign if folder.exists() else None
            mark = folder / ".gitignore"  # without a manifest, that shows a folder whose writing was cut short
            ours = mark.is_file() and self._mark.encode() in mark.read_bytes()
            return None if ours or {path.name for path in folder.iterdir()} <= _LITTER | {mark.name} else foreign
        try:
            if read_manifest(folder, self.kind)["identity"] == self.identity or self.overwrite:
                return None
        except InputError as error:
            return f"{foreign} ({error})"
        return (
            f"holds a different {self.kind} (other settings, data, prompt or model). "
            f"Choose another {option}, or add --overwrite."
        )

    @property
    def _mark(self) -> str:
        return f"{IGNORE_NOTE}\n" + ("/*.jsonl" if self.kind == "run" else "/*.safetensors")

    def folders(self) -> Iterator[Path]:
        """The free ones, best first."""
        suffixes = (f"_{self.identity[:8]}" + f"_{number}" * (number > 1) if number else "" for number in count())
        return (folder for suffix in suffixes if not self._obstacle(folder := self.results / (self.name + suffix)))

    def folder(self) -> Path:
        return next(self.folders())

    def claim(self, folder: Path) -> None:
        """Before any other file is written there."""
        folder.mkdir(exist_ok=True)
        keep_out_of_git(folder, [self._mark.partition("\n")[2], *_PRIVATE[self.kind]])
