"""A meme of items.jsonl as lmms-eval's messages."""

from typing import Any

from PIL import Image


def messages(item: dict[str, str], *_: object) -> list[dict[str, Any]]:
    before, after = ({"type": "text", "text": item[key]} for key in ("before", "after"))
    return [
        {"role": "user", "content": [before, {"type": "image", "url": Image.open(item["image"]).convert("RGB")}, after]}
    ]
