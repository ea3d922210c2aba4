import csv
import json
import random
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from harness.config.entries import builtin_tasks, load_config
from harness.suites.catalogue import load_dataset
from harness.suites.exist.tasks import exist_tasks

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
DEMO = ROOT / "harness" / "demo"
TINY_CLIP = CASES / "memeweaver" / "backbone"


def toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml_value(inner)}" for key, inner in value.items()) + "}"
    return f"[{', '.join(map(toml_value, value))}]" if isinstance(value, list) else json.dumps(value, default=str)


def configure(section, name, **values):
    """Set one entry of the working folder's harness.toml."""
    path, key = Path("harness.toml"), f'{section}."{name}" = '
    kept = [line for line in path.read_text().splitlines() if not line.startswith(key)] if path.exists() else []
    path.write_text("\n".join([*kept, key + toml_value(values)]) + "\n")


def write_table(rows, name="table.csv"):
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


def posts(count=4, **columns):
    rows = [{"id": f"p{i}", "text": f"post number {i}.", "label": ("YES", "NO")[i % 2]} for i in range(count)]
    return write_table([row | {name: values[i] for name, values in columns.items()} for i, row in enumerate(rows)])


def picture(name, colour, size=(32, 32)):
    Image.new("RGB", size, colour).save(name)
    return name


def coloured_memes(count=96):
    """Red memes are YES and blue ones NO, so that any image encoder can learn them."""
    chance, rows = random.Random(0), []
    for i in range(count):
        positive, shade = chance.random() < 0.5, chance.randrange(60)
        colour = (255 - shade, i, shade) if positive else (shade, i, 255 - shade)
        rows.append(
            {
                "id": f"m{i}",
                "text": f"{'red' if positive else 'blue'} meme {i}",
                "label": int(positive),
                "image": picture(f"m{i}.png", colour),
                "split": ("train", "train", "validation", "test")[i % 4],
            }
        )
    return write_table(rows, "memes.csv")


def labels(run):
    return [record.label or record.status for record in run.records]


def chances(run):
    return [record.probs["YES"] for record in run.records]


def spawn(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "harness", *map(str, arguments)], **pipes, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)


EXIST_TASKS = exist_tasks(builtin_tasks(), "meme")
EXIST_CATEGORIES = EXIST_TASKS["categories"].positives


def load(name, data=None):
    return load_dataset(load_config(), str(name), data)


def case_files(name):
    subtask, kind = name.rsplit("_", 1)
    folder = CASES / "exist"
    return folder / "golds" / f"EXIST2025_training_{subtask}_gold_{kind}.json", folder / "runs" / f"{name}_example_1"
