import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
import tiny
from helpers import configure, posts, write_table
from local_models import answers, backend_of, mixed_requests
from loopback import number_of
from noisy_model import noisy_answer, noisy_posts
from random_tasks import SHAPES, arbitrary_answer, random_task
from sklearn.metrics import f1_score, roc_auc_score

import harness
from harness.core.requests import Message
from harness.engines.local.features import Span
from harness.engines.local.transformers.plain import PlainEngine
from harness.engines.local.transformers.sharing import load_engine
from harness.engines.local.transformers.token_tree import TokenTree
from harness.scoring.calibration import best_threshold, sigmoid, smoothed
from harness.scoring.linear import fit_linear

INSULT = "Does it insult a woman, or call her a demeaning name?"


def test_a_rubric_finds_the_question_that_matters_and_says_why(server):
    server.answer, table = noisy_answer({INSULT: 3, "sexist towards": 0.5}, usual=0), noisy_posts(30, 30, 40)
    plain, run = harness.run("api", table), harness.run("api", table, rubric=True)
    weights = run.manifest["readout"]["weights"]["YES"]
    assert max(weights, key=weights.get) == INSULT
    assert run.metrics["auc"] > 0.95 > 0.8 > plain.metrics["auc"]
    surest = max(run.records, key=lambda record: record.probs["YES"])
    assert next(iter(surest.details["reasons"])) == INSULT


def test_a_label_budget_bounds_the_labelled_items_asked_about_and_gives_a_curve(server):
    server.answer, table = noisy_answer({INSULT: 2}), noisy_posts(80, 40, 30)
    assert harness.run("api", table, rubric=True, labels=16).manifest["readout"]["labels"] == 16
    assert len({number_of(body) for body in server.bodies}) == 16 + 30
    configure("grids", "curve", model="api", dataset=table, rubric=True, labels=[16, 64])
    assert [cell["name"] for cell in harness.ablate("curve")["cells"]] == ["labels 16", "labels 64"]


@pytest.mark.parametrize("width", [8, 2000])
def test_few_labels_and_useless_evidence_leave_the_models_own_order(width):
    losses = []
    for seed in range(40):
        chance = np.random.default_rng(seed)
        positive = np.arange(532) % 4 == 0
        own, evidence = (positive + chance.normal(size=532))[:, None], chance.normal(size=(532, width))
        linear, _ = fit_linear(own[:32], [evidence[:32]], positive[:32, None].astype(float), [])
        scores = linear.log_odds(own[32:], evidence[32:])
        losses.append(roc_auc_score(positive[32:], own[32:]) - roc_auc_score(positive[32:], scores))
    assert np.mean(losses) < 0.01


def test_a_threshold_from_few_labels_is_better_for_smoothing_them():
    gains, positive = [], np.arange(2032) % 4 == 0
    for seed in range(40):
        chances = sigmoid(1.4 * positive + np.random.default_rng(seed).normal(size=2032))
        cuts = (best_threshold(chances[:32], each) for each in (positive[:32], smoothed(chances[:32], positive[:32])))
        gains.append(np.diff([f1_score(positive[32:], chances[32:] >= cut, average="macro") for cut in cuts]))
    assert np.mean(gains) > 0.005


@pytest.mark.parametrize("shape", SHAPES)
def test_both_readouts_take_any_task_and_are_saved_whole(shape, server, folder):
    server.answer, rows = arbitrary_answer, random_task(shape, 0, size=40)
    model = tiny.chat_model("llama", folder / "llama")
    configure("models", "m", backend="transformers", model=model, vision=False, dtype="float32", min_label_mass=1e-12)
    frame = pandas.DataFrame([row for row in rows if row["split"] == "test"])[["id", "text"]]
    for name, options in (("api", {"rubric": True, "questions": ["Is it long?"]}), ("m", {"probe": True})):
        run = harness.run(name, "own", **options)
        again = harness.load_run(shutil.copytree(run.folder, Path("copy", name))).predict(frame)
        columns = [f"p_{label}" for label in run.task.labels]
        assert list(again.predicted) == list(run.predictions.label)
        assert again[columns].to_numpy() == pytest.approx(run.predictions[columns].to_numpy(), abs=1e-4)


def test_a_probe_learns_what_the_answer_lacks_in_the_same_pass_and_needs_no_second(folder, monkeypatch):
    model, tokens, compute = tiny.chat_model("llama", folder / "llama"), [], TokenTree.compute
    configure("models", "m", backend="transformers", model=model, vision=False, dtype="float32", min_label_mass=1e-12)
    monkeypatch.setattr(TokenTree, "compute", lambda tree, nodes: tokens.append(tree.waiting) or compute(tree, nodes))
    splits = ["train"] * 60 + ["test"] * 40
    rows = [{"text": f"{i} {('cat', 'dog')[i % 2] * 3}", "label": i % 2, "split": s} for i, s in enumerate(splits)]
    assert harness.run("m", write_table(rows), probe=True).metrics["auc"] > 0.95
    with_probe = sum(tokens)
    assert harness.run("m", "table.csv", probe=True, labels=32).complete
    assert sum(tokens) == with_probe
    harness.run("m", "table.csv", split="all", fresh=True)
    assert with_probe <= 1.05 * (sum(tokens) - with_probe)


def test_a_search_makes_no_pass_for_the_hidden_states_of_prompts_that_lost(folder, monkeypatch):
    model, pooled, pool = tiny.chat_model("llama", folder / "llama"), [], Span.pool
    configure("models", "m", backend="transformers", model=model, vision=False, dtype="float32", min_label_mass=1e-12)
    configure("tasks", "exist-identification", rubric=["Is it long?"])
    monkeypatch.setattr(Span, "pool", lambda *arguments: pooled.append(1) or pool(*arguments))
    harness.tune("m", table := noisy_posts(8, 24, 4))
    assert len(pooled) >= 3 * 24
    pooled.clear()
    Path(".harness/cache.sqlite").unlink()
    harness.tune("m", table)
    assert 32 <= len(pooled) <= 2 * 32 + 4


def test_shared_and_plain_passes_give_the_same_hidden_states(folder):
    engine = load_engine(backend_of(tiny.chat_model("llama", folder), vision=False).pinned, folder)
    requests = [
        replace(each, choices=(), blank=Message("user", each.messages[-1].parts[-1:])) for each in mixed_requests()
    ]
    shared, plain = (
        np.stack([np.frombuffer(reply.features, np.float16) for reply in answers(each, requests)])
        for each in (engine, PlainEngine(engine._model))
    )
    assert shared == pytest.approx(plain, abs=4e-3)
    assert np.ptp(shared, axis=0).max() > 0.1


def test_what_a_readout_lacks_is_named_before_any_call(server, cli):
    assert "on a server" in cli("run", "--model", "api", "--dataset", noisy_posts(), "--probe", status=2).err
    assert "8 labelled items" in cli("run", "--model", "api", "--dataset", posts(6), "--rubric", status=2).err
    assert server.bodies == []
