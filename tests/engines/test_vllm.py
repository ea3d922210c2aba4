"""Opt-in: pytest -m vllm, where the vllm extra is installed and its engine can start."""

import contextlib
import json
import math
import os
import socket
import subprocess
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from helpers import ROOT, chances, configure, picture, posts, wait_until
from local_models import answers, assert_same, backend_of, demo_pictures, mixed_requests, request, shown
from noisy_model import noisy_posts

import harness
from harness.config.entries import load_config
from harness.config.models import ModelConfig
from harness.core.requests import Message, Request
from harness.engines.costs import Budget
from harness.engines.local.backend import LocalBackend
from harness.engines.local.transformers.plain import ChatModel, PlainEngine
from harness.engines.local.transformers.sharing import SharingEngine, load_engine
from harness.engines.openai.chat import OpenAIBackend
from harness.engines.openai.server import Server
from harness.systems.prompted.reading.replies import read_reply
from harness.systems.prompted.reading.vocabulary import Vocabulary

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


def count_images(model):
    """Runs in the engine's process, and gives the images encoded since its last call."""
    if not hasattr(model, "seen"):
        model.seen = []
        model.model.vision_model.register_forward_hook(lambda _, inputs, output: model.seen.append(len(output)))
    seen, model.seen[:] = sum(model.seen), []
    return seen


def test_one_pass_per_meme(monkeypatch, folder):
    """On the demo, or on the table of memes that MEMES names. Everything is counted from the engine's outputs."""
    from harness.engines.local.vllm import engine as vllm_engine

    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path(__file__).parent), str(ROOT / "tests"), str(ROOT)]))
    outputs, engines, receive, load = [], [], vllm_engine.VLLMEngine._receive, LocalBackend._load

    def recorded(engine, job, prefix, output, calls):
        outputs.append((job.request, prefix, output))
        return receive(engine, job, prefix, output, calls)

    def one_engine(backend, *_):
        if backend.model.backend != "vllm":
            return load(backend, 5)
        if not engines:
            engines.append(load(backend, 5))
            engines[0].shut_down, engines[0].close = engines[0].close, lambda: None
        assert engines[0]._llm.reset_prefix_cache()
        engines[0]._llm.llm_engine.reset_encoder_cache()
        engines[0]._llm.apply_model(count_images)
        return engines[0]

    monkeypatch.setattr(vllm_engine.VLLMEngine, "_receive", recorded)
    monkeypatch.setattr(LocalBackend, "_load", one_engine)
    similar, memes = {"shots": 4, "select": "similar"}, os.environ.get("MEMES", "demo")
    exist = {"prompt": "exist"}
    try:
        for options, most in (({}, 1.15), (exist, 1.5), (similar, 1.15), (similar | exist, 1.5)):
            runs, options = [], options | {"limit": 32 if "MEMES" in os.environ else 6}
            outputs.clear()
            for backend, entry in (("transformers", {}), ("vllm", SMALL | {"max_model_len": 4096})):
                configure("models", "smolvlm", dtype="float32", min_label_mass=1e-9, **entry)
                runs.append(harness.run("smolvlm", memes, backend=backend, **options))
            computed = sum(
                len(o.prompt_token_ids) - o.num_cached_tokens + len(o.outputs[0].token_ids) - 1 for *_, o in outputs
            )
            prompts = [([p.digest for p in r.pictures], o.prompt_token_ids) for r, prefix, o in outputs if not prefix]
            ideal, encoded = one_pass(prompts), sum(engines[0]._llm.apply_model(count_images))
            images = len({digest for digests, _ in prompts for digest in digests})
            gap = max(abs(a - b) for a, b in zip(*map(chances, runs), strict=True))
            print(
                f"{options}: {len(outputs)} calls, {computed} / {ideal} tokens, {encoded} / {images} images, {gap:.1e}"
            )
            assert computed <= most * ideal
            assert encoded == images
            assert gap < 1e-3
            assert len(outputs) == len(prompts) or "prompt" in options
    finally:
        for engine in engines:
            engine.shut_down()


def one_pass(prompts, image_token=49190, image_size=64, block=32):
    """The tokens of the prompts, less the whole blocks that an earlier one began with."""
    seen, total = set(), 0
    for digests, tokens in prompts:
        patches = iter(digest for digest in digests for _ in range(image_size))
        keys = tuple(next(patches) if token == image_token else token for token in tokens)
        starts = {keys[:end] for end in range(block, len(keys), block)}
        total += len(keys) - block * len(starts & seen)
        seen |= starts
    return total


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
        entry = ModelConfig(backend="openai", model=tiny.SMOLVLM, base_url=url)
        remote = answers(OpenAIBackend(Server("m", entry, Path(), Budget())), requests)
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


@pytest.mark.parametrize(("name", "kind"), [("qwen2.5-vl", None), ("qwen3-vl", "qwen3_vl"), ("qwen3.5", "qwen3_5")])
def test_the_qwen_entries_run_on_both_backends(name, kind, folder):
    model = tiny.newer_qwen_vl(kind, folder / "qwen") if kind else tiny.qwen_vl(folder / "qwen")
    # vLLM's CPU kernels for linear attention take only bfloat16.
    dtype, tolerance = ("bfloat16", 0.1) if kind == "qwen3_5" else ("float32", 1e-3)
    masses = []
    for backend, options in (("vllm", SMALL), ("transformers", {})):
        configure("models", name, model=model, dtype=dtype, max_tokens=4, **options)
        run = harness.run(name, "demo", backend=backend, limit=3, shots=2)
        masses.append([math.log(record.details["label_mass"]) for record in run.records])
    assert masses[0] == pytest.approx(masses[1], abs=tolerance)


def test_a_vision_models_label_logits_are_float32(folder, monkeypatch):
    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "1")
    with contextlib.closing(backend_of(tiny.qwen_vl(folder), "vllm", dtype="bfloat16", **SMALL)) as backend:
        answers(backend, [request("Hello. ")])
        dtypes = backend._engine._llm.apply_model(lambda model: str(model.language_model.logits_processor.head_dtype))
    assert dtypes == ["torch.float32"]


def test_long_rope_equals_transformers_on_both_sides_of_its_switch(folder):
    rope = {"rope_parameters": tiny.long_rope(64) | {"rope_theta": 1e4}, "original_max_position_embeddings": 64}
    model = tiny.chat_model("phi3", folder, **rope)
    requests = mixed_requests()
    with contextlib.closing(backend_of(model, "vllm", vision=False, **SMALL)) as backend:
        replies = answers(backend, requests)
    assert min(reply.input_tokens for reply in replies) < 64 < max(reply.input_tokens for reply in replies)
    assert_same(replies, answers(backend_of(model, vision=False), requests), 1e-3)


@pytest.mark.skipif("PHI4_CODE" not in os.environ, reason="needs a folder with the Python files of Phi-4's repository")
def test_the_phi_4_entry_runs_with_its_adapter(folder):
    options = {"load_format": "dummy", "skip_mm_profiling": True, "max_lora_rank": 8} | SMALL["engine"]
    model = tiny.phi_4(folder / "phi", Path(os.environ["PHI4_CODE"]))
    configure("models", "phi-4", model=model, dtype="bfloat16", engine=options)
    asked = request("Look:\n", shown(picture("red.png", "red")), "\nWhat is it? ")
    with contextlib.closing(LocalBackend("phi-4", load_config().model("phi-4"), folder)) as backend:
        (adapted,) = answers(backend, [asked])
        assert backend._engine._llm.model_config.max_model_len == 4096
        backend._engine._adapter = None
        (plain,) = answers(backend, [asked])
    assert adapted.input_tokens == plain.input_tokens > 512
    assert adapted.scores != plain.scores


def test_an_overflow_in_float16_is_an_error_that_says_so(folder):
    model = tiny.overflowing(folder)
    with contextlib.closing(backend_of(model, "vllm", vision=False, dtype="float16", **SMALL)) as backend:
        replies = dict(backend.answer([request("Hello. "), request("Hello. ", choices=())]))
    assert [(reply.finish, "overflow" in reply.text) for reply in replies.values()] == [("error", True)] * 2


def test_a_failed_start_gives_the_engines_own_cause(folder):
    model = tiny.chat_model("llama", folder, max_position_embeddings=1 << 20)
    with pytest.raises(harness.InputError, match=r"lower max_model_len.*KV cache is needed"):
        answers(backend_of(model, "vllm", vision=False, engine=SMALL["engine"]), [request("Hello. ")])


def test_one_bos_and_none_of_the_checkpoints_sampling_defaults(folder):
    model, texts = tiny.chat_model("llama", folder / "llama"), []
    for backend, options in (("vllm", SMALL), ("transformers", {})):
        configure("models", "m", backend=backend, model=model, vision=False, dtype="float32", **options)
        run = harness.run("m", posts(2), readout="generate", max_tokens=12)
        texts.append(([record.raw for record in run.records], run.manifest["usage"]["input_tokens"]))
    assert texts[0] == texts[1]


def test_a_probe_runs_through_the_pooling_runner(folder):
    table, runs = noisy_posts(16, 0, 8), []
    for backend, options in (("vllm", SMALL), ("transformers", {})):
        configure("models", "smollm", dtype="float32", min_label_mass=1e-9, **options)
        runs.append(harness.run("smollm", table, backend=backend, probe=True))
    ours, theirs = ([p.details["zero_shot"]["probs"]["YES"] for p in run.records] for run in runs)
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert runs[0].complete
    assert len(set(chances(runs[0]))) == 8
