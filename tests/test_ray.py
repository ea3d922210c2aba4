"""Opt-in: pytest -m ray. It starts a local cluster of its own."""

import os
import shutil
import signal

import pytest
from helpers import chances, configure

import harness
from harness.store import ReplyStore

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
