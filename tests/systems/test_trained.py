import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import tiny
import torch
import transformers
from helpers import CASES, TINY_CLIP, chances, coloured_memes, configure, posts, spawn, wait_until
from local_models import shown

import harness
from harness.systems.trained.backbones import Backbone, Encoder, Part

AUTHORS = CASES / "memeweaver"
EXPECTED = json.loads((AUTHORS / "expected.json").read_text())
QUICK = {"backbone": TINY_CLIP, "epochs": 6, "batch_size": 8}


@pytest.fixture(autouse=True)
def in_float32():
    for name in ("memeweaver", "prompt-clip", "ti-clip", "timv-clip", "xgboost", "bert"):
        configure("models", name, dtype="float32")


def run_authors(checkpoint, **settings):
    return harness.run("memeweaver", AUTHORS / "memes.csv", checkpoint=checkpoint, **{"backbone": TINY_CLIP} | settings)


def altered(config=None, tensors=lambda tensors: tensors, name="mfb-imgr"):
    folder = Path(shutil.copytree(AUTHORS / name / "checkpoint-100", "altered"))
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | (config or {})))
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    safetensors.torch.save_file(tensors(weights), folder / "model.safetensors")
    return folder


def manifest_of(trained):
    return json.loads(Path(trained["checkpoint"], "manifest.json").read_text())


@pytest.mark.parametrize(("name", "size"), [(name, size) for name, sizes in EXPECTED.items() for size in sizes])
def test_the_authors_checkpoints_give_the_authors_probabilities(name, size, cli):
    given = ("--checkpoint", AUTHORS / name, "--backbone", TINY_CLIP, "--batch-size", size)
    cli("run", "--model", "memeweaver", "--dataset", AUTHORS / "memes.csv", *given, "--name", "r")
    run = harness.load_run("r")
    assert {r.id: r.probs["YES"] for r in run.records} == pytest.approx(EXPECTED[name][size], abs=1e-4)
    assert [run.manifest[key] for key in ("batch_size", "order", "threshold")] == [int(size), "file", 0.5]


@pytest.mark.parametrize("name", ["classifier.bias", "rs_gcn_layers.0.phi.weight", "visual_projection.weight"])
def test_a_missing_tensor_is_an_error(name):
    with pytest.raises(harness.InputError, match=name):
        run_authors(altered(tensors=lambda tensors: {key: t for key, t in tensors.items() if key != name}))


@pytest.mark.parametrize("switch", [{"apply_ffw": True}, {"num_text_gcn_layers": 1}, {"custom_gcn": "fixed"}])
def test_an_unsupported_switch_is_an_error(switch):
    with pytest.raises(harness.InputError, match=next(iter(switch))):
        run_authors(altered(switch))


def test_pickled_weights_are_refused():
    (altered() / "model.safetensors").rename("altered/pytorch_model.bin")
    with pytest.raises(harness.InputError, match="Only safetensors"):
        run_authors("altered")


def test_a_checkpoint_trained_with_captions_refuses_to_run_without():
    with pytest.raises(harness.InputError, match="caption"):
        harness.run("memeweaver", coloured_memes(8), checkpoint=AUTHORS / "concat-imgr-caption", backbone=TINY_CLIP)


def test_a_checkpoint_of_xlm_r_and_vit_equals_its_parts(folder):
    names = [tiny.encoder(kind, folder / kind) for kind in ("xlm-roberta", "vit")]
    text, vision = (transformers.AutoModel.from_pretrained(name).eval() for name in names)
    layers = {name: torch.nn.Linear(32, 16, bias=False) for name in ("text_proj", "vision_proj")}
    layers |= {"classifier": torch.nn.Linear(32, 2), "text_model": text, "vision_model": vision}
    config = {"text_model_name_or_path": names[0], "vision_model_name_or_path": names[1]}
    checkpoint = altered(
        config | {"modality_fuser": "concat", "num_gcn_layers": 0}, lambda _: torch.nn.ModuleDict(layers).state_dict()
    )
    backbone = Backbone(tuple(Part(name, "local-") for name in names), "float32", bilinear=True)
    words = text(**backbone.text_inputs(["Coffee code"])).pooler_output
    pixels = vision(backbone.image_inputs([shown(AUTHORS / "images" / "00.png")])).pooler_output
    units = [torch.nn.functional.normalize(v) for v in (layers["text_proj"](words), layers["vision_proj"](pixels))]
    expected = layers["classifier"](torch.cat(units, 1)).softmax(1)[0, 1].item()
    assert chances(run_authors(checkpoint, backbone=None))[0] == pytest.approx(expected, abs=1e-5)


def test_long_and_empty_texts_embed_as_in_clips_own_pass():
    backbone = Backbone((Part(str(TINY_CLIP), "local-"),), "float32")
    encoder, text = (
        Encoder(backbone, "float32"),
        backbone.text_inputs(["word " * 300, "", *("a b " * n for n in range(9))]),
    )
    pixels = backbone.image_inputs([shown(AUTHORS / "images" / "00.png")])
    own = encoder.models[0](**text, pixel_values=pixels)
    assert text["input_ids"].shape == (11, 77)
    torch.testing.assert_close(torch.nn.functional.normalize(encoder.text(text)["text"]), own.text_embeds)
    torch.testing.assert_close(torch.nn.functional.normalize(encoder.image(pixels)["image"]), own.image_embeds)


@pytest.mark.pdf
def test_the_fusion_by_graph_grid_and_the_analyses_run_no_encoder_again(monkeypatch, cli):
    table, trained = coloured_memes(), {}
    first = harness.train("memeweaver", table, frozen=True, **QUICK)
    harness.run(**first["run"])
    monkeypatch.delattr(Encoder, "__init__")
    for fusion in ("concat", "mfb", "gmu"):
        for graph in (True, False):
            trained[graph] = harness.train(
                "memeweaver", table, frozen=True, fusion=fusion, graph=graph, learning_rate=0.02, **QUICK
            )
            run = harness.run(**trained[graph]["run"])
            assert run.metrics["auc"] > 0.95
            assert (run.manifest["threshold_from"], run.manifest["threshold"]) == (
                "validation",
                trained[graph]["threshold"],
            )
    twin = ("--without-graph", trained[False]["checkpoint"])
    result = cli("analyse", trained[True]["checkpoint"], "--dataset", table, *twin, "--json").json
    assert len(result["macro_f1_by_batch_size"]) == 172
    assert result["macro_f1_with_inverted_affinity"] <= result["macro_f1"]
    assert result["probe_accuracy_on_tsne"]["after"] > 0.8
    assert {p.stem for p in Path(result["folder"]).glob("*.pdf")} == {"batch-size", "order", "loss", "tsne", "affinity"}


@pytest.mark.parametrize("model", ["memeweaver", "ti-clip", "timv-clip", "bert"])
def test_end_to_end_training_lowers_the_loss_and_reloads_to_what_was_validated(model, folder):
    backbone = tiny.encoder("bert", folder / "bert") if model == "bert" else TINY_CLIP
    configure("models", model, dtype="float32", training={"patience": 20})
    settings = {"backbone": backbone, "learning_rate": 3e-3, "epochs": 20 if model == "bert" else 4}
    trained = harness.train(model, coloured_memes(), **QUICK | settings)
    record = manifest_of(trained)["training"]
    losses = [loss for _, loss in record["losses"]]
    assert sum(losses[-6:]) < 0.8 * sum(losses[:6])
    run = harness.run(**trained["run"])
    assert run.metrics["auc"] > 0.9
    shutil.rmtree(".harness")
    moved = shutil.move(trained["checkpoint"], "moved")
    assert chances(harness.run(**trained["run"] | {"checkpoint": moved})) == pytest.approx(chances(run), abs=1e-6)
    assert record["macro_f1"] >= max(record["validation_macro_f1"]) - 1e-9


@pytest.mark.parametrize("task", ["identification", "intention", "categories"])
@pytest.mark.parametrize(("model", "kind"), [("xgboost", "blip-2"), ("bert", "xlm-roberta")])
def test_xgboost_and_the_text_baselines_cover_every_subtask(model, kind, task, folder):
    configure("models", "xgboost", dtype="float32", training={"trees": 40, "learning_rate": 0.3})
    trained = harness.train(model, "demo", task=task, backbone=tiny.encoder(kind, folder / kind))
    run = harness.run(**trained["run"], split="train")
    assert all(tuple(record.probs) == run.task.labels for record in run.records)
    assert model == "bert" or run.metrics["icm_soft_norm"] > 0.9


def test_prompt_clip_is_clips_own_softmax():
    sentences = {"YES": "a rude meme", "NO": "a kind meme"}
    configure("models", "prompt-clip", dtype="float32", sentences=sentences)
    run = harness.run("prompt-clip", coloured_memes(8), backbone=TINY_CLIP)
    processor, model = (
        kind.from_pretrained(TINY_CLIP) for kind in (transformers.CLIPProcessor, transformers.CLIPModel)
    )
    inputs = processor(text=list(sentences.values()), images=["m3.png", "m7.png"], padding=True, return_tensors="pt")
    assert chances(run) == pytest.approx(model(**inputs).logits_per_image.softmax(1)[:, 0].tolist(), abs=1e-5)


def test_test_labels_change_no_prediction_and_training_can_start_from_the_authors():
    table = Path(coloured_memes())
    settings = QUICK | {"start_from": AUTHORS / "mfb-imgr", "fusion": "mfb", "epochs": 1, "learning_rate": 1e-12}
    before = harness.run(**harness.train("memeweaver", table, **settings)["run"], batch_size=5)
    theirs = harness.run("memeweaver", table, checkpoint=AUTHORS / "mfb-imgr", backbone=TINY_CLIP, order_seed=0)
    assert chances(before) == pytest.approx(chances(theirs), abs=1e-4)
    lines = table.read_text().splitlines()
    table.write_text("\n".join(x.replace(",0,", ",1,") if x.endswith(",test") else x for x in lines))
    after = harness.run(**harness.train("memeweaver", table, **settings)["run"], batch_size=5)
    assert after.metrics["accuracy"] != before.metrics["accuracy"]
    assert [(r.label, r.probs) for r in after.records] == [(r.label, r.probs) for r in before.records]


def test_a_killed_training_resumes_to_the_same_weights(cli):
    table = coloured_memes()
    command = ("train", "memeweaver", "--dataset", table, "--backbone", TINY_CLIP, "--batch-size", 2, "--epochs", 6)
    process = spawn(*command, "--out", "resumed")
    wait_until(lambda: list(Path().glob(".*-1.progress")) and not list(Path().glob(".*..*")))
    process.kill()
    process.communicate()
    assert not Path("resumed/manifest.json").exists()
    assert "Resuming at step" in cli(*command, "--out", "resumed").err
    cli(*command, "--out", "unbroken")
    assert Path("resumed/head.safetensors").read_bytes() == Path("unbroken/head.safetensors").read_bytes()


def test_two_processes_train_one_checkpoint(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    if torch.cuda.device_count() == 1:  # two processes cannot share it
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "harness"]
    options = ["--backbone", TINY_CLIP, "--batch-size", "8", "--learning-rate", "3e-3", "--out", "both", "--json"]
    done = subprocess.run(
        [*launch, "train", "memeweaver", "--dataset", coloured_memes(), *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    record = manifest_of(json.loads(done.stdout))["training"]
    assert (record["processes"], len(record["losses"])) == (2, 3 * 48 / 16)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("train", "smolvlm", "--dataset", "demo"), "without training"),
        (("train", "bert", "--dataset", "demo", "--fusion", "mfb"), "takes no --fusion"),
        (("train", "bert", "--dataset", "table.csv"), "has no validation items"),
        (("run", "--model", "memeweaver", "--dataset", "demo"), "needs --checkpoint"),
        (("run", "--model", "memeweaver", "--dataset", "demo", "--shots", 2), "takes no --shots"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause, cli):
    posts()
    assert cause in cli(*arguments, status=2).err


def test_a_run_on_cached_embeddings_reports_the_time_that_they_took():
    first, again = (harness.run("prompt-clip", "demo", backbone=TINY_CLIP, name=name).manifest for name in "ab")
    assert (first["encoded"] > 0, again["encoded"]) == (True, 0)
    assert again["usage"]["seconds"] == pytest.approx(first["usage"]["seconds"], abs=2e-3)
    assert again["usage"]["seconds"] > 0
