"""What a dataset holds, and what is wrong with it."""

import re
import unicodedata
from collections import Counter, defaultdict
from typing import Any

from harness.core import Item
from harness.datasets.base import SPLITS, Dataset
from harness.datasets.pictures import Pictures, check_pictures
from harness.store import Cache

_LINK = re.compile(r"https?://\S+|www\.\S+|\[url\]")


def twin_keys(item: Item, pictures: Pictures) -> set[tuple[str, str]]:
    """Two items are duplicates if they share a key: the image's bytes, or the words apart from links and case."""
    keys = set()
    text = _LINK.sub(" ", unicodedata.normalize("NFKC", item.text).casefold())
    if words := " ".join(re.findall(r"\w+", text) or text.split()):
        keys.add(("text", words))
    if item.image in pictures:
        keys.add(("image", pictures[item.image].digest))
    return keys


def audit(dataset: Dataset, checked: Cache) -> dict[str, Any]:
    pictures, problems = check_pictures(dataset, dataset.items, checked)
    groups: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in dataset.items:
        for key in sorted(twin_keys(item, pictures)):
            groups[key].append(item)
    splits = {split: items for split in SPLITS if (items := dataset.of_split(split))}
    return {
        "dataset": dataset.name,
        "n": len(dataset.items),
        "splits": {
            split: {
                "n": len(items),
                "labels": dict(Counter(item.gold("identification").label or "none" for item in items)),
                "languages": dict(Counter(item.lang for item in items if item.lang)),
            }
            for split, items in splits.items()
        },
        "unusable_images": problems,
        "duplicates_across_splits": [
            {"same": kind, "items": [f"{item.split}/{item.id}" for item in items]}
            for (kind, _), items in groups.items()
            if len({item.split for item in items}) > 1
        ],
        "notes": list(dataset.notes),
    }
