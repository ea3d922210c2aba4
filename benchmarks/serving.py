"""A loopback server that answers at once, and the exact prompts that the harness sends, for the peers to send too."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.loopback import Server, completion

_RIVALS = {"Yes": 0.6, "No": 0.2} | {f"word{rank}": 0.01 for rank in range(18)}


class CountingServer(Server):
    calls = 0
    recording = False

    def route(self, method: str, path: list[str], headers: object, data: bytes) -> Any:
        self.headers.clear()
        self.paths.clear()
        self.calls += 1
        if self.recording:
            self.bodies.append(json.loads(data))
        head = {"id": "c", "object": "chat.completion", "created": 0}
        reply = head | completion("Yes", _RIVALS if b'"top_logprobs"' in data[-300:] else None)
        reply["choices"][0]["index"], reply["usage"]["total_tokens"] = 0, 1010
        return reply


@contextmanager
def serving() -> Iterator[CountingServer]:
    with CountingServer() as server:
        entry = f'backend = "openai"\nmodel = "m"\nbase_url = "{server.url}"\n'
        with Path("harness.toml").open("a") as config:
            config.write(f"[models.loopback]\n{entry}")
        yield server
        server.shutdown()


def write_peer_items(run: Path) -> None:
    """items.jsonl: each meme's image, and the text that the harness put after it."""
    with (run / "requests.jsonl").open() as lines, open("items.jsonl", "w") as items:
        for row in map(json.loads, lines):
            picture, after = row["requests"][0][-1]["content"]
            item = {"image": picture["image"], "after": after, "label": "Yes"}
            print(json.dumps(item), file=items)
