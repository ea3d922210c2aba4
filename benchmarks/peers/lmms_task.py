"""A meme of items.jsonl as lmms-eval's messages."""

from typing import Any

from PIL import Image


def messages(item: dict[str, str], *_: object) -> list[dict[str, Any]]:
    picture = {"type": "image", "url": Image.open(item["image"]).convert("RGB")}
    return [{"role": "user", "content": [picture, {"type": "text", "text": item["after"]}]}]
