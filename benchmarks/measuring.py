"""Timing whole processes, and the environments that the peers run in."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).absolute().parent
PEERS = HERE / "peers"
HARNESS = (sys.executable, "-m", "harness")
_REQUIREMENTS = {
    "inspect": ["inspect-ai==0.3.299", "openai", "pillow"],
    "lmms": ["lmms-eval==0.7.3", "filelock<3.21"],
    "lm-eval": ["lm-eval[hf]==0.4.13", f"torch=={metadata.version('torch').partition('+')[0]}"],
    "pyevall": ["pyevall==0.2.11"],
}


@dataclass(frozen=True, order=True)
class Took:
    cpu: float
    wall: float
    megabytes: float


Rows = Iterator[tuple[str, dict[str, Took]]]


def measure(*command: object, expected: int = 0, **variables: str) -> Took:
    """A child's peak memory is never under its parent's, so this process must stay small."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, wall = os.waitstatus_to_exitcode(status), time.perf_counter() - started
        if process.returncode != expected:
            output.seek(0)
            raise SystemExit(f"{process.args!r} failed:\n{output.read()[-3000:]}")
    return Took(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024)


@contextmanager
def busy_neighbour() -> Iterator[None]:
    """Another process that keeps one core busy."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def median(runs: list[Took]) -> Took:
    return sorted(runs)[len(runs) // 2]


def python_of(peer: str) -> Path:
    """Installs the peer the first time."""
    home = HERE / ".peers" / peer
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", *_REQUIREMENTS[peer]], check=True)
        (home / "installed").touch()
    return home / "bin" / "python"


def lmms_eval(model: str, arguments: str, *more: object, **variables: str) -> Took:
    command = ("--model", model, "--model_args", arguments, "--tasks", "memes", "--include_path", PEERS, *more)
    isolated = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": "datasets-cache", "LMMS_IMAGE_ENCODE_FORMAT": "JPEG"}
    shutil.rmtree("lmms", ignore_errors=True)
    took = measure(python_of("lmms"), "-m", "lmms_eval", *command, "--output_path", "lmms", **isolated | variables)
    if not any(Path("lmms").rglob("*results.json")):  # it exits with 0 after a failure
        raise SystemExit("lmms-eval wrote no results.")
    return took


def make_up(*arguments: object) -> None:
    measure(sys.executable, HERE / "made_up.py", *arguments)
