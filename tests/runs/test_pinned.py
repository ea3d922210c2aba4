"""What users paid for and published must not move. PIN=1 records it anew, after a change that is meant to."""

import json
import os
import re
import zlib

import pytest
from helpers import CASES, configure, posts
from loopback import asked, completion
from stand_ins import answer, stand_in_data

import harness
from harness.support.files import digest

PINS = CASES / "pinned.json"
COMMANDS = [
    *(f"exist --task {task} {more}" for task in ("identification", "intention", "categories") for more in (
        "--limit 9", "--shots 2 --limit 6", "--calibrate", "--prompt exist --no-cascade --shots 3 --limit 6",
        "--prompt exist --readout generate --limit 6", "--no-cascade --limit 6", "--prompt table --limit 6",
    )),
    *(f"exist-tweets --limit 6 {more}" for more in (
        "--task intention", "--task intention --prompt exist", "--prompt six-annotators-study-gender --shots 2",
        "--prompt six-annotators --task categories", "--personas", "--samples 3", "--translate-model api",
    )),
    *(f"mami --limit 6 {more}" for more in (
        "--shots 2", "--prompt mami", "--task categories", "--task categories --prompt mami --readout generate",
        "--prompt table", "--caption b",
    )),
    "exist --limit 4 --prompt exist-caption",
    "exist --limit 4 --prompt pipeline-b --shots 2",
    *(f"{table} --prompt {prompt}" for table in ("table.csv", "own", "worded") for prompt in ("question", "table")),
]  # fmt: skip


def graded(body):
    reply = answer(body)
    if isinstance(reply, str):
        return reply
    if "one or more of" in asked(body):
        return re.search(r"more of ([\w-]+)", asked(body))[1]
    first, second = (rival["token"] for rival in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"])
    chance = 0.55 + zlib.crc32(json.dumps(body["messages"]).encode()) % 41 / 100
    return completion(first, {first: chance, second: 1 - chance})


@pytest.mark.parametrize("command", COMMANDS)
def test_requests_labels_and_scores_stay(command, server, cli):
    stand_in_data()
    configure("datasets", "exist", train_share=0.4, validation_share=0.2)
    configure("datasets", "own", path=posts(), definitions={"YES": "it sells", "NO": "it chats"})
    configure("datasets", "worded", path="table.csv", words={"YES": "MISOGYNOUS", "NO": "FINE"})
    server.answer = graded
    run = harness.load_run(cli("run", "--model", "api", "--dataset", *command.split(), "--json").json["name"])
    scores = {name: run.metrics[name] for name in run.metrics["intervals"]}
    scores |= {f"{name} from": bounds[0] for name, bounds in run.metrics["intervals"].items() if bounds}
    found = {
        "name": run.name,
        "requests": digest(sorted(map(digest, server.bodies)))[:16],
        "labels": digest([(record.id, record.label, record.gold.label) for record in run.records])[:16],
    } | {name: round(value, 6) for name, value in scores.items()}
    pins = json.loads(PINS.read_text()) if PINS.exists() else {}
    if "PIN" in os.environ:
        pins[command] = found
        PINS.write_text("{\n" + ",\n".join(json.dumps({key: pin})[1:-1] for key, pin in pins.items()) + "\n}\n")
    assert {key: found[key] for key in pins[command]} == pytest.approx(pins[command], abs=1e-4)
