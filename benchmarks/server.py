"""Whole processes against a loopback server."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.measuring import HARNESS, PEERS, Rows, Took, lmms_eval, make_up, measure, median, python_of
from benchmarks.serving import CountingServer, serving, write_peer_items

rows = 1_000_000
_MEMES = 1000
_REPEATS = 3
_THROUGH_CLI = (*HARNESS, "run", "--model", "loopback", "--dataset", "memes.csv", "--name", "r", "--overwrite")
_THROUGH_API = (sys.executable, "-c", "import harness; harness.run('loopback', 'memes.csv')")


def start_up() -> Rows:
    yield "`harness --help`", {"harness": median([measure(*HARNESS, "--help") for _ in range(9)])}


def _ours(stored: bool = False, command: tuple[str, ...] = _THROUGH_CLI) -> Took:
    if not stored:
        shutil.rmtree(".harness", ignore_errors=True)
    return measure(*command)


def _counted(server: CountingServer, calls: int, work: Callable[[], Took]) -> Took:
    """A peer that failed early would look fast, so its calls are counted."""
    server.calls = 0
    took = work()
    if server.calls != calls:
        raise SystemExit(f"{work} made {server.calls} calls, not {calls}.")
    return took


def beside_peers() -> Rows:
    make_up("memes", _MEMES)
    with serving() as server:
        _ours()
        write_peer_items(Path("results/r"))
        shutil.copy(PEERS / "inspect_task.py", ".")
        lmms = ("openai", f"model=m,base_url={server.url},api_key=none,num_concurrent=128")
        inspect = ("eval", "inspect_task.py", "--model", "openai-api/loopback/m", "--max-connections", 100)
        quiet = ("--no-log-images", "--no-log-realtime", "--display", "none")
        address = {"LOOPBACK_BASE_URL": server.url, "LOOPBACK_API_KEY": "none"}
        fresh: dict[str, Callable[[], Took]] = {
            "harness": _ours,
            "harness, Python API": lambda: _ours(command=_THROUGH_API),
            "bare SDK loop": lambda: measure(sys.executable, PEERS / "sdk_loop.py", server.url),
            "inspect-ai, tuned": lambda: measure(
                python_of("inspect"), "-m", "inspect_ai._cli.main", *inspect, *quiet, **address
            ),
            "lmms-eval, tuned": lambda: lmms_eval(*lmms),
        }
        stored: dict[str, Callable[[], Took]] = {
            "harness": lambda: _ours(stored=True),
            "lmms-eval, cached": lambda: lmms_eval(*lmms, "--use_cache", "lmms-cache"),
        }
        stored["lmms-eval, cached"]()
        for work, systems, calls in (("1,000 memes", fresh, _MEMES), ("The same, all stored", stored, 0)):
            yield (
                work,
                {
                    name: median([_counted(server, calls, run) for _ in range(_REPEATS)])
                    for name, run in systems.items()
                },
            )


def at_scale() -> Rows:
    with serving() as server:
        for count in (1000, 10_000, 100_000):
            make_up("memes", count)
            yield f"{count:,} memes", {"harness": _counted(server, count, _ours)}


def predicting() -> Rows:
    """Per item, beside a run on as many posts as `predict` holds at once."""
    with serving() as server:
        for name, count in (("posts.csv", 10_000), ("new.csv", rows)):
            with open(name, "w") as file:
                file.write("id,text,label\n")
                file.writelines(
                    f"{i},Post number {i} of {name} says little in some twenty words,{i % 2}\n" for i in range(count)
                )
        command = (*HARNESS, "run", "--model", "loopback", "--dataset", "posts.csv", "--name", "r")
        yield "A run on 10,000 posts", {"harness": _counted(server, 10_000, lambda: measure(*command))}
        labelling = (*HARNESS, "predict", "r", "new.csv", "--out", "out.csv")
        yield f"Labelling {rows:,} rows", {"harness": _counted(server, rows, lambda: measure(*labelling))}
