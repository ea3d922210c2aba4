import asyncio
import contextlib
import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers import CASES, TINY_CLIP, chances, labels, picture, posts, spawn, wait_until
from loopback import asked

import harness
from harness.config.models import ModelConfig
from harness.core.requests import Message, Request
from harness.engines.session import Session
from harness.engines.store import ReplyStore, Submissions, request_key
from harness.support.files import digest


def by_number(body):
    number = int(asked(body).partition("number ")[2].partition(".")[0])
    return ("SEXIST" if number % 3 else "NON-SEXIST") + ". Long. " * 700 * (number == 3)


def expected(count):
    return ["YES" if number % 3 else "NO" for number in range(count)]


@pytest.mark.parametrize("change", [{"temperature": 0.5}, {"max_tokens": 9}, {"readout": "generate"}])
def test_a_changed_setting_misses_the_store(change, server):
    harness.run("api", posts(1))
    harness.run("api", posts(1), **change)
    assert len(server.bodies) == 2


@pytest.mark.parametrize(("temperature", "calls"), [(0, 1), (0.5, 2)])
def test_another_seed_costs_a_call_only_when_sampling(temperature, calls, server):
    for seed in (1, 2):
        harness.run("api", posts(1), seed=seed, temperature=temperature)
    assert len(server.bodies) == calls


def test_a_reply_that_format_1_stored_under_its_seed_is_found(server, monkeypatch):
    with monkeypatch.context() as format_1:
        format_1.setattr(Session, "_without_idle_seeds", lambda _, key, requests: requests)
        harness.run("api", posts(1), seed=1)
    harness.run("api", posts(1), seed=1)
    assert [body["seed"] for body in server.bodies] == [1]


@pytest.mark.parametrize(
    ("change", "calls"),
    [({"revision": "2"}, 2), ({"model": "n"}, 2), ({"image_detail": "high"}, 2), ({"timeout": 5, "concurrency": 3}, 1)],
)
def test_only_entries_that_can_change_a_reply_miss(change, calls, server):
    harness.run("api", posts(1))
    server.configure(**change)
    harness.run("api", posts(1))
    assert len(server.bodies) == calls


@pytest.mark.parametrize("change", [{"dtype": "bfloat16"}, {"max_pixels": 16_000}, {"processor": {"size": 1}}])
def test_a_local_models_dtype_and_pixel_budget_are_in_its_key(change, monkeypatch):
    from harness.engines.local.backend import LocalBackend

    monkeypatch.setattr(LocalBackend, "check", lambda _: None)
    entry = {"backend": "transformers", "model": str(TINY_CLIP), "dtype": "float32"}
    first, second = (LocalBackend("m", ModelConfig(**each), Path()).fingerprint() for each in (entry, entry | change))
    assert first != second


def test_a_changed_partial_or_example_order_misses(server):
    harness.run("api", "demo", limit=1, shots=2, prompt="exist")
    Path("prompts").mkdir()
    Path("prompts/_question.j2").write_text("Well?")
    harness.run("api", "demo", limit=1, shots=2, prompt="exist")
    assert asked(server.bodies[1]).endswith("Well?")
    a, b = Message("user", ("a",)), Message("user", ("b",))
    assert request_key("m", Request((a, b), 1)) != request_key("m", Request((b, a), 1))


def test_images_are_known_by_content(server):
    def calls_after(images):
        harness.run("api", posts(2, text=["same"] * 2, image=images))
        return len(server.bodies)

    assert calls_after([picture("a.png", "red"), picture("b.png", "blue")]) == 2
    assert calls_after([Path("a.png").rename("c.png"), "b.png"]) == 2
    assert calls_after(["c.png", picture("b.png", "green")]) == 3


def test_a_different_run_is_never_overwritten_in_silence(server):
    first = harness.run("api", posts(), name="mine")
    with pytest.raises(harness.InputError, match="holds a different run"):
        harness.run("api", posts(), name="mine", seed=1)
    assert len(server.bodies) == 4
    assert harness.run("api", posts(), name="mine").folder == first.folder
    assert harness.run("api", posts(), name="mine", seed=1, overwrite=True).manifest["settings"]["seed"] == 1
    assert harness.run("api", posts(3)).folder != harness.run("api", posts(5)).folder


def test_kill_at_random_moments_repeats_only_calls_in_flight(server):
    kills = int(os.environ.get("KILLS", 8))
    chance, size, concurrency = random.Random(0), 18 * kills, 4
    server.configure(concurrency=concurrency)
    server.answer = by_number
    command = ("run", "--model", "api", "--dataset", posts(size), "--name", "r")
    for _ in range(kills):
        before = Counter(map(asked, server.bodies))
        stored = size - harness.plan("api", "table.csv")["requests"]
        process, target = spawn(*command), len(server.bodies) + chance.randrange(45)
        wait_until(lambda: len(server.bodies) >= target or process.poll() is not None or Path("results/r").exists())  # noqa: B023
        time.sleep(chance.random() * (0.8 if Path("results/r").exists() else 0.01))
        process.kill()
        process.communicate()
        time.sleep(0.02)
        sent = Counter(map(asked, server.bodies)).total() - before.total()
        assert sent - (size - harness.plan("api", "table.csv")["requests"] - stored) <= concurrency
        if Path("results/r/manifest.json").exists():
            assert labels(harness.load_run("r")) == expected(size)
    run = harness.run("api", "table.csv", name="r")
    assert labels(run) == expected(size)
    assert len(run.records[3].raw) > 5000


def test_a_half_written_result_is_repaired_without_a_call(server):
    server.answer = by_number
    path = harness.run("api", posts(10), name="r").folder / "predictions.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole[:200])
    with pytest.raises(harness.InputError, match=r"predictions\.jsonl"):
        labels(harness.load_run("r"))
    harness.run("api", posts(10), name="r")
    assert (path.read_bytes(), len(server.bodies)) == (whole, 10)


def test_ctrl_c_saves_an_incomplete_run_that_resumes(server):
    server.configure(concurrency=2)
    server.answer = lambda body: time.sleep(0.02) or by_number(body)
    process = spawn(
        "run",
        "--model",
        "api",
        "--dataset",
        posts(100),
        "--json",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: len(server.bodies) > 10)
    process.send_signal(signal.SIGINT)
    output, messages = process.communicate(timeout=60)
    assert (process.returncode, json.loads(output)["complete"]) == (1, False)
    assert "Traceback" not in messages
    assert labels(harness.run("api", "table.csv")) == expected(100)
    assert len(server.bodies) <= 103


@pytest.mark.parametrize("room", [0, 60_000, 300_000])
def test_a_full_disk_ends_in_a_clear_error_and_the_run_resumes(room, server):
    server.answer = by_number
    command = ("run", "--model", "api", "--dataset", posts(600), "--name", "r")
    process = spawn(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    _, messages = process.communicate(timeout=60)
    assert process.returncode in (1, 2)
    assert "Traceback" not in messages
    assert not Path("results/r/manifest.json").exists() or not harness.load_run("r").complete
    assert labels(harness.run("api", "table.csv", name="r")) == expected(600)
    assert len(server.bodies) <= 600 + 33


def test_two_runs_share_one_store(server):
    server.answer = lambda body: time.sleep(0.2) or by_number(body)
    table = posts(200)
    processes = [spawn("run", "--model", "api", "--dataset", table, "--name", name) for name in "aab"]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0, 0]
    assert labels(harness.load_run("a")) == labels(harness.load_run("b")) == expected(200)
    assert len(server.bodies) == 200


def test_the_api_works_inside_a_notebooks_event_loop(server):
    async def cell():
        return harness.run("api", posts()).predictions

    frame = asyncio.run(cell())
    assert frame[["id", "label", "gold"]].values.tolist()[1] == ["p1", "YES", "NO"]


def test_newer_formats_are_refused(server):
    manifest = harness.run("api", posts(), name="r").folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(harness.InputError, match="format 3, newer"):
        harness.load_run("r")
    with contextlib.closing(sqlite3.connect(".harness/replies.sqlite")) as store:
        store.execute("PRAGMA user_version=2")
    with pytest.raises(harness.InputError, match="format 2, newer"):
        harness.run("api", posts())


def test_format_1_opens_whole():
    """The store answers every request: its model has no server, and the run has no money."""
    shutil.copytree(CASES / "format-1", ".", dirs_exist_ok=True)
    stored = harness.load_run("run")
    again = harness.run("archived", "demo", prompt="prompt.j2", limit=6, max_cost=0)
    assert again.complete
    assert again.records == stored.records
    assert len(stored.requests()) == stored.metrics["n"] == 6
    assert harness.compare([stored, again])["pairs"][0]["difference"] == 0
    with contextlib.closing(Submissions(Path("store"))) as ledger:
        assert ledger.batch_of(ledger.file_of(digest("waiting"))) == "batch-1"
    with contextlib.closing(ReplyStore(Path("store"), None)) as store:
        assert store.reply(digest("waiting")) is None
    trained = harness.run("memeweaver", "demo", checkpoint="checkpoint", backbone=TINY_CLIP)
    assert chances(trained) == pytest.approx(json.loads(Path("checkpoint-probabilities.json").read_text()), abs=1e-5)
