"""The user's own table."""

from pathlib import Path

from harness.config import DatasetConfig
from harness.core import Gold, Item
from harness.datasets.base import Dataset, image_path
from harness.datasets.labels import declared_values
from harness.datasets.rows import Row, folded, read_rows
from harness.errors import listing

_NAMES = ("id", "text", "label", "image", "split", "lang", "caption")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    "challenge": "challenge",
}
_LANGUAGES = {"english": "en", "spanish": "es", "español": "es"}


def load(name: str, config: DatasetConfig) -> Dataset:
    path = config.location
    mapped: dict[str, str] = dict(config.columns.items())
    columns = {column: [mapped.get(column, column)] for column in _NAMES}
    rows = read_rows(path, columns, list(dict.fromkeys(["id", "text", *mapped])), config.encoding, config.sheet)
    labels = declared_values(config)
    labelled = any("label" in row.cells for row in rows)
    has_splits = any("split" in row.cells for row in rows)
    images = Path(config.images).expanduser() if config.images else path.parent
    items = []
    for row in rows:
        if not row.value("id"):
            raise row.error("the id is empty.")
        split = "challenge" if not labelled else _split(row) if has_splits else "test"
        label = None if split == "challenge" else _label(row, labels)
        lang, image = row.value("lang").lower(), row.value("image")
        items.append(
            Item(
                id=row.value("id"),
                text=row.cells["text"],
                split=split,
                lang=_LANGUAGES.get(lang, lang) or None,
                image=image_path(images, image, f"{path}, row {row.number}") if image else None,
                caption=row.value("caption") or None,
                golds={"identification": Gold(label, identification=label)} if label else {},
            )
        )
    subject = config.subject or ("meme" if any(item.image for item in items) else "post")
    notes = () if labelled else ("The table has no 'label' column, so its rows are the unlabelled split 'challenge'.",)
    return Dataset(name, config, subject, items, path.parent, notes)


def _label(row: Row, values: dict[str, str]) -> str:
    value = row.value("label")
    if folded(value) in values:
        return values[folded(value)]
    if not value:
        raise row.error(f"item {row.value('id')} has no label. Label it, or put it in the split 'challenge'.")
    raise row.error(
        f"item {row.value('id')} has the label '{value[:80]}'. Use YES and NO, or say what it means in harness.toml: "
        "labels = { YES = [...], NO = [...] }."
    )


def _split(row: Row) -> str:
    value = folded(row.value("split"))
    if value not in _SPLITS:
        raise row.error(f"the split '{row.value('split')}' is not one of {listing(list(_SPLITS), 10)}.")
    return _SPLITS[value]
