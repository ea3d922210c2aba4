"""What real servers reject and answer, replayed to an entry that has only a backend, a model and an address."""

import json
import math
import ssl
import subprocess

import pytest
from helpers import chances, configure, labels, picture, posts
from loopback import Raw, chance_of_yes, completion, failure, files_of, number_of, text_of

import harness
from harness.config.entries import load_config
from harness.engines.openai import server as openai_server
from harness.engines.openai.catalogue import listed


@pytest.fixture(autouse=True)
def bare_entry(server, monkeypatch):
    configure("models", "api", backend="openai", model="m", base_url=server.url)
    monkeypatch.setattr(openai_server, "_backoff", lambda _: 0)


def gemini(body):
    unknown = [
        f'Invalid JSON payload received. Unknown name "{f}": Cannot find field.' for f in ("store", "seed") if f in body
    ]
    return unknown and Raw(400, [{"error": {"code": 400, "message": "\n".join(unknown), "status": "INVALID_ARGUMENT"}}])


def rejecting(message, when, **fields):
    return lambda body: when(body) and failure(400, message, **fields)


CAP = "Invalid value for 'top_logprobs': must be less than or equal to 5."
BOTH = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
NEW_NAME = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
SERVERS = {
    "openai": (rejecting(CAP, lambda b: b.get("top_logprobs", 0) > 5, param="top_logprobs"), []),
    "gemini": (gemini, ["seed", "store"]),
    "anthropic": (rejecting(BOTH, lambda b: "temperature" in b and "top_p" in b), ["top_p"]),
    "newer anthropic": (
        rejecting("`temperature` is deprecated for this model.", lambda b: "temperature" in b),
        ["temperature"],
    ),
    "reasoning": (rejecting(NEW_NAME, lambda b: "max_tokens" in b, param="max_tokens"), ["max_tokens"]),
    "older": (
        rejecting(
            "Unrecognized request argument supplied: max_completion_tokens", lambda b: "max_completion_tokens" in b
        ),
        ["max_completion_tokens"],
    ),
    "no logprobs": (rejecting("Logprobs is not enabled for this model", lambda b: "logprobs" in b), ["logprobs"]),
    "no system role": (
        rejecting("System role not supported", lambda b: b["messages"][0]["role"] == "system"),
        ["system"],
    ),
    "silent": (rejecting("Bad request", lambda b: "seed" in b), ["detail", "max_tokens", "seed", "store", "top_p"]),
}


@pytest.mark.parametrize("name", SERVERS)
def test_what_a_server_rejects_is_found_out_once_remembered_and_recorded(name, server):
    check, dropped = SERVERS[name]
    server.answer = lambda body: check(body) or chance_of_yes(0.8)
    run = harness.run("api", "demo")
    assert (set(labels(run)), len(server.bodies), run.manifest["server"]["dropped"]) == ({"YES"}, 25, dropped)
    assert server.bodies[-1].get("top_logprobs") == {"openai": 5, "no logprobs": None}.get(name, 20)
    assert server.bodies[-1].keys() & {"max_tokens", "max_completion_tokens"}
    assert "criticises sexist behaviour" in text_of(server.bodies[-1]["messages"][0])
    assert harness.run("api", "demo", split="validation").complete
    assert harness.run("api", "demo").folder == run.folder
    assert len(server.bodies) == 25 + 12


def test_a_server_that_rejects_everything_at_once_is_won_over_also_in_a_batch(server):
    checks = [SERVERS[name][0] for name in ("openai", "gemini", "anthropic", "reasoning")]
    server.answer = lambda body: next(filter(None, (check(body) for check in checks)), "Yes")
    assert harness.run("api", posts(), batch=True).complete
    assert harness.run("api", posts(6), fresh=True).complete


def test_the_built_in_luna_entry_works_on_its_first_call(server):
    configure("models", "gpt-6-luna", base_url=server.url)
    server.answer = lambda body: SERVERS["openai"][0](body) or SERVERS["reasoning"][0](body) or chance_of_yes(0.8)
    assert chances(harness.run("gpt-6-luna", posts(2))) == pytest.approx([0.8, 0.8])


def test_an_items_own_fault_teaches_nothing(server):
    too_long = failure(
        400, "This model's maximum context length is 50 tokens. Lower max_tokens or max_completion_tokens."
    )
    server.answer = lambda body: too_long if number_of(body) == 0 else "Yes"
    run = harness.run("api", posts(3))
    assert (labels(run), run.manifest["server"]["dropped"], len(server.bodies)) == (["error", "YES", "YES"], [], 3)


def test_azures_address_keeps_its_api_version_and_its_key_goes_in_its_header(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up")
    server.configure(base_url=f"{server.url}?api-version=2024-10-21", api_key_env="MY_KEY")
    assert harness.run("api", posts(1)).complete
    assert server.paths == ["/v1/chat/completions?api-version=2024-10-21"]
    assert ("api-key", "made-up") in server.headers[0]
    server.configure(base_url=f"{server.url}?key=made-up")
    with pytest.raises(harness.InputError, match="no query but api-version"):
        harness.run("api", posts(1))


def test_ollama_gets_the_limit_under_the_name_that_it_reads(server):
    harness.run("api", posts(1), max_tokens=9)
    assert server.bodies[0]["max_tokens"] == 9


@pytest.mark.parametrize("refused_at_once", [False, True])
def test_batches_go_in_waves_that_fit_the_accounts_queue(refused_at_once, server):
    start, sizes = server.start_batch, []
    message = "Enqueued token limit reached for m in organization org-1. Limit: 30,000 enqueued tokens."

    def within_the_limit(file):
        if (size := len(server.files[file].splitlines())) * 2900 <= 30_000:
            sizes.append(size)
            return start(file)
        if refused_at_once:
            return failure(429, message, code="token_limit_exceeded")
        errors = {"data": [{"code": "token_limit_exceeded", "message": message}]}
        return server.batches.setdefault(
            f"batch-{file}", {"id": f"batch-{file}", "input_file_id": file, "errors": errors}
        )

    server.start_batch = within_the_limit
    assert harness.run("api", posts(40, image=[picture("a.png", "red")] * 40), batch=True).complete
    assert (sum(sizes), len(sizes) <= 10) == (40, True)


def test_items_keep_their_order_when_the_rival_is_outside_the_list(server):
    tops = [
        {"Yes": 0.6, "The": 0.2, "It": 0.1},
        {"Yes": 0.95, "The": 0.03},
        {"Yes": 1.0, "The": 1e-9},
        {"Yes": 1.0, "The": 1e-11},
    ]
    server.answer = lambda body: completion("Yes", tops[number_of(body)])
    found = chances(harness.run("api", posts()))
    assert found[:2] == pytest.approx([0.6 / 0.7, 0.95 / 0.97])
    assert found[1] < found[2] < found[3] < 1


def test_a_fragment_never_overrules_the_written_label(server):
    server.answer = lambda _: completion("NON-SEXIST", {"N": 0.3, "S": 0.25, " S": 0.25})
    (record,) = harness.run("api", posts(1), prompt="exist").records
    assert (record.label, record.probs["YES"] < 0.5) == ("NO", True)


def altered(reply, **choice):
    return reply | {"choices": [reply["choices"][0] | choice]}


def test_a_null_logprob_loses_only_itself(server):
    rivals = [{"token": t, "logprob": p and math.log(p)} for t, p in (("Yes", 0.75), ("The", None), ("No", 0.25))]
    entries = [{"token": "Yes", "logprob": None, "top_logprobs": rivals}]
    server.answer = lambda _: altered(completion("Yes"), logprobs={"content": entries})
    assert chances(harness.run("api", posts(1))) == pytest.approx([0.75])
    assert len(server.bodies) == 1


def test_content_in_parts_is_read_without_its_thinking(server):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Yes?"}]}, {"type": "text", "text": "No"}]
    server.answer = lambda _: completion(parts)
    assert labels(harness.run("api", posts(1))) == ["NO"]


@pytest.mark.parametrize(
    "answer",
    [
        *({"choices": [{"finish_reason": why}]} for why in ("SAFETY", "PROHIBITED_CONTENT", "content_filter: OTHER")),
        completion("Yes", finish="SAFETY"),
        failure(400, "Input data may contain inappropriate content.", code="data_inspection_failed"),
        failure(400, "Content Exists Risk"),
        failure(400, "系统检测到不安全内容", code="1301"),
    ],
)
def test_a_safety_stop_is_a_refusal_and_is_asked_once(answer, server):
    server.answer = lambda _: answer
    assert [labels(harness.run("api", posts(1))) for _ in range(2)] == [["refused"]] * 2
    assert len(server.bodies) == 1


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "error", "network_error"])
def test_a_failure_dressed_as_an_answer_is_never_stored(reason, server):
    server.answer = lambda _: completion("No", finish=reason)
    assert labels(harness.run("api", posts(1))) == ["error"]
    server.answer = lambda _: "Yes"
    assert labels(harness.run("api", posts(1))) == ["YES"]


def test_an_error_inside_a_200_means_what_its_code_says(server):
    server.answer = lambda _: {"error": {"code": 502, "message": "upstream"}} if len(server.bodies) < 2 else "Yes"
    assert labels(harness.run("api", posts(1))) == ["YES"]
    server.answer = lambda _: {"error": {"code": 401, "message": "No auth credentials found"}}
    with pytest.raises(harness.InputError, match="rejected the key"):
        harness.run("api", posts(9), fresh=True)
    assert len(server.bodies) == 3


def test_a_402_that_passes_is_waited_out(server):
    busy = failure(402, "This request would exceed your available credits given your current in-flight requests.")
    server.answer = lambda _: busy if len(server.bodies) < 3 else "Yes"
    assert harness.run("api", posts()).complete


def test_providers_with_and_without_probabilities_are_remarked_on(server, cli):
    server.answer = lambda b: (
        chance_of_yes(0.8) | {"provider": "A"} if number_of(b) else completion("Yes") | {"provider": "B"}
    )
    assert "Only 3 items have probabilities" in cli("run", "--model", "api", "--dataset", posts(), "--name", "r").out
    assert harness.load_run("r").manifest["served_by"] == ["loopback A", "loopback B"]
    assert "r has probabilities for only 3" in " ".join(harness.compare(["r"])["notes"])


def test_a_prompt_that_the_server_cut_is_an_error(server):
    def with_a_short_context(body):
        words = len(" ".join(map(text_of, body["messages"])).split())
        return completion("Yes") | {"usage": {"prompt_tokens": min(512, int(1.3 * words)), "completion_tokens": 1}}

    server.answer = with_a_short_context
    run = harness.run("api", posts(2, text=["word " * 350, "word " * 900]))
    assert labels(run) == ["YES", "error"]
    assert "OLLAMA_CONTEXT_LENGTH" in run.records[1].details["error"]


@pytest.mark.parametrize(
    ("usage", "output", "dollars"),
    [
        ({"total_tokens": 1060}, 60, 1000 * 1 + 60 * 10),
        ({"prompt_tokens_details": {"cache_write_tokens": 800}}, 10, 200 * 1 + 800 * 1.25 + 10 * 10),
    ],
)
def test_hidden_thinking_and_cache_writes_are_charged(usage, output, dollars, server):
    server.answer = lambda _: completion("Yes") | {"usage": {"prompt_tokens": 1000, "completion_tokens": 10} | usage}
    assert harness.run("api", posts(1)).manifest["usage"]["output_tokens"] == output
    server.configure(prices={"input": 1e6, "output": 1e7})
    assert harness.run("api", posts(1), fresh=True).manifest["usage"]["cost"] == pytest.approx(dollars)


def test_each_hosted_entry_has_its_own_key_and_a_price():
    config = load_config()
    hosted = [config.model(name) for name in ("claude-haiku", "gemini-flash-lite", "openrouter")]
    assert len({entry.api_key_env for entry in hosted} - {None, "OPENAI_API_KEY"}) == 3
    assert all(listed(entry.model, entry.base_url)[0].output > 0 for entry in hosted)
    assert listed("gpt-4o-mini", "https://example.invalid/v1") == (None, None)
    configure("models", "mine", backend="openai", model="other", base_url=hosted[0].base_url)
    assert load_config().model("mine").api_key_env == "ANTHROPIC_API_KEY"


def test_check_says_what_works_from_one_request(server, cli):
    route = server.route
    server.route = lambda method, path, *rest: (
        {"data": [{"id": "m", "max_model_len": 4096}]} if path == ["models"] else route(method, path, *rest)
    )
    server.answer = lambda _: chance_of_yes(0.9)
    facts = cli("check", "--model", "api", "--json").json
    assert [facts[key] for key in ("images", "probabilities", "thinking", "context_length")] == [
        True,
        True,
        False,
        4096,
    ]
    assert len(server.bodies) == 1
    blind = failure(400, "m is not a multimodal model")
    server.answer = lambda body: blind if files_of(body["messages"][0]) else "<think>It is.</think>Yes"
    assert " ".join(cli("check", "--model", "api").out.split()).count("Images: no Probabilities: no Thinking: yes") == 1


def test_a_reply_without_a_plain_label_is_followed_by_one_more_question(server, cli):
    prose = "This post is far from being classified as sexist."
    server.answer = lambda body: "No" if len(body["messages"]) > 1 else prose if number_of(body) else "Yes"
    output = cli("run", "--model", "api", "--dataset", posts(3), "--name", "r").out
    assert (labels(harness.load_run("r")), len(server.bodies)) == (["YES", "NO", "NO"], 5)
    assert "2 items were asked once more" in output
    assert prose in json.dumps(server.bodies[-1]["messages"][-2])
    assert labels(harness.run("api", "table.csv", readout="generate")) == ["YES", "unparsed", "unparsed"]
    assert len(server.bodies) == 8


def test_a_servers_own_certificate_is_trusted_only_once_it_is_named(server, cli, monkeypatch):
    making = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=own -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", "key.pem", "-out", "own.pem"], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("own.pem", "key.pem")

    def secured():
        connection, address = server.socket.accept()
        return context.wrap_socket(connection, server_side=True), address

    server.get_request = secured
    server.configure(base_url=server.url.replace("http", "https"))
    command = ("run", "--model", "api", "--dataset", posts(2), "--json")
    assert "certificate" in cli(*command, status=1).err.lower()
    assert server.bodies == []
    monkeypatch.setenv("SSL_CERT_FILE", "own.pem")
    assert cli(*command).json["n"] == 2
