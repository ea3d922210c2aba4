import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

_WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "sklearn", "vllm", "ray"]))
import harness.cli
assert "site" in harness.cli.__file__
harness.cli.main()
"""


def test_the_wheel_serves_an_api_model_without_the_checkout_or_any_extra(server):
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "site", ROOT], check=True)

    def installed(*arguments):
        command, environment = [sys.executable, "-c", _WITHOUT_EXTRAS, *arguments], os.environ | {"PYTHONPATH": "site"}
        return json.loads(subprocess.check_output([*command, "--json"], env=environment))

    assert str(Path("prompts/exist.j2")) in installed("init")["written"]
    run = installed("run", "--model", "api", "--dataset", "demo", "--calibrate", "--shots", "2")
    assert run["counts"]["ok"] == 24
    assert Path(installed("compare", run["name"])["report"]).is_file()


@pytest.mark.parametrize(
    ("absent", "arguments", "extra"),
    [
        ("torch", ("run", "--model", "smolvlm"), "transformers"),
        ("vllm", ("run", "--model", "qwen2.5-vl"), "vllm"),
        ("qwen_vl_utils", ("run", "--model", "qwen2.5-vl", "--backend", "transformers"), "qwen"),
        ("ray", ("run", "--model", "smolvlm", "--ray-workers", 2), "ray"),
        ("torch", ("run", "--model", "api", "--shots", 2, "--select", "similar"), "transformers"),
        ("torch", ("train", "memeweaver"), "train"),
    ],
)
def test_a_missing_extra_names_the_command_that_adds_it(absent, arguments, extra, server, cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: None if name == absent else find(name, *more))
    assert f"pip install '.[{extra}]'" in cli(*arguments, "--dataset", "demo", status=2).err
