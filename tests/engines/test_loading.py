"""Fetching and loading local models, from folders and from a hub on the loopback interface."""

import hashlib
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import tiny
import tokenizers
import torch
import transformers
from helpers import TINY_CLIP, chances, configure, posts, spawn
from local_models import answers, backend_of, demo_pictures, request

import harness
from harness.engines.local.chat_format import ChatFormat
from harness.engines.local.load_errors import explain
from harness.engines.local.transformers.plain import ChatModel, PlainEngine
from harness.engines.local.transformers.sharing import SharingEngine


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `model` under any name but 'maker/gated'."""

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        path = self.server.folder / self.path.rpartition("/")[2]
        code = "GatedRepo" if "/gated/" in self.path else None if path.is_file() else "EntryNotFound"
        content = b"" if code else path.read_bytes()
        self.send_response({"GatedRepo": 403, "EntryNotFound": 404, None: 200}[code])
        headers = {
            "X-Repo-Commit": "a" * 40,
            "ETag": hashlib.sha1(content).hexdigest(),
            "Content-Length": len(content),
            "X-Error-Code": code,
        }
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        return content

    def do_GET(self):
        if "/tree/" not in self.path:
            return self.wfile.write(self.do_HEAD())
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(b"[]")


@pytest.fixture
def run_from_hub(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.folder = folder / "model"
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        place = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(folder / "hf")}

        def run(name):
            configure("models", "m", backend="transformers", model=name, vision=False, max_tokens=1)
            environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")} | place
            process = spawn("run", "--model", "m", "--dataset", posts(1), env=environment)
            return process.communicate()[1], process.returncode

        yield run
        hub.shutdown()


def test_a_download_shows_its_progress_in_a_log(run_from_hub, folder):
    tiny.chat_model("llama", folder / "model")
    megabytes = (folder / "model" / "model.safetensors").stat().st_size >> 20
    assert f"Downloading maker/open/model.safetensors, MB: {megabytes}/{megabytes}" in run_from_hub("maker/open")[0]


def test_a_gated_model_says_how_to_get_access(run_from_hub):
    messages, status = run_from_hub("maker/gated")
    assert (status, "hf auth login" in messages, "gated:" in messages) == (2, True, True)


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("CUDA out of memory. Tried to allocate 260.00 MiB", "does not fit"),
        ("The NVIDIA driver on your system is too old (found version 12020)", "CUDA 13"),
        ("Free memory on device cuda:0 (9.1/22.0 GiB) on startup is less than desired", "Other programs"),
        ("vLLM found no GPU", "--backend transformers"),
    ],
)
def test_a_failed_load_is_blamed_on_its_cause_alone(message, advice):
    error = OSError("the engine did not start")
    error.__cause__ = RuntimeError(message)
    assert advice in explain(error)
    assert ("--backend transformers" in explain(error)) == ("no GPU" in message)
    assert explain(KeyError("layers")) == "(KeyError: 'layers')"


def test_a_backbone_may_come_as_a_bin_file_but_runs_no_code(folder):
    shutil.copytree(TINY_CLIP, "clip")
    tensors = safetensors.torch.load_file("clip/model.safetensors")
    torch.save(tensors, "clip/pytorch_model.bin")
    Path("clip/model.safetensors").unlink()
    ours, theirs = (harness.run("prompt-clip", "demo", backbone=place, limit=4) for place in ("clip", TINY_CLIP))
    assert chances(ours) == chances(theirs)
    torch.save(tensors | {"other": Path("an object")}, "clip/pytorch_model.bin")
    with pytest.raises(harness.InputError, match="cannot be loaded"):
        harness.run("prompt-clip", "demo", backbone="clip", limit=4)


def test_phi_4s_text_is_split_as_its_tokenizer_file_says(folder):
    model = tiny.phi_tokenizer(folder)
    text, exact = "Year 2024:\n\n(don't)", tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    chat = ChatFormat(backend_of(model, image_placeholder="<|image_{n}|>").pinned)
    assert chat.encode(text) == exact.encode(text, add_special_tokens=False).ids
    assert chat.encode(text) != transformers.AutoTokenizer.from_pretrained(model).encode(text)
    # vLLM looks for these very tokens, and otherwise splits the whole prompt again in its own way.
    tokens = chat.render(request("Look: (", *demo_pictures(1), ")\n")).tokens
    assert str(chat.encode("<|image_1|>"))[1:-1] in str(tokens)


def test_a_thinking_model_is_asked_without_its_reasoning_block(folder, server):
    model = tiny.chat_model("qwen3", folder / "model")
    assert "no_thinking" not in backend_of(model, vision=False).fingerprint()
    Path(model, "chat_template.jinja").write_text(tiny.THINKING_CHAT)
    direct, thinking = backend_of(model, vision=False), backend_of(model, vision=False, thinking=True)
    assert ChatFormat(direct.pinned).render(request()).text.endswith("</think>\n\n")
    assert ChatFormat(thinking.pinned).render(request()).text.endswith("assistant\n<think>\n")
    assert direct.fingerprint() != thinking.fingerprint()
    server.configure(thinking=False)
    harness.run("api", posts(1))
    assert server.bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}


def engines(model, **entry):
    loaded = ChatModel(backend_of(model, vision=False, **entry).pinned)
    yield PlainEngine(loaded)
    yield SharingEngine(loaded, Path("store"))


def test_an_overflow_in_float16_is_an_error_that_says_so(folder):
    for engine in engines(tiny.overflowing(folder), dtype="float16"):
        replies = dict(engine.answer([request("Hello. "), request("Hello. ", choices=())])).values()
        assert [(reply.finish, 'dtype = "float32"' in reply.text) for reply in replies] == [("error", True)] * 2


def test_labels_whose_logits_differ_by_less_than_bfloat16_shows_do_not_tie(folder):
    model = tiny.chat_model("llama", folder, tie_word_embeddings=False)
    yes, no = (transformers.AutoTokenizer.from_pretrained(model).convert_tokens_to_ids(w) for w in ("Yes", "No"))
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    weights["lm_head.weight"][[yes, no]] = 4 * weights["lm_head.weight"][yes]
    weights["lm_head.weight"][[yes, no], 0] = torch.tensor([0, 1e-4])
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    for engine in engines(model, dtype="bfloat16"):
        chat_format = engine._model.format
        asked = request("Hello. ", choices=("Yes", "No"))
        tree = chat_format.render(asked).spellings
        tree.paths, tree.branches = {"Yes": [(yes,)], "No": [(no,)]}, {(): [yes, no]}
        (reply,) = answers(engine, [asked])
        assert 0 < abs(reply.scores["Yes"] / reply.scores["No"] - 1) < 1e-3


def test_threads_do_not_spin_and_no_kernel_is_fetched(folder):
    program = """
import os, sys, harness
sys.addaudithook(lambda event, about: event == "import" and about[0] == "torch._C" and print(os.environ[sys.argv[2]]))
harness.run("prompt-clip", "demo", backbone=sys.argv[1], limit=1)
from transformers.integrations import hub_kernels
print(hub_kernels._kernels_enabled())
"""
    environment = {key: value for key, value in os.environ.items() if key not in ("GOMP_SPINCOUNT", "USE_HUB_KERNELS")}
    output = subprocess.check_output(
        [sys.executable, "-c", program, TINY_CLIP, "GOMP_SPINCOUNT"], env=environment, text=True
    )
    assert int(output.split()[0]) <= 10_000
    assert output.split()[-1] == "False"
