"""EXIST memes and tweets, in the layouts of 2023 to 2026."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from harness.config.datasets import DEMO, DatasetConfig
from harness.config.tasks import TaskConfig
from harness.core.items import Annotator, Item
from harness.core.tasks import NO, Label, Task
from harness.data.dataset import Dataset, image_path
from harness.data.tasks import worded
from harness.suites.exist.tasks import SUBTASKS, exist_tasks, golds_from_votes
from harness.support.errors import InputError, listing
from harness.support.files import parse_json, read_text, walk

WHERE_TO_ASK = (
    "EXIST is given out for research by its organisers: http://nlp.uned.es/exist2024/ (or a later year's page)."
)
PAPER_MEME_COUNT = 4044
_VOTE_KEYS = {
    "meme": (("2_1", "4"), ("2_2", "5"), ("2_3", "6")),
    "tweet": (("1_1", "1"), ("1_2", "2"), ("1_3", "3")),
}
_ANNOTATOR_KEYS = (  # in the order of Annotator's fields
    "annotators",
    "gender_annotators",
    "age_annotators",
    "study_levels_annotators",
    "ethnicities_annotators",
    "countries_annotators",
)
_annotator = cache(Annotator)  # the same people label many items


def load_exist(name: str, config: DatasetConfig, entries: Mapping[str, TaskConfig]) -> Dataset:
    subject = "tweet" if config.subject == "tweet" else "meme"
    location = config.location
    tasks = exist_tasks(entries, subject)
    folders = config.image_folders(location if location.is_dir() else location.parent)
    sources: dict[str, Path] = {}
    items = []
    for path, records in _annotation_files(location, subject):
        images = Path(config.images).expanduser() if config.images else _image_folder(path)
        for key, record in records.items():
            if key in sources:
                raise InputError(f"Item {key} is in both {sources[key]} and {path}. Point --data at one release.")
            sources[key] = path
            items.append(_item(f"{path}, item {key}", key, record, subject, tasks, images, folders))
    items.sort(key=lambda item: (len(item.id), item.id))
    pool = [index for index, item in enumerate(items) if item.split == "train"]
    for position, split in enumerate(_splits(len(pool), config, subject)):
        items[pool[position]] = replace(items[pool[position]], split=split)
    notes = []
    if subject == "tweet":
        notes.append("For EXIST tweets, 'test' is the official dev set; 'validation' is cut from the training file.")
    elif len(pool) not in (0, PAPER_MEME_COUNT) and config.path != DEMO:
        notes.append(
            f"This copy has {len(pool):,} labelled memes, not {PAPER_MEME_COUNT:,} (the 2026 release has 3,984), "
            "so its split is not the MemeWeaver paper's."
        )
    named = (re.search(r"20\d\d", sources[item.id].name) for item in items if item.split == "challenge")
    year = next((int(match[0]) for match in named if match), None)
    return Dataset(name, config, subject, worded(list(tasks.values()), config), items, tuple(notes), year)


def _splits(size: int, config: DatasetConfig, subject: str) -> list[str]:
    """MemeWeaver's split. Tweets have an official held-out set, so all that is not validation is training."""
    train = int(config.train_share * size)
    validation = train + int(config.validation_share * size)
    rest = "train" if subject == "tweet" else "test"
    ranks = np.argsort(np.random.RandomState(42).permutation(size))
    return ["train" if rank < train else "validation" if rank < validation else rest for rank in ranks]


def _annotation_files(location: Path, subject: str) -> list[tuple[Path, dict[str, object]]]:
    """Memes, tweets and videos share file names, so files are told apart by their records."""
    if location.is_file():
        paths = [location]
    else:
        paths = [folder / name for folder, names in walk(location) for name in names if name.lower().endswith(".json")]
    marker = re.compile(rf'"{subject}"\s*:', re.IGNORECASE)
    found = []
    for path in paths:
        if marker.search(text := read_text(path)):
            records = parse_json(text, path, object_pairs_hook=lambda pairs, path=path: _unique(pairs, path))
            if not isinstance(records, dict):
                raise InputError(f"{path} must be one JSON object keyed by item id.")
            found.append((path, records))
    if not found:
        raise InputError(
            f"No EXIST {subject}s at {location}. {WHERE_TO_ASK} Unpack it there, or give its place with --data."
        )
    return found


def _unique(pairs: list[tuple[str, Any]], path: Path) -> dict[str, object]:
    result = dict(pairs)
    if len(result) < len(pairs):
        keys = [key for key, _ in pairs]
        raise InputError(f"{path}: the key {next(key for key in result if keys.count(key) > 1)} occurs twice.")
    return result


def _image_folder(annotations: Path) -> Path:
    folders = (path for path in sorted(annotations.parent.iterdir()) if path.name.lower() in ("memes", "images"))
    return next(folders, annotations.parent)


def _item(
    where: str, key: str, record: Any, subject: str, tasks: Mapping[str, Task], images: Path, folders: tuple[str, ...]
) -> Item:
    if not isinstance(record, dict):
        raise InputError(f"{where}: expected an object.")
    record = {field.lower(): value for field, value in record.items()}
    text_key = "tweet" if subject == "tweet" else "text"
    for field in (subject, text_key):
        if not isinstance(record.get(field), str):
            raise InputError(f"{where}: '{field}' is missing or is not text.")
    votes: dict[str, tuple[Label | None, ...]] = {}
    for task, suffixes in zip(SUBTASKS, _VOTE_KEYS[subject], strict=True):
        for field in (f"labels_task{suffix}" for suffix in suffixes):
            if field in record:
                if not isinstance(record[field], list) or not record[field]:
                    raise InputError(f"{where}: '{field}' must be a list of votes.")
                votes[task] = tuple(_vote(vote, tasks[task], f"{where}, {field}") for vote in record[field])
    if "identification" not in votes and any(field.startswith("labels") for field in record):
        raise InputError(f"{where}: no identification votes (labels_task{_VOTE_KEYS[subject][0][0]}).")
    official_dev = subject == "tweet" and str(record.get("split", "")).upper().startswith("DEV")
    return Item(
        id=key,
        text=record[text_key],
        split="challenge" if not votes else "test" if official_dev else "train",
        lang=str(record.get("lang") or "").strip().lower() or None,
        image=image_path(images, record["meme"], where) if subject == "meme" else None,
        annotators=_annotators(record, where),
        votes=votes,
        golds=golds_from_votes(tasks, votes, ties_are_sexist=subject == "meme") if votes else {},
        image_folders=folders,
    )


def _vote(vote: Any, task: Task, where: str) -> Label | None:
    names = [str(name).strip().upper() for name in (vote if isinstance(vote, list) else [vote])]
    names = [NO if name == "-" else name for name in names if name != "UNKNOWN"]
    if not set(names) <= set(task.labels) or (len(names) > 1 and not task.multi_label):
        raise InputError(f"{where}: the vote {vote!r} is not one of {listing(task.labels)}.")
    if not names:
        return None
    return tuple(dict.fromkeys(names)) if task.multi_label else names[0]


def _annotators(record: Mapping[str, Any], where: str) -> tuple[Annotator, ...]:
    columns = [record.get(key) for key in _ANNOTATOR_KEYS]
    sizes = {len(column) if isinstance(column, list) else -1 for column in columns if column}
    if len(sizes) > 1 or -1 in sizes:
        raise InputError(f"{where}: the annotators' fields must be lists of one length.")
    rows = zip(*(column or [None] * max(sizes, default=0) for column in columns), strict=True)
    return tuple(_annotator(str(who or ""), *(value and str(value) for value in profile)) for who, *profile in rows)
