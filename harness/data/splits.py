"""Cutting the splits that a table lacks."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.core.items import Item, content_mark
from harness.core.tasks import Task
from harness.data.audit import kin_keys
from harness.data.dataset import Dataset, sample, stratum_of
from harness.data.pictures import Gallery
from harness.support.files import digest

FITTED_ON = ("train", "validation")
_KEPT = "by class, with groups and duplicates kept together"


def with_splits(dataset: Dataset, gallery: Gallery, needs_validation: bool) -> Dataset:
    """For a job that fits something. The cut is the same for every model, task and seed."""
    config, present = dataset.config, {item.split for item in dataset.items}
    if dataset.splits == "none":
        source, shares = "test", {"train": config.train_share, "validation": config.validation_share}
    elif needs_validation and "train" in present and "validation" not in present and config.validation_share:
        source, shares = "train", {"validation": config.validation_share}
    else:
        return dataset
    items = dataset.of_split(source)
    gallery.problems(items)
    placed = _place(families_of(items, gallery), shares | {source: 1 - sum(shares.values())}, dataset.task())
    sizes = ", ".join(f"{n:,} {split}" for split, n in Counter(placed.values()).most_common())
    note = f"The training split is cut into {sizes}, {_KEPT}."
    if source == "test":
        note = (
            f"The table has no splits, so it is cut into {sizes}, {_KEPT}. A run that fits nothing takes all its "
            "rows; compare the two kinds with --common."
        )
    cut = [replace(item, split=placed[item.id]) if item.split == source else item for item in dataset.items]
    return replace(dataset, items=cut, notes=(*dataset.notes, note), splits="cut" if source == "test" else "given")


def within_budget(dataset: Dataset, gallery: Gallery, labels: int, seed: int, shares: Mapping[str, float]) -> Dataset:
    """A seeded sample in proportion of the splits named, which is cut anew into those `shares`."""
    pool = replace(dataset, items=[item for item in dataset.items if item.split in shares]).of_split("all")
    chosen = sample(pool, labels, dataset.task(), f"labels {seed}")
    gallery.problems(chosen)
    placed = _place(families_of(chosen, gallery), shares, dataset.task())
    others = [item for item in dataset.items if item.split not in shares]
    return replace(dataset, items=[*(replace(item, split=placed[item.id]) for item in chosen), *others], budgeted=True)


def families_of(items: Sequence[Item], gallery: Gallery) -> list[list[Item]]:
    """Items joined by any chain of duplicates and groups."""
    leaders, first_with = list(range(len(items))), dict[tuple[str, str], int]()

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for index, item in enumerate(items):
        for key in kin_keys(item, gallery.known):
            leaders[leader(first_with.setdefault(key, index))] = leader(index)
    families: dict[int, list[Item]] = defaultdict(list)
    for index, item in enumerate(items):
        families[leader(index)].append(item)
    return list(families.values())


def _place(families: Sequence[Sequence[Item]], shares: Mapping[str, float], task: Task) -> dict[str, str]:
    """In a seeded order, each family goes to the split that is furthest behind its share of the family's classes."""
    placed: dict[str, str] = {}
    filled: Counter[tuple[str, tuple[str, str]]] = Counter()
    for family in sorted(families, key=lambda family: min(digest(["split", item.id]) for item in family)):
        strata = Counter(stratum_of(item, task) for item in family)
        fullness = {
            split: sum(n * (filled[split, stratum] + n / 2) for stratum, n in strata.items()) / share
            for split, share in shares.items()
            if share
        }
        split = min(fullness, key=fullness.__getitem__)
        filled.update({(split, stratum): n for stratum, n in strata.items()})
        placed |= {item.id: split for item in family}
    return placed


def _mark(item: Item) -> str:
    return content_mark(item.text.strip() or (item.image.name if item.image else item.id), None)


def marks_of_cut(dataset: Dataset) -> dict[str, list[str]]:
    """What a checkpoint or run keeps of a cut that the harness made."""
    return {split: sorted(set(map(_mark, dataset.of_split(split)))) for split in FITTED_ON if dataset.splits == "cut"}


def as_cut_before(dataset: Dataset, marks: Mapping[str, Sequence[str]]) -> Dataset:
    """Rows that a system learnt from stay out of test, also in a table that has grown since."""
    if dataset.splits == "given" or not marks:
        return dataset
    splits = {mark: split for split, of_split in marks.items() for mark in of_split}
    items = [replace(item, split=splits.get(_mark(item), "test")) for item in dataset.items]
    if not (seen := sum(item.split != "test" for item in items)):
        return dataset
    note = f"{seen:,} rows were cut into train and validation when the system was fitted, so the others are test."
    return replace(dataset, items=items, notes=(*dataset.notes, note), splits="cut")
