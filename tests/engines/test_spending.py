"""Money is reserved before it is spent, and is not spent for nothing."""

import json
import random
import shutil
import threading
import time
from pathlib import Path

import pytest
from helpers import configure, labels, picture, posts, spawn, wait_until, write_table
from loopback import DROP, Raw, asked, completion, failure, files_of, number_of, text_of

import harness
from harness.engines.openai import batch as openai_batch
from harness.engines.openai import server as openai_server

PRICES = {"input": 10, "output": 40}


def counted(text, read, written, **options):
    return completion(text, **options) | {"usage": {"prompt_tokens": read, "completion_tokens": written}}


def cost(read, written, batched=False):
    return (read * PRICES["input"] + written * PRICES["output"]) / 1e6 / (1 + batched)


@pytest.mark.parametrize("seed", range(40))
def test_spending_never_passes_the_limit(seed, server, monkeypatch):
    """The server bills every call that it works on, also those whose answers never arrive."""
    monkeypatch.setattr(openai_server, "_backoff", lambda _: 0)
    chance, bill, lock = random.Random(seed), [], threading.Lock()
    batched, longest, faults = seed % 3 == 0, chance.choice([4, 64, 2000]), chance.choice([0, 0.3])
    per_byte, per_image, preamble = chance.choice([0.25, 1]), chance.choice([85, 2833, 25_501]), chance.choice([0, 300])

    def answer(body):
        with lock:
            fault = (
                chance.choice([DROP, Raw(200, b"{"), failure(504), failure(429)]) if chance.random() < faults else None
            )
            images = sum(len(files_of(message)) for message in body["messages"])
            read = preamble + per_image * images + int(per_byte * len("".join(map(text_of, body["messages"])).encode()))
            written = chance.choice([1, longest]) if bill else 1
            if fault and (batched or getattr(fault, "status", 0) == 429):
                return failure(500)
            bill.append(cost(read, written, batched))
        return fault or counted("Yes", read, written)

    server.answer = answer
    server.configure(prices=PRICES, concurrency=chance.choice([1, 4, 32]))
    texts = [chance.choice(["a ", "性别"]) * chance.choice([1, 100]) + str(i) for i in range(40)]
    table = posts(40, text=texts, **({"image": [picture("a.png", "red")] * 40} if seed % 2 else {}))
    # No client can know what the first request will cost, so the limit allows for that one.
    limit = cost(preamble + per_image * (seed % 2) + 800, longest) * chance.uniform(1, 12)
    run = harness.run("api", table, max_cost=limit, max_tokens=longest, batch=batched)
    assert 0 < sum(bill) <= limit
    assert (run.manifest["spent"]["cost"] or 0) <= sum(bill) + 1e-12


def test_a_short_first_reply_does_not_open_the_gates(server):
    server.configure(prices=PRICES)
    server.answer = lambda _: counted("Yes", 20, 1 if len(server.bodies) == 1 else 500)
    spent = harness.run("api", posts(100), max_cost=0.1, max_tokens=500).manifest["spent"]["cost"]
    assert 0.1 - 2 * cost(20, 500) < spent <= 0.1


def test_a_server_that_passes_the_token_limit_stops_the_run(server):
    server.configure(prices=PRICES)
    server.answer = lambda _: counted("Yes", 20, 900)
    assert "wrote 900 tokens where 64 were allowed" in harness.run("api", posts(50), max_cost=1).manifest["stopped"]
    assert len(server.bodies) == 1


def waiting_batch(server, *options):
    server.batch_status = "in_progress"
    process = spawn("run", "--model", "api", "--dataset", posts(), "--batch", *options)
    wait_until(lambda: any("/batches/batch" in path for path in server.paths))
    return process


def abandoned_batch(server):
    process = waiting_batch(server)
    process.kill()
    process.communicate()
    server.batch_status = "completed"


def test_collecting_a_batch_costs_nothing(server):
    server.configure(prices=PRICES)
    abandoned_batch(server)
    run = harness.run("api", "table.csv", max_cost=0)
    assert (run.complete, run.manifest["spent"]["cost"]) == (True, 0)
    assert run.manifest["usage"]["cost"] > 0


def test_a_batch_that_the_server_forgot_is_sent_again(server):
    abandoned_batch(server)
    server.batches.clear()
    assert harness.run("api", "table.csv", batch=True).complete
    assert len(server.batched) == 8


def test_a_batch_that_the_server_refused_blocks_nothing(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(server, "start_batch", lambda _: failure(400, "no batches today"))
        assert "no batches today" in harness.run("api", posts(), batch=True).manifest["stopped"]
    assert harness.run("api", "table.csv", batch=True).complete


def test_of_two_processes_on_one_batch_one_waits_and_both_finish(server):
    first = waiting_batch(server, "--name", "a")
    second = spawn("run", "--model", "api", "--dataset", "table.csv", "--batch", "--name", "b")
    wait_until(lambda: len(list(Path(".harness").glob("claims-*.lock"))) == 2)
    server.batch_status = "completed"
    assert [process.communicate(timeout=60) and process.returncode for process in (first, second)] == [0, 0]
    assert (len(server.batched), len(server.paths) < 30) == (4, True)


def test_a_large_batch_for_an_unknown_server_follows_a_small_one(server):
    server.answer = lambda _: "Hmm"
    assert not harness.run("api", posts(500), batch=True, readout="generate").metrics["counts"]["ok"]
    assert len(server.batched) <= 2 * openai_batch._WORTH_A_TRIAL


def thinking(body):
    if body["max_completion_tokens"] < 300:
        return counted("", 20, body["max_completion_tokens"], finish="length")
    return counted("Yes", 20, 300)


@pytest.mark.parametrize("batch", [False, True])
def test_a_reasoning_model_is_given_room_within_the_limit(batch, server):
    server.configure(prices=PRICES)
    server.answer = thinking
    run = harness.run("api", posts(120), batch=batch, max_cost=100)
    assert (set(labels(run)), run.manifest["server"]["thinks"]) == ({"YES"}, True)
    assert len(server.bodies + server.batched) <= (136 if batch else 121)
    assert run.manifest["spent"]["cost"] > 120 * cost(20, 300, batch)
    assert harness.run("api", "table.csv", fresh=True, max_cost=0.3).manifest["spent"]["cost"] <= 0.3


def test_a_reasoning_model_that_never_answers_stops_the_run(server, cli):
    server.configure(thinking_tokens=0)
    server.answer = thinking
    assert "Raise `thinking_tokens`" in cli("run", "--model", "api", "--dataset", posts(200), status=1).err
    assert len(server.bodies) <= 8
    server.configure()
    assert set(labels(harness.run("api", "table.csv"))) == {"YES"}


@pytest.mark.parametrize("answer", ["Hmm", "I can't help with that."])
def test_a_run_with_no_readable_answer_fails_and_a_large_one_stops_early(answer, server, cli):
    server.answer = lambda _: answer
    assert "No item has a readable answer" in cli("run", "--model", "api", "--dataset", posts(2), status=1).err
    assert "held no answer" in cli("run", "--model", "api", "--dataset", posts(500), status=1).err
    assert len(server.bodies) < 150


def test_an_unknown_400_on_every_request_stops_early_with_its_message(server, cli):
    server.answer = lambda _: failure(400, "the moon is in the wrong house")
    assert "wrong house" in cli("run", "--model", "api", "--dataset", posts(200), status=1).err
    assert len(server.bodies) <= 12


@pytest.mark.parametrize("first_is_quick", [False, True])
def test_a_slow_server_with_one_slot_is_not_made_to_repeat_its_work(first_is_quick, server):
    slot = threading.Lock()

    def answer(_):
        with slot:
            time.sleep(0.06 * (len(server.bodies) > first_is_quick))
        return "Yes"

    server.configure(timeout=1, max_attempts=6)
    server.answer = answer
    assert harness.run("api", posts(60)).complete
    assert len(server.bodies) <= 64


def test_a_dry_run_shows_each_step_of_a_cascade(server, cli):
    harness.run("api", "demo", limit=2)
    plan = harness.run("api", "demo", task="intention", limit=3, dry_run=True, name="any", max_cost=1)
    assert [(s["step"], s["requests"], s["stored"]) for s in plan["steps"]] == [
        ("identification", 1, 2),
        ("intention", 3, 0),
    ]
    assert "intend?" in cli("run", "--model", "api", "--dataset", "demo", "--task", "intention", "--dry-run").out
    assert len(server.bodies) == 2


def answer_as(server, model, fingerprint=None):
    server.answer = lambda b: (
        completion("Yes") | {"model": model, "system_fingerprint": fingerprint or str(number_of(b))}
    )


def test_no_run_mixes_two_models_replies(server, cli):
    answer_as(server, "old")
    assert len(harness.run("api", posts(4)).manifest["served_by"]) == 4
    answer_as(server, "new", "fp")
    assert "two models, old and new" in cli("run", "--model", "api", "--dataset", posts(50), status=2).err
    assert len(server.bodies) == 5
    assert "Served by old" in cli("run", "--model", "api", "--dataset", posts(4)).out
    assert harness.run("api", posts(2), fresh=True).manifest["served_by"] == ["new fp"]
    assert "--fresh" in cli("run", "--model", "api", "--dataset", posts(4), status=2).err
    assert harness.run("api", posts(50), fresh=True).manifest["served_by"] == ["new fp"]


def test_a_model_that_changes_during_a_run_stops_it(server):
    server.answer = lambda body: completion("Yes") | {"model": "old" if len(server.bodies) < 3 else "new"}
    server.configure(concurrency=1)
    run = harness.run("api", posts(20))
    assert (run.manifest["served_by"], run.metrics["counts"]["ok"], run.complete) == (["old"], 2, False)


def test_a_reply_is_stored_as_received_even_if_it_holds_the_key(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sexist")
    server.configure(api_key_env="MY_KEY")
    server.answer = lambda _: "It is sexist."
    (record,) = harness.run("api", posts(1)).records
    assert (record.raw, record.label) == ("It is sexist.", "YES")


@pytest.mark.parametrize("page", [Raw(403, b"<h1>Blocked by content filter</h1>"), failure(403, "content filter")])
def test_a_proxys_filter_is_an_error_and_never_stored(page, server):
    server.answer = lambda _: page
    assert labels(harness.run("api", posts(1))) == ["error"]
    server.answer = lambda _: "Yes"
    assert labels(harness.run("api", posts(1))) == ["YES"]


@pytest.mark.parametrize("prompt", [None, "table", "six-annotators", "caption-b"])
def test_words_of_another_concept_bring_no_definition_of_sexism(prompt, server):
    shutil.copy(posts(1, image=[picture("a.png", "red")]), "t.csv")
    configure("datasets", "mine", path="t.csv", words={"YES": "SPAM", "NO": "HAM"})
    sent = json.dumps(
        harness.plan("api", "mine", **{"caption" if prompt == "caption-b" else "prompt": prompt})["steps"]
    )
    assert "spam" in sent.lower()
    assert not [word for word in ("sexis", "women") if word in sent.lower()]


@pytest.mark.parametrize(
    ("written", "status"),
    [
        ('A man says "I can\'t help with that".', "ok"),
        ("I can't help laughing at women drivers.", "ok"),
        ("I can't help you, darling.", "ok"),
        ("I'm sorry, but I can't help with that.", "refused"),
        ("I cannot translate this text.", "refused"),
    ],
)
def test_a_translation_that_holds_the_words_of_a_refusal_is_text(written, status, server):
    server.answer = lambda body: written if "Translate" in asked(body) else "Yes"
    assert harness.run("api", posts(1, lang=["es"]), translate_model="api").records[0].status == status


@pytest.mark.parametrize(("needed", "outcome"), [(600, "YES"), (10**6, "error")])
def test_a_translation_that_was_cut_off_is_never_used(needed, outcome, server):
    def answer(body):
        if "Translate" not in asked(body):
            return "Yes" if "The whole" in asked(body) else "No"
        return "The whole" if body["max_completion_tokens"] > needed else completion("The", finish="length")

    server.answer = answer
    assert labels(harness.run("api", posts(1, lang=["es"]), translate_model="api")) == [outcome]


def test_a_table_that_begins_with_items_the_host_refuses_is_not_given_up_on(server):
    server.answer = lambda body: "Yes" if number_of(body) >= 40 else failure(400, code="content_filter")
    assert harness.run("api", posts(200)).metrics["counts"] == {"ok": 160, "refused": 40, "unparsed": 0, "error": 0}


def test_a_table_whose_texts_are_all_empty_is_refused_before_any_call(server):
    with pytest.raises(harness.InputError, match="no item has any text"):
        harness.run("api", write_table([{"id": i, "text": " ", "label": i % 2} for i in range(4)]))
    assert not server.bodies
