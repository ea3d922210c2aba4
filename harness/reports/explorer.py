"""What the page's list of items shows: every item, with what the best systems were sent and what they answered."""

import base64
import io
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pydantic_core

from harness.core.predictions import Prediction
from harness.core.tasks import Label, classes_of
from harness.runs.records import Sent
from harness.scoring.sheet import agreement_of
from harness.studies.comparison import MOST_EXAMINED, Comparison
from harness.support import images
from harness.support.files import well_formed

_LARGEST_SIDE, _SMALLEST_SIDE = 400, 64
_PIXELS_IN_ALL = 120e6  # so that a page of many images still opens at once
_LONGEST_TEXT = 8000

Record = dict[str, object]


def explorer_data(comparison: Comparison, with_content: bool) -> str:
    """As JSON that is safe within a page."""
    task, entrants = comparison.field.task, {entrant.name: entrant for entrant in comparison.field.entrants}
    turns, shown, systems = dict[tuple[str, ...], int](), dict[str, Sent](), []

    def answer(record: Prediction, sent: Sent | None) -> Record:
        own = {
            "label": _listed(record.label),
            "status": None if record.status == "ok" else record.status,
            "probs": record.probs and [record.probs.get(name, 0.0) for name in task.labels],
            "rubric": record.details.get("rubric"),
            "review": record.details.get("review"),
            "raw": _cut(record.raw or record.details.get("error", "")) or None if with_content else None,
            "sent": sent and [turns.setdefault(turn, len(turns)) for turn in _turns(sent, shown[record.id]["text"])],
        }
        return {key: value for key, value in own.items() if value is not None}

    for entrant in (entrants[name] for name in comparison.ranking[:MOST_EXAMINED]):
        records = {record.id: record for record in entrant.read()}
        requests = entrant.run.requests() if entrant.run and with_content else {}
        shown |= {name: sent for name, sent in requests.items() if name not in shown or not shown[name]["image"]}
        answers = [answer(records[item.id], requests.get(item.id)) for item in comparison.items]
        threshold = entrant.run.manifest.get("threshold", 0.5) if entrant.run else 0.5
        systems.append({"name": entrant.name, "threshold": threshold, "answers": answers})
    items = _items(comparison, shown)
    data = {
        "labels": task.labels,
        "several": task.multi_label,
        "items": items,
        "systems": systems,
        "turns": list(turns),
    }
    return pydantic_core.to_json(data).decode().replace("<", "\\u003c")


def _items(comparison: Comparison, shown: Mapping[str, Sent]) -> list[Record]:
    sheet, contents = comparison.sheets[comparison.names[0]], [shown.get(item.id) for item in comparison.items]
    pictures = [sent["image"] if sent else None for sent in contents]
    side = int(np.clip(math.sqrt(_PIXELS_IN_ALL / max(1, sum(map(bool, pictures)))), _SMALLEST_SIDE, _LARGEST_SIDE))
    with ThreadPoolExecutor(4) as threads:
        drawn = [threads.submit(_thumbnail, picture, side) if picture else None for picture in pictures]
    rows = zip(comparison.items, contents, drawn, agreement_of(sheet).tolist(), comparison.doubts.tolist(), strict=True)
    items = (
        {
            "id": well_formed(item.id),
            "gold": _listed(item.gold.label),
            "text": sent and well_formed(sent["text"]),
            "image": thumbnail and thumbnail.result(),
            "slices": [well_formed(f"{k}: {v}") for k, v in {"language": item.lang, **(item.slices or {})}.items() if v]
            or None,
            "votes": item.votes and list(map(_listed, item.votes)),
            "shares": [item.gold.soft.get(name, 0) for name in sheet.task.labels]
            if item.gold.soft and not item.votes
            else None,
            "agreed": None if math.isnan(agreed) else agreed,
            "doubt": doubt or None,
        }
        for item, sent, thumbnail, agreed, doubt in rows
    )
    return [{key: value for key, value in item.items() if value is not None} for item in items]


@cache
def _listed(label: Label | None) -> tuple[str, ...] | None:
    return None if label is None else classes_of(label)


def _cut(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return well_formed(text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[…]\n{text[-half:]}")


def _turns(sent: Sent, text: str) -> list[tuple[str, ...]]:
    """Each in the pieces around the item's own text, which are the same for most items and are kept once."""
    whole = (
        f"{turn['role']}: " + "".join(part if isinstance(part, str) else "[image]" for part in turn["content"])
        for request in sent.get("requests", [])
        for turn in request
    )
    return [tuple(map(well_formed, turn.split(text) if text else [turn])) for turn in whole]


def _thumbnail(picture: Mapping[str, str], side: int) -> str | None:
    """Only of the very file that the run saw, so that a run folder cannot pull other files into a report."""
    try:
        data, digest = images.read_bytes(Path(picture["image"]))
    except images.UnusableImage:
        return None
    if digest != picture["sha256"]:
        return None
    image, buffer = images.decode(data), io.BytesIO()
    image.thumbnail((side, side))
    image.save(buffer, "JPEG", quality=65, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
