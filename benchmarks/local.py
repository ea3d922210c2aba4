"""Local models, each whole process from an empty store, beside plain loops over the very same requests."""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.measuring import HARNESS, HERE, PEERS, Rows, Took, busy_neighbour, make_up, measure
from benchmarks.serving import serving

memes: Path | str = "demo"
_PROMPTS = ("exist", "mami", "exist-image", "mami-image", "reworded-1.j2", "reworded-2.j2")


def _beside_generate(*command: object) -> dict[str, Took]:
    """The command is first run against a server that records it, which gives the plain loop its requests."""
    with serving() as server:
        server.recording = True
        measure(*HARNESS, *command, "--model", "loopback")
        Path("requests.json").write_text(json.dumps([body["messages"] for body in server.bodies]))
    shutil.rmtree(".harness")
    loop = measure(sys.executable, PEERS / "generate_loop.py")
    return {"harness": measure(*HARNESS, *command, "--model", "smolvlm"), "`generate` loop": loop}


def zero_shot() -> Rows:
    yield "SmolVLM zero-shot, up to 128 memes", _beside_generate("run", "--dataset", memes, "--limit", 128)


def beside_a_busy_process() -> Rows:
    command = (*HARNESS, "run", "--model", "smollm", "--dataset", memes, "--limit", 200, "--fresh")
    took = {"harness": measure(*command)}
    with busy_neighbour():
        took["beside a busy process"] = measure(*command)
        took["the same with spinning threads"] = measure(*command, GOMP_SPINCOUNT="300000")
    yield "SmolLM2-135M, up to 200 texts", took


def few_shot() -> Rows:
    yield "SmolVLM 4-shot, up to 64 memes", _beside_generate("run", "--dataset", memes, "--limit", 64, "--shots", 4)


def personas() -> Rows:
    yield (
        "SmolVLM, six personas, up to 48 memes",
        _beside_generate("run", "--dataset", memes, "--limit", 48, "--personas"),
    )


def prompts() -> Rows:
    template = (HERE.parent / "prompts" / "exist.j2").read_text()
    Path("reworded-1.j2").write_text(f"You moderate a forum.\n{template}")
    Path("reworded-2.j2").write_text(f"Judge the picture and its words together.\n{template}")
    grid = {"dataset": str(memes), "model": "smolvlm", "prompt": _PROMPTS, "limit": 24}
    Path("harness.toml").write_text("[grids.six]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in grid.items()))
    yield "SmolVLM, six prompts, up to 48 memes", _beside_generate("ablate", "six")


def memeweaver() -> Rows:
    make_up("checkpoint")
    command = (
        "run",
        "--model",
        "memeweaver",
        "--checkpoint",
        "checkpoint",
        "--backbone",
        "backbone",
        "--dataset",
        memes,
    )
    command += ("--split", "validation", "--limit", 108, "--order-seed", 0)  # type: ignore[assignment]
    default = measure(*HARNESS, *command, "--name", "exact")
    Path("harness.toml").write_text('[models.memeweaver]\ndtype = "bfloat16"\n')
    fast = measure(*HARNESS, *command, "--name", "fast")
    loop = measure(sys.executable, PEERS / "memeweaver_loop.py", "results/exact/requests.jsonl")
    yield (
        "MemeWeaver ViT-L/14, up to 108 memes",
        {"harness": default, "harness, bfloat16": fast, "padded float32 loop": loop},
    )
