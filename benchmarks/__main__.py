import argparse
import contextlib
import multiprocessing
import os
import tempfile
from pathlib import Path

from benchmarks import gpu, limits, local, scores, server, text

SUITES = {
    "start": server.start_up,
    "server": server.beside_peers,
    "scale": server.at_scale,
    "predict": server.predicting,
    "scoring": scores.scoring,
    "compare": scores.comparing,
    "grid": limits.largest_grid,
    "refusals": limits.refusals,
    "neighbour": local.beside_a_busy_process,
    "zero-shot": local.zero_shot,
    "few-shot": local.few_shot,
    "text": text.zero_shot,
    "text-8-shots": text.few_shot,
    "probe": text.probe,
    "personas": local.personas,
    "prompts": local.prompts,
    "memeweaver": local.memeweaver,
}
ON_CUDA = {"qwen": gpu.qwen, "training": gpu.training}


def report(suite: str) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for work, systems in (SUITES | ON_CUDA)[suite]():
            for system, took in systems.items():
                ratio = took.cpu / systems["harness"].cpu
                cells = [work, system, f"{took.cpu:.2f}", f"{took.wall:.2f}", f"{took.megabytes:.0f}", f"{ratio:.2f}"]
                print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the harness beside its peers, on Linux.")
    choices = f"By default all of {', '.join(SUITES)}. With a GPU also {', '.join(ON_CUDA)}."
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=choices)
    parser.add_argument(
        "--memes", type=Path, help="A table of real memes with train and test splits, for local models."
    )
    parser.add_argument("--posts", type=Path, help="EDOS's table, for the text suites.")
    parser.add_argument("--text-model", default=text.model, help="The model of the text suites.")
    parser.add_argument("--rows", type=int, default=server.rows, help="How many the predict suite labels.")
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys() - ON_CUDA.keys():
        parser.error(f"unknown suite: {', '.join(sorted(unknown))}")
    server.rows = options.rows
    if options.memes:
        local.memes = options.memes.absolute()
    text.posts, text.model = options.posts and options.posts.absolute(), options.text_model
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        del os.environ[name]  # no peer may find a real key or server
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # as in the harness, for the loops beside it
    print("| Work | System | CPU s | Wall s | Peak MB | CPU over ours |\n|---|---|---:|---:|---:|---:|", flush=True)
    for name in options.suites or SUITES:
        # A process of its own, so that what one suite held does not count in the next one's peak memory.
        (process := multiprocessing.get_context("fork").Process(target=report, args=(name,))).start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


main()
