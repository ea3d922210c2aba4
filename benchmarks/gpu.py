"""The headline models at their real sizes, with random weights, on CUDA."""

import shutil
import sys
from pathlib import Path

from benchmarks.measuring import HARNESS, PEERS, Rows, Took, make_up, measure

_MEMES, _FEW_SHOT_MEMES = 1000, 200
# Random weights give the label words next to no probability, which would otherwise have every answer written out.
_QWEN = '[models.qwen]\nbackend = "transformers"\nmodel = "./qwen"\nmin_label_mass = 1e-30\n'


def _from_empty_store(*options: object) -> Took:
    shutil.rmtree(".harness", ignore_errors=True)
    return measure(*HARNESS, "run", "--model", "qwen", "--dataset", "memes.csv", "--name", "r", "--overwrite", *options)


def qwen() -> Rows:
    make_up("memes", _MEMES)
    make_up("qwen")
    Path("harness.toml").write_text(_QWEN)
    for count, shots in ((_MEMES, 0), (_FEW_SHOT_MEMES, 4)):
        ours = _from_empty_store("--limit", count, "--shots", shots)
        loop = measure(sys.executable, PEERS / "forward_loop.py", "results/r")
        yield f"Qwen2.5-VL-7B, {count:,} memes, {shots} shots", {"harness": ours, "batched loop": loop}


def training() -> Rows:
    make_up("memes", _MEMES)
    make_up("checkpoint")
    command = ("train", "memeweaver", "--dataset", "memes.csv", "--start-from", "checkpoint", "--backbone", "backbone")
    yield f"Training MemeWeaver ViT-L/14 on {_MEMES:,} memes", {"harness": measure(*HARNESS, *command)}
