"""The manual is run as written. Its models are a loopback server and tiny backbones, and its datasets are the demo."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
import tiny
from helpers import ROOT, TINY_CLIP, configure, posts
from stand_ins import answer, open_benchmarks, stand_in_data

import harness
from harness.config.datasets import DatasetConfig
from harness.config.entries import BUILTIN, Config, overlay, read_toml
from harness.config.models import ModelConfig
from harness.config.recipe import Recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BUILT_IN = read_toml(BUILTIN / "harness.toml")


def blocks(page):
    return re.findall(r"```(sh|python|toml|jinja)\n(.*?)```", page.read_text(), re.DOTALL)


def stand_in_models(server, folder):
    server.answer = answer
    for name, entry in BUILT_IN["models"].items():
        if entry["backend"] in ("classifier", "moderation"):
            continue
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
    for name, path in open_benchmarks().items():
        configure("datasets", name, path=path)
    Path(posts(60)).rename("posts.csv")
    Path(posts(3)).rename("new.csv")
    configure("tasks", "exist-identification", rubric=["Does it insult anyone?"])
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
