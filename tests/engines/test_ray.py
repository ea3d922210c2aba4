"""Opt-in: pytest -m ray. It starts a local cluster of its own."""

import os
import shutil
import signal

import pytest
from helpers import chances, configure

import harness
from harness.engines.store import ReplyStore

pytestmark = pytest.mark.ray


def test_two_workers_equal_one_process_and_killing_one_loses_nothing(monkeypatch):
    import psutil
    import ray

    configure("models", "smolvlm", dtype="float32", min_label_mass=1e-9)
    alone = harness.run("smolvlm", "demo", split="all", limit=40, name="alone")
    shutil.rmtree(".harness")
    killed, keep = [], ReplyStore.keep

    def kill_a_worker_once(store, key, reply):
        keep(store, key, reply)
        if not killed:
            workers = [p for p in psutil.Process().children(recursive=True) if "_Worker" in " ".join(p.cmdline())]
            assert len(workers) == 2
            killed.append(workers[0].pid)
            os.kill(killed[0], signal.SIGKILL)

    monkeypatch.setattr(ReplyStore, "keep", kill_a_worker_once)
    try:
        spread = harness.run("smolvlm", "demo", split="all", limit=40, name="spread", ray_workers=2)
    finally:
        ray.shutdown()
    assert killed
    assert spread.manifest["spent"]["requests"] == 40
    assert chances(spread) == pytest.approx(chances(alone), abs=1e-4)


def test_a_cascade_loads_the_model_once(cli):
    import ray

    try:
        options = ("--dataset", "demo", "--task", "intention", "--limit", 2, "--ray-workers", 1, "--json")
        done = cli("run", "--model", "smollm", *options)
        assert len(ray._private.state.actors()) == 1
    finally:
        ray.shutdown()
    assert done.json["spent"]["requests"] >= 4
    assert done.err.count("Loading") == 1
