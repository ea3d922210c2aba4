"""The floor: send each file through the openai SDK, and keep nothing."""

import asyncio
import base64
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import openai


async def send(client: openai.AsyncOpenAI, lines: Iterator[str]) -> None:
    for item in map(json.loads, lines):
        url = f"data:image/jpeg;base64,{base64.b64encode(Path(item['image']).read_bytes()).decode()}"
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": item["after"]}]
        await client.chat.completions.create(model="m", messages=[{"role": "user", "content": content}])


async def main() -> None:
    lines = iter(Path("items.jsonl").read_text().splitlines())
    async with openai.AsyncOpenAI(base_url=sys.argv[1], api_key="none") as client:
        await asyncio.gather(*(send(client, lines) for _ in range(32)))


asyncio.run(main())
