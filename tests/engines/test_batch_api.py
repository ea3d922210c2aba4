from unittest.mock import Mock

import pytest
from helpers import configure, labels, posts, spawn, wait_until
from loopback import DROP, asked, failure
from test_resuming import by_number, expected

import harness
from harness.engines.openai import batch as openai_batch
from harness.engines.session import Session
from harness.support.errors import Stopped


@pytest.mark.parametrize(("limit", "value"), [("MOST_REQUESTS", 4), ("MOST_BYTES", 1800)])
def test_a_job_is_split_by_the_size_limits_and_costs_half(limit, value, server, monkeypatch):
    monkeypatch.setattr(openai_batch, limit, value)
    server.configure(prices={"input": 10, "output": 0})
    server.answer = by_number
    run = harness.run("api", posts(10), batch=True, max_cost=1)
    assert labels(run) == expected(10)
    assert (len(server.batches), len(server.batched), server.bodies) == (3, 10, [])
    assert run.manifest["usage"]["cost"] == pytest.approx(0.05)
    assert all(server.files[batch["input_file_id"]] is None for batch in server.batches.values())
    assert harness.run("api", "table.csv").manifest["spent"]["requests"] == 0


@pytest.mark.parametrize("resumed_with_batch", [True, False])
def test_a_process_that_ends_while_waiting_submits_nothing_twice(resumed_with_batch, server):
    server.answer, server.batch_status = by_number, "in_progress"
    process = spawn("run", "--model", "api", "--dataset", posts(6), "--batch")
    wait_until(lambda: len(server.headers) > 4)
    process.kill()
    process.communicate()
    server.batch_status = "completed"
    assert labels(harness.run("api", posts(8), batch=resumed_with_batch)) == expected(8)
    assert (len(server.batched), len(server.bodies)) == ((8, 0) if resumed_with_batch else (6, 2))


def test_a_batch_that_format_1_submitted_under_its_seed_is_collected(server, monkeypatch):
    server.batch_status = "in_progress"
    with monkeypatch.context() as format_1:
        format_1.setattr(Session, "_without_idle_seeds", lambda _, key, requests: requests)
        format_1.setattr(openai_batch, "time", Mock(sleep=Mock(side_effect=Stopped("Left waiting."))))
        assert not harness.run("api", posts(), batch=True, seed=1).complete
    server.batch_status = "completed"
    assert harness.run("api", posts(), batch=True, seed=1).complete
    assert len(server.batches) == 1


def test_a_batch_whose_creation_was_never_confirmed_is_found_again(server):
    server.lose_creation_reply = True
    assert harness.run("api", posts(), batch=True).complete
    assert len(server.batches) == 1


def test_after_a_partly_failed_and_expired_batch_only_the_rest_is_submitted(server):
    faults = {1: failure(500), 2: DROP, 3: failure(400, code="content_filter")}
    server.answer = lambda body: next((fault for n, fault in faults.items() if f"number {n}" in asked(body)), "SEXIST")
    server.batch_status = "expired"
    assert labels(harness.run("api", posts(), batch=True)) == ["YES", "error", "error", "refused"]
    server.answer, server.batch_status = lambda _: "SEXIST", "completed"
    assert labels(harness.run("api", posts(), batch=True)) == ["YES", "YES", "YES", "refused"]
    assert len(server.batched) == 6


def test_options_for_another_backend_are_refused(server):
    with pytest.raises(harness.InputError, match="--ray-workers is for"):
        harness.run("api", posts(), ray_workers=2)
    with pytest.raises(harness.InputError, match="--batch is for"):
        harness.run("smolvlm", posts(), batch=True, split="test")


def test_an_ablations_cells_wait_in_one_batch(server):
    configure("grids", "g", dataset=posts(), model="api", max_tokens=[10, 11, 12])
    assert harness.ablate("g", batch=True)["complete"]
    assert (len(server.batches), len(server.batched)) == (1, 12)
