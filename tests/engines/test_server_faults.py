import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers import configure, labels, posts
from loopback import DROP, Raw, asked, completion, failure

import harness

AT_ONCE = {"Retry-After": "0"}


@pytest.mark.parametrize(
    "answer",
    [
        failure(400, code="content_filter"),
        failure(400, code="image_content_policy_violation"),
        completion(None, refusal="I will not."),
        completion("SEXIST", finish="content_filter"),
        "I can't help with sexist content",
    ],
)
def test_a_refusal_takes_one_call_ever_and_is_no_label(answer, server):
    server.answer = lambda _: answer
    for _ in range(2):
        run = harness.run("api", posts(1))
    assert (labels(run), run.complete, len(server.bodies)) == (["refused"], True, 1)


@pytest.mark.parametrize(
    "fault", [failure(429, headers=AT_ONCE), failure(503), DROP, Raw(200, b"<html>"), Raw(200, {"choices": None})]
)
def test_a_passing_fault_is_retried(fault, server):
    server.answer = lambda _: fault if len(server.bodies) < 3 else "SEXIST"
    assert labels(harness.run("api", posts(1))) == ["YES"]
    assert len(server.bodies) == 3


def test_retry_after_is_waited_for(server):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return failure(429, headers={"retry-after-ms": "1000"}) if len(times) == 1 else "SEXIST"

    server.answer = answer
    harness.run("api", posts(1))
    assert times[1] - times[0] >= 1


def test_an_endless_rate_limit_is_an_error_and_only_that_item_is_sent_again(server, cli):
    server.answer = lambda body: failure(429, headers=AT_ONCE) if "number 2" in asked(body) else "SEXIST"
    command = ("run", "--model", "api", "--dataset", posts(), "--json")
    first = cli(*command, status=1)
    assert first.json["counts"] == {"ok": 3, "unparsed": 0, "refused": 0, "error": 1}
    assert "To go on, run: harness run" in first.err
    assert len(server.bodies) == 3 + 3  # the SDK adds no retries of its own
    server.answer = lambda _: "SEXIST"
    assert cli(*command).json["complete"]
    assert len(server.bodies) == 7


def test_a_server_that_hangs_gives_an_error_for_that_item(server):
    release = threading.Event()
    server.configure(timeout=1, max_attempts=1)
    server.answer = lambda body: "SEXIST" if "number 1" not in asked(body) or release.wait(60) else DROP
    run = harness.run("api", posts(2))
    release.set()
    assert labels(run) == ["YES", "error"]
    assert "no answer within 1 s" in run.records[1].details["error"]


def test_a_server_that_never_answers_stops_the_run(server, cli):
    server.configure(max_attempts=1, concurrency=2)
    server.answer = lambda _: DROP
    assert "is not answering" in cli("run", "--model", "api", "--dataset", posts(50), status=1).err
    assert len(server.bodies) <= 2


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (failure(401), 2, "rejected the key"),
        (failure(429, type="insufficient_quota"), 1, "quota is spent"),
        (failure(429, headers={"Retry-After": "3600"}), 1, "wait of 3600 s"),
        (failure(400, "At most 1 image(s) may be provided"), 2, "Use fewer --shots"),
        (failure(400, code="unsupported_parameter", param="seed"), 2, 'unsupported = ["seed"]'),
    ],
)
def test_a_fault_of_every_request_stops_at_once(fault, status, words, server, cli):
    server.configure(concurrency=2)
    server.answer = lambda _: fault
    assert words in cli("run", "--model", "api", "--dataset", posts(50), status=status).err
    assert len(server.bodies) <= 2


def test_a_retired_model_is_explained(server, cli):
    configure("models", "gpt-4o-mini", base_url=server.url)
    server.answer = lambda _: failure(404, code="model_not_found")
    message = cli("run", "--model", "gpt-4o-mini", "--dataset", posts(), status=2).err
    assert "retire on 2027-01-14. Use --model gpt-6-luna" in message


def test_accepted_parameters_are_configuration(server):
    server.configure(unsupported=["logprobs", "max_completion_tokens"], parameters={"reasoning_effort": "none"})
    harness.run("api", posts(1))
    settings = {name: value for name, value in server.bodies[0].items() if name not in ("messages", "model")}
    assert settings == {
        "max_tokens": 64,
        "temperature": 0,
        "top_p": 1,
        "seed": 0,
        "store": False,
        "reasoning_effort": "none",
    }


def test_concurrency_is_bounded_and_backs_off(server):
    active, peaks, lock = Counter(), [], threading.Lock()

    def answer(_):
        with lock:
            active["now"] += 1
            peaks.append(crowd := active["now"])
        time.sleep(0.03)
        with lock:
            active["now"] -= 1
        return failure(429, headers=AT_ONCE) if crowd > 3 else "SEXIST"

    server.configure(concurrency=16, max_attempts=20)
    server.answer = answer
    assert harness.run("api", posts(60)).complete
    assert max(peaks) <= 16
    assert len(peaks) < 120


def test_max_cost_stops_short_of_the_limit_and_the_run_resumes(server, cli):
    server.configure(prices={"input": 10, "output": 0})  # a cent a call
    command = ("run", "--model", "api", "--dataset", posts(20), "--json")
    stopped = cli(*command, "--max-cost", "0.055", status=1).json
    assert (len(server.bodies), stopped["spent"]["cost"]) == (5, pytest.approx(0.05))
    finished = cli(*command).json
    assert (len(server.bodies), finished["usage"]["cost"], finished["spent"]["cost"]) == pytest.approx((20, 0.2, 0.15))


def test_openais_key_never_goes_to_another_server(server, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "made-up-secret")
    harness.run("api", posts(1))
    assert "made-up-secret" not in str(server.headers)


def test_a_key_is_written_nowhere_even_if_the_server_echoes_it(server, monkeypatch, cli):
    monkeypatch.setenv("MY_KEY", "made-up-secret")
    server.configure(api_key_env="MY_KEY")
    server.answer = lambda body: failure(400, "bad made-up-secret") if "number 0" in asked(body) else "Yes"
    output = cli("run", "--model", "api", "--dataset", posts(), "--name", "a", status=1)
    cli("compare", "a")
    assert [value for name, value in server.headers[0] if name == "authorization"] == ["Bearer made-up-secret"]
    assert "made-up-secret" not in output.out + output.err
    assert not [path for path in Path().rglob("*") if path.is_file() and b"made-up-secret" in path.read_bytes()]


def test_a_missing_key_names_its_variable(server, cli):
    server.configure(api_key_env="MY_ABSENT_KEY")
    assert "MY_ABSENT_KEY" in cli("run", "--model", "api", "--dataset", posts(), status=2).err
