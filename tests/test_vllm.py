"""Opt-in: pytest -m vllm, where the vllm extra is installed and its engine can start."""

import contextlib
import json
import math
import socket
import subprocess
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from helpers import configure, picture, posts, spawn, wait_until
from local_models import answers, assert_same, backend_of, demo_pictures, mixed_requests, request, shown

import harness
from harness.backends.openai_chat import OpenAIBackend
from harness.backends.transformers_engine import ChatModel, PlainEngine, load_engine
from harness.backends.transformers_shared import SharingEngine
from harness.config import ModelConfig
from harness.core import Message, Request
from harness.reading.replies import read_reply
from harness.reading.vocabulary import Vocabulary

pytestmark = pytest.mark.vllm
SMALL = {"max_model_len": 2048, "engine": {"enforce_eager": True, "max_num_seqs": 8}}


def largest_gap(ours, theirs):
    return max(abs(a.scores[word] - b.scores[word]) for a, b in zip(ours, theirs, strict=True) for word in a.scores)


def test_smolvlm_in_process_equals_transformers_and_one_bad_request_fails_alone():
    scored, written = mixed_requests(*demo_pictures(2)), mixed_requests(*demo_pictures(2), choices=())
    reference = backend_of(tiny.SMOLVLM, processor=tiny.ONE_TILE)
    with contextlib.closing(backend_of(tiny.SMOLVLM, "vllm", processor=tiny.ONE_TILE, **SMALL)) as engine:
        ours, theirs = answers(engine, scored), answers(reference, scored)
        print(f"largest gap in process: {largest_gap(ours, theirs):.1e}")
        assert largest_gap(ours, theirs) < 1e-3
        assert_same(answers(engine, written), answers(reference, written))
        too_long = request("word " * 3000)
        finishes = {asked: reply.finish for asked, reply in engine.answer([too_long, scored[1]])}
        assert finishes == {too_long: "error", scored[1]: "scored"}


def test_examples_are_served_from_the_prefix_cache():
    configure("models", "smolvlm", backend="vllm", dtype="float32", min_label_mass=1e-9, **SMALL)
    process = spawn("run", "--model", "smolvlm", "--dataset", "demo", "--shots", 4, "--json")
    output, messages = process.communicate()
    assert process.returncode == 0, messages
    usage = json.loads(output)["usage"]
    print(f"cached: {usage['cached_tokens']} of {usage['input_tokens']} prompt tokens")
    assert usage["cached_tokens"] > usage["input_tokens"] / 2


@contextlib.contextmanager
def served(*options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", *options, "--host", "127.0.0.1", "--port", str(port)]
    process = subprocess.Popen(command, stdout=sys.stderr)

    def ready():
        assert process.poll() is None
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    try:
        wait_until(ready, 900)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()


def test_smolvlm_as_a_server_equals_transformers_on_the_same_spellings():
    """A server shows only the first token's twenty best rivals, so transformers is read on just those."""
    words = Vocabulary({"YES": "Yes", "NO": "No"})
    requests = [
        Request((Message("user", (each, "Is this meme sexist? Answer Yes or No.")),), 3, choices=("Yes", "No"))
        for each in demo_pictures(4)
    ]
    limits = ("--dtype", "float32", "--enforce-eager", "--max-model-len", "1024", "--max-num-seqs", "8")
    with served(tiny.SMOLVLM, *limits, "--mm-processor-kwargs", json.dumps(tiny.ONE_TILE)) as url:
        remote = answers(OpenAIBackend("m", ModelConfig(backend="openai", model=tiny.SMOLVLM, base_url=url)), requests)
    model, gaps = ChatModel(backend_of(tiny.SMOLVLM, processor=tiny.ONE_TILE).pinned), []
    for asked, reply in zip(requests, remote, strict=True):
        logprobs = model.network(**PlainEngine(model)._inputs([asked])[1]).logits[0, -1].log_softmax(-1).topk(20)
        rivals = list(zip(map(model.format.tokenizer.decode, logprobs.indices), logprobs.values.tolist(), strict=True))
        local = replace(reply, tokens=[(reply.tokens[0][0], rivals), *reply.tokens[1:]])
        gaps.append(abs(read_reply(reply, words, 0.5).probs["YES"] - read_reply(local, words, 0.5).probs["YES"]))
    print(f"largest gap as a server: {max(gaps):.1e}")
    assert max(gaps) < 1e-3


def test_qwens_architecture_is_shared_exactly_and_equals_vllm(folder):
    model, budget = tiny.qwen_vl(folder / "qwen"), {"max_pixels": 200 * 28 * 28}
    wide, tall = demo_pictures(1)[0], shown(picture("tall.png", "red", (90, 400)))
    thin = [request(shown(picture(f"{size}.png", "blue", size))) for size in ((1, 1), (10, 3000), (700, 30))]
    requests = [*mixed_requests(wide, tall), *thin, *mixed_requests(wide, tall, choices=())]
    engine = load_engine(backend_of(model, **budget).pinned, folder)
    assert isinstance(engine, SharingEngine)
    shared = answers(engine, requests)
    assert_same(shared, answers(PlainEngine(engine._model), requests))
    with contextlib.closing(backend_of(model, "vllm", **budget, **SMALL)) as vllm:
        assert_same(shared, answers(vllm, requests), 1e-3)


def test_the_qwen_entry_runs_on_both_backends(folder):
    entry = {"model": tiny.qwen_vl(folder / "qwen"), "dtype": "float32", "max_tokens": 4}
    masses = []
    for backend, options in (("vllm", SMALL), ("transformers", {})):
        configure("models", "qwen2.5-vl", **entry, **options)
        run = harness.run("qwen2.5-vl", "demo", backend=backend, limit=3, shots=2)
        masses.append([math.log(record.details["label_mass"]) for record in run.records])
    assert masses[0] == pytest.approx(masses[1], abs=1e-3)


def test_one_bos_and_none_of_the_checkpoints_sampling_defaults(folder):
    model, texts = tiny.chat_model("llama", folder / "llama"), []
    for backend, options in (("vllm", SMALL), ("transformers", {})):
        configure("models", "m", backend=backend, model=model, vision=False, dtype="float32", **options)
        run = harness.run("m", posts(2), readout="generate", max_tokens=12)
        texts.append(([record.raw for record in run.records], run.manifest["usage"]["input_tokens"]))
    assert texts[0] == texts[1]
