"""The items on which systems disagree, with what each was sent and what it answered."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness import images
from harness.comparison import Comparison
from harness.core import NO, Label, classes_of
from harness.tasks import p_yes

MOST_SHOWN = 200
MOST_SYSTEMS = 12
_THUMBNAIL_SIDE = 400
_LONGEST_TEXT = 8000


def _spelt(label: Label | None) -> str:
    return "no gold" if label is None else ", ".join(classes_of(label)) or "no type"


def _cut(text: str) -> str:
    """The end is kept too: in a few-shot prompt, that is where the item is."""
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[…]\n{text[-half:]}"


def disagreements(comparison: Comparison, with_content: bool) -> tuple[list[dict[str, Any]], int]:
    """Those that split the best systems most evenly, and how many there are in all."""
    names = comparison.ranking[:MOST_SYSTEMS]
    sheets = [comparison.sheets[name] for name in names]
    labels = np.stack([np.column_stack([sheet.predicted, sheet.answered]) for sheet in sheets])
    majorities = np.max([(labels == own).all(-1).sum(0) for own in labels], axis=0)
    split = [row for row in np.argsort(majorities, kind="stable").tolist() if majorities[row] < len(names)]
    rows = split[:MOST_SHOWN]
    ids = {comparison.items[row].id for row in rows}
    entrants = [entrant for entrant in comparison.field.entrants if entrant.name in names]
    sent = {e.name: e.run.requests(ids) if e.run and with_content else {} for e in entrants}
    records = {entrant.name: {record.id: record for record in entrant.read(ids)} for entrant in entrants}
    right = {name: sheet.right for name, sheet in zip(names, sheets, strict=True)}
    cards = []
    for row in rows:
        item = comparison.items[row]
        content = [requests[item.id] for requests in sent.values() if item.id in requests]
        answers = []
        for name in names:
            record = records[name][item.id]
            answers.append(
                {
                    "system": name,
                    "label": record.status if record.label is None else _spelt(record.label),
                    "verdict": "" if item.gold.label is None else "right" if right[name][row] else "wrong",
                    "p_yes": p_yes(record.probs) if record.probs and NO in record.probs else None,
                    "raw": _cut(record.raw or "") if with_content else "",
                    "prompt": _cut(_transcript(sent[name].get(item.id, {}))),
                }
            )
        cards.append(
            {
                "id": item.id,
                "gold": _spelt(item.gold.label),
                "lang": item.lang or "",
                "text": _cut(content[0]["text"]) if content else "",
                "image": next((url for each in content if (url := _thumbnail(each.get("image")))), None),
                "answers": answers,
            }
        )
    return cards, len(split)


def _transcript(sent: Mapping[str, Any]) -> str:
    turns = (message for request in sent.get("requests", []) for message in request)
    return "\n\n".join(
        f"{turn['role']}: " + "".join(part if isinstance(part, str) else "[image]" for part in turn["content"])
        for turn in turns
    )


def _thumbnail(picture: Mapping[str, str] | None) -> str | None:
    """Only of the very file that the run saw, so that a run folder cannot pull other files into a report."""
    try:
        data, digest = images.read_bytes(Path(picture["image"])) if picture else (b"", None)
    except images.UnusableImage:
        return None
    if not picture or digest != picture["sha256"]:
        return None
    image, buffer = images.decode(data), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(buffer, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
