"""The manual is run as written. Its models are a loopback server and tiny backbones, and its datasets are the demo."""

import json
import re
import runpy
import shlex
import shutil
import tomllib
import zlib
from pathlib import Path

import pytest
import tiny
from helpers import CASES, DEMO, ROOT, TINY_CLIP, configure
from loopback import asked, completion

import harness
from harness.config import BUILTIN, Config, DatasetConfig, ModelConfig, overlay, read_toml
from harness.trained.recipe import Recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BUILT_IN = read_toml(BUILTIN / "harness.toml")


def blocks(page):
    return re.findall(r"```(sh|python|toml|jinja)\n(.*?)```", page.read_text(), re.DOTALL)


def answer(body):
    question, coin = asked(body), zlib.crc32(json.dumps(body["messages"]).encode()) % 2
    offered = re.search(
        r"(?:only:|from|more of) (\S+?)(?:,| or) ([\w-]+)|(?:Reply|Answer) (YES|Yes|A|REMOVE)(?:, B)? or (\w+)",
        question,
    )
    if not offered:
        return "A drawing of a face."
    words = [word for word in offered.groups() if word]
    if "six annotators" in question:
        return f"[{words[coin]}] " * 6
    return completion(words[coin], {words[coin]: 0.7, words[1 - coin]: 0.3})


def stand_in_data():
    memes = json.loads((DEMO / "demo.json").read_text())
    for name in ("exist", "mami"):
        shutil.copytree(DEMO / "memes", f"data/{name}/memes")
    unlabelled = {f"3{i}": {k: v for k, v in meme.items() if "labels" not in k} for i, meme in memes.items()}
    tweets = {
        i: {k.replace("task2", "task1"): v for k, v in meme.items() if "meme" not in k}
        | {"tweet": meme["text"], "split": "TRAIN" if int(i) % 3 else "DEV"}
        | {"labels_task1_2": ["REPORTED" if int(i) % 2 else "-", *meme["labels_task2_2"][1:]]}
        for i, meme in memes.items()
    }
    for name, records in (("training", memes), ("test", unlabelled), ("tweets", tweets)):
        Path(f"data/exist/EXIST2025_{name}.json").write_text(json.dumps(records))
    for offset, split in enumerate(("train", "validation", "test")):
        rows = [
            f"{m['meme']}\t{m['text']}" + f"\t{int(m['labels_task2_1'].count('YES') > 2)}" * 5
            for m in list(memes.values())[offset::3]
        ]
        header = "file_name\ttext\tlabel\tshaming\tstereotype\tobjectification\tviolence"
        Path(f"data/mami/{split}.tsv").write_text("\n".join([header, *rows]))
    shutil.copy(CASES / "exist" / "golds" / "EXIST2025_training_task2_1_gold_hard.json", "gold.json")
    shutil.copy(CASES / "exist" / "runs" / "task2_1_hard_example_1", "run.json")


def stand_in_models(server, folder):
    server.answer = answer
    for name, entry in BUILT_IN["models"].items():
        if entry["backend"] != "trained":
            server.configure(name, prices={"input": 1, "output": 1})
        else:
            backbone = tiny.encoder("bert", folder / "bert") if entry["architecture"] == "text" else TINY_CLIP
            configure("models", name, model=backbone, dtype="float32", training={"epochs": 1, "trees": 2})
    configure("datasets", "exist", train_share=0.4, validation_share=0.2)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_pages_examples_run(page, server, cli, folder):
    stand_in_data()
    stand_in_models(server, folder)
    for language, text in blocks(page):
        if language == "toml":
            values = tomllib.loads(text)
            Config.checked(overlay(BUILT_IN, values), page)
            for name, grid in values.get("grids", {}).items():
                configure("grids", name, **grid)
        elif language == "jinja":
            Path("mine.j2").write_text(text)
            assert harness.run("smolvlm", "demo", prompt="mine.j2", shots=2).complete
        elif language == "python":
            exec(text, {})
        else:
            for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
                if program == "harness":
                    cli(*arguments)


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(ROOT / "tools" / "command_reference.py"))["reference"]()
    assert (ROOT / "docs" / "commands.md").read_text() == reference + "\n", "run: make docs"


def test_every_setting_is_documented():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("configuration.md", "commands.md"))
    keys = [key for settings in (Config, ModelConfig, DatasetConfig, Recipe) for key in settings.model_fields]
    assert [key for key in keys if f"`{key}`" not in text and f"--{key.replace('_', '-')}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
