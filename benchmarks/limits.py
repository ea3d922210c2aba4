"""The largest input that is allowed, and the refusal of larger ones."""

from pathlib import Path

from benchmarks.measuring import HARNESS, Rows, make_up, measure
from benchmarks.serving import serving

_CAPPED = ("timeout", 20, "prlimit", f"--data={1 << 30}")  # seconds, and bytes of memory


def largest_grid() -> Rows:
    factors = f"max_tokens = {list(range(1, 101))}\ninputs = ['image', 'image+text']\nshots = [0, 1, 2, 3, 4]"
    Path("harness.toml").write_text(f"[grids.large]\ndataset = 'demo'\nmodel = 'loopback'\n{factors}\n")
    with serving():
        yield "A grid of 1,000 cells on the demo", {"harness": measure(*HARNESS, "ablate", "large")}


def refusals() -> Rows:
    make_up("oversized")
    commands = {
        "a Parquet file that expands to 18 GB": ("check", "--dataset", "t.parquet"),
        "a gzip file that expands to 20 GB": ("check", "--dataset", "t.csv.gz"),
        "a workbook that expands to 1.1 GB": ("check", "--dataset", "t.xlsx"),
        "a template of ten billion turns": (
            "run",
            "--model",
            "gpt-6-luna",
            "--dataset",
            "demo",
            "--prompt",
            "endless.j2",
            "--dry-run",
        ),
    }
    for what, command in commands.items():
        yield f"Refusing {what}", {"harness": measure(*_CAPPED, *HARNESS, *command, expected=2)}
