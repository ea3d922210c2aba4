"""MAMI, as released and as repackaged with a validation split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.config.datasets import DatasetConfig
from harness.config.tasks import TaskConfig, task_of
from harness.core.items import Gold, Item
from harness.core.tasks import NO, YES, Task
from harness.data.dataset import Dataset, image_path, sample
from harness.data.rows import Row, read_headless, read_rows, truth
from harness.data.tasks import worded
from harness.support.errors import InputError, listing
from harness.support.files import walk

NAME = "mami"
MAMI_TYPES = ("shaming", "stereotype", "objectification", "violence")
WHERE_TO_ASK = (
    "MAMI is given out for research by its organisers: "
    "https://github.com/MIND-Lab/SemEval2022-Task-5-Multimedia-Automatic-Misogyny-Identification-MAMI-"
)
_SPLIT_OF_FILE = {
    "training": "train",
    "train": "train",
    "validation": "validation",
    "val": "validation",
    "test": "test",
}
_COLUMNS = {
    "file_name": ["file_name", "filename"],
    "text": ["Text Transcription", "TextTranscription", "text"],
    "misogynous": ["misogynous", "label"],
    **{name: [name] for name in MAMI_TYPES},
}

Flags = tuple[bool, ...]  # misogynous, then the four types if known


def mami_tasks(entries: Mapping[str, TaskConfig], subject: str = "meme") -> dict[str, Task]:
    first, second = (replace(task_of(entries, f"mami-{n}"), benchmark=NAME) for n in ("identification", "categories"))
    # Lists that a panel votes on are pooled as in the paper that brought panels in: more than one vote in six.
    return {"identification": first, "categories": replace(second, parent=first, fallback=(), vote_share=1 / 6)}


def load_mami(name: str, config: DatasetConfig, entries: Mapping[str, TaskConfig]) -> Dataset:
    tasks = worded(list(mami_tasks(entries).values()), config)
    location = config.location
    root = location.parent if location.is_file() else location
    folders = dict(walk(root))
    if location.is_file():
        tables = {_SPLIT_OF_FILE.get(location.stem.lower(), "test"): location}
    else:
        tables = _find(folders, _SPLIT_OF_FILE, (".csv", ".tsv"))
    if not tables:
        raise InputError(f"No MAMI files at {location}. {WHERE_TO_ASK} Unpack it there, or give its place with --data.")
    if config.images:
        folders = dict(walk(Path(config.images).expanduser())) or folders
    items = []
    for split in ("train", "validation", "test"):
        if split in tables:
            items += _items(tables[split], split, root, folders, config)
    if "validation" not in tables:
        training = [item for item in items if item.split == "train"]
        held = {item.id for item in sample(training, int(config.validation_share * len(training)), tasks[0])}
        items = [replace(i, split="validation") if i.split == "train" and i.id in held else i for i in items]
    notes = []
    if any(item.split == "challenge" for item in items):
        notes.append("No test_labels.txt was found, so the test memes are the unlabelled split 'challenge'.")
    shared = [path.name for path, n in Counter(item.image for item in items).items() if path and n > 1]
    if shared and any(shared[0] in names for names in folders.values()):
        notes.append(f"One image file stands for different memes in two splits: {listing(shared)}.")
    return Dataset(name, config, "meme", tasks, items, tuple(notes))


def _find(folders: Mapping[Path, list[str]], roles: Mapping[str, str], suffixes: Sequence[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder, names in folders.items():
        for name in names:
            stem, dot, suffix = name.lower().rpartition(".")
            if stem in roles and dot + suffix in suffixes:
                if roles[stem] in found:
                    raise InputError(f"Both {found[roles[stem]]} and {folder / name} look like MAMI's {stem} file.")
                found[roles[stem]] = folder / name
    return found


def _items(table: Path, split: str, root: Path, folders: Mapping[Path, list[str]], config: DatasetConfig) -> list[Item]:
    required = ["file_name", "text", *(["misogynous"] if split != "test" else [])]
    rows, allowed = read_rows(table, _COLUMNS, required, config.encoding), config.image_folders(root)
    for row in rows:
        if not row.value("file_name"):
            raise row.error("file_name is empty.")
    names = [row.value("file_name") for row in rows]
    labels: Mapping[str, Flags] = {}
    if rows and "misogynous" in rows[0].cells:
        labels = {name: _flags(row) for name, row in zip(names, rows, strict=True)}
    elif found := _find(dict(walk(root)), {"test_labels": "labels"}, (".txt", ".csv", ".tsv")):
        labels = read_labels(found["labels"])
        if absent := [name for name in names if name not in labels]:
            raise InputError(f"{found['labels']} has no labels for {listing(absent)}.")
    images = _image_folder(table, split, set(names), folders)
    return [
        Item(
            id=name,
            text=row.cells["text"],
            split=split if labels else "challenge",
            lang="en",
            image=image_path(images, name, f"{table}, row {row.number}"),
            golds=golds_from_flags(labels[name]) if labels else {},
            image_folders=allowed,
        )
        for name, row in zip(names, rows, strict=True)
    ]


def _flags(row: Row) -> Flags:
    types = MAMI_TYPES if all(name in row.cells for name in MAMI_TYPES) else ()
    return tuple(row.flag(name) for name in ("misogynous", *types))


def _image_folder(table: Path, split: str, wanted: set[str], folders: Mapping[Path, list[str]]) -> Path:
    """One folder per split, because a few file names mean different memes in training and in test."""

    def fit(folder: Path) -> tuple[int, bool, bool]:
        named_for_split = ("test" in folder.name.lower()) == (split == "test")
        return len(wanted.intersection(folders[folder])), named_for_split, folder == table.parent

    return max(folders, key=fit)


def golds_from_flags(flags: Flags) -> dict[str, Gold]:
    label = YES if flags[0] else NO
    golds = {"identification": Gold(label, found=label)}
    if len(flags) > 1:
        # The two subtasks are independent: a few memes have a type without being misogynous.
        types = tuple(name for name, flag in zip(MAMI_TYPES, flags[1:], strict=True) if flag)
        golds["categories"] = Gold(types if flags[0] else (*types, NO), found=label)
    return golds


def read_labels(path: Path) -> dict[str, Flags]:
    """test_labels.txt or answer.txt: a file name, then one or five labels."""
    labels: dict[str, Flags] = {}
    width = None
    for number, (name, *cells) in read_headless(path):
        values = [truth(cell) for cell in cells]
        if not labels and not any(value is not None for value in values) and not Path(name).suffix[1:].isalpha():
            continue  # a title or header above the labels
        width = width or len(values)
        if None in values or len(values) not in (1, 5) or len(values) != width:
            raise InputError(
                f"{path}, line {number}: expected a file name and {width if width in (1, 5) else '1 or 5'} "
                f"labels of 0 or 1, found {[name, *cells]}."
            )
        flags = tuple(map(bool, values))
        if labels.setdefault(name, flags) != flags:
            raise InputError(f"{path}, line {number}: {name} is repeated with other labels.")
    if not labels:
        raise InputError(f"{path} holds no labels: expected lines of a file name and 1 or 5 labels.")
    return labels
