"""Scoring posts on a local text model, beside lm-eval, a bare loop and a probe that get the very same prompts."""

import csv
import json
import shutil
import sys
from itertools import islice
from pathlib import Path

from benchmarks.measuring import HARNESS, PEERS, Rows, Took, measure, median, python_of

posts: Path | None = None  # EDOS, or any table with its columns
model = "smollm-1.7b"
_POSTS, _TUNING_POSTS, _FITTING_POSTS = 300, 16, 60
_BATCH_SIZES = (1, 4, 16)
_DEFINITIONS = {
    "YES": "it abuses women or is negative about them because of their gender",
    "NO": "it is about something else, or is rude for another reason",
}


def _lm_eval(batch_size: int, *more: object) -> Took:
    setup = json.loads(Path("setup.json").read_text())
    arguments = f"pretrained={setup['model']},dtype={setup['dtype']}"
    command = ("--model", "hf", "--model_args", arguments, "--device", setup["device"], "--batch_size", batch_size)
    task = ("--tasks", "posts", "--include_path", PEERS, *more)
    return measure(python_of("lm-eval"), "-m", "lm_eval", *command, *task, HF_DATASETS_CACHE="datasets-cache")


def _given_posts() -> Path:
    if posts is None:
        raise SystemExit("The text suites need --posts, the path of EDOS's table.")
    return posts


def _configure(table: Path) -> None:
    entry = f'path = "{table}"\ncolumns = {{ id = "rewire_id", label = "label_sexist" }}\n'
    meanings = ", ".join(f"{label} = {json.dumps(text)}" for label, text in _DEFINITIONS.items())
    entry += f'question = "Is this post sexist?"\ndefinitions = {{ {meanings} }}\n'
    Path("harness.toml").write_text(f'[datasets.posts]\n{entry}[models."{model}"]\nmin_label_mass = 1e-9\n')


def _beside_lm_eval(shots: int, with_loop: bool) -> dict[str, Took]:
    _configure(_given_posts())
    command = ("run", "--model", model, "--dataset", "posts", "--limit", _POSTS, "--shots", shots)
    took = {"harness": measure(*HARNESS, *command, "--name", "r", "--overwrite", "--fresh")}
    measure(sys.executable, PEERS / "chat_prompts.py", "results/r")
    best = min(_BATCH_SIZES, key=lambda size: _lm_eval(size, "--limit", _TUNING_POSTS).cpu)
    took[f"lm-eval, batches of {best}"] = _lm_eval(best)
    if with_loop:
        took["bare loop, cached prefix"] = measure(sys.executable, PEERS / "prefix_loop.py")
    return took


def zero_shot() -> Rows:
    yield f"{model}, {_POSTS} posts, zero-shot", _beside_lm_eval(0, with_loop=True)


def few_shot() -> Rows:
    yield f"{model}, {_POSTS} posts, 8 shots", _beside_lm_eval(8, with_loop=False)


def probe() -> Rows:
    """Both ask about every row of one table. They take turns, since a machine's pace drifts."""
    table = Path("posts.jsonl")
    with _given_posts().open(encoding="utf-8", newline="") as source, table.open("w") as rows:
        for number, row in enumerate(islice(csv.DictReader(source), _POSTS)):
            split = ("train", "validation")[number % 2] if number < _FITTING_POSTS else "test"
            print(json.dumps(row | {"split": split}), file=rows)
    _configure(table)
    options = {"harness": ("--split", "all"), "harness, `--probe`": ("--probe",)}
    runs: dict[str, list[Took]] = {name: [] for name in options}
    for name in [*options] * 3:
        runs[name].append(measure(*HARNESS, "run", "--model", model, "--dataset", "posts", *options[name]))
        shutil.rmtree(".harness")
    yield f"{model}, {_POSTS} posts, zero-shot", {name: median(took) for name, took in runs.items()}
