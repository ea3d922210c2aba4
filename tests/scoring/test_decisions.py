"""Thresholds and cuts, and the one rule that applies them."""

import json
import random

import numpy as np
import pytest
from helpers import EXIST_TASKS, TINY_CLIP, configure, posts
from hypothesis import given
from hypothesis import strategies as st
from loopback import chance_of_yes, number_of
from sklearn.metrics import f1_score
from stand_ins import hashed_answer

import harness
from harness.core.decisions import decide
from harness.core.items import Gold
from harness.core.predictions import Prediction
from harness.scoring.calibration import best_threshold, fit_cuts

TASKS = EXIST_TASKS
SCORED = st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=2, max_size=30)


@given(SCORED, st.booleans())
def test_the_threshold_is_the_best_there_is_and_of_equals_the_nearest_to_a_half(items, both_classes):
    scores, gold = map(np.array, zip(*[*items, (3, True), (4, False)], strict=True))
    scores, distinct = scores / 20, np.unique(scores / 20)
    cuts = (distinct[1:] + distinct[:-1]) / 2
    quality = np.array([f1_score(gold, scores >= cut, average="macro" if both_classes else "binary") for cut in cuts])
    best = cuts[quality > quality.max() - 1e-9]
    found = best_threshold(scores, gold, both_classes)
    assert np.isclose(best, found).any()
    assert abs(found - 0.5) == pytest.approx(np.abs(best - 0.5).min())


def test_each_category_gets_its_own_cut_given_yes():
    task, chance, rows = TASKS["categories"], random.Random(0), []
    true_cuts = dict(zip(task.positives, (0.1, 0.3, 0.5, 0.7, 0.9), strict=True))
    for _ in range(600):
        yes, given_yes = chance.random(), {name: chance.random() for name in task.positives}
        label = tuple(name for name in task.positives if given_yes[name] >= true_cuts[name]) if yes >= 0.4 else ("NO",)
        probs = {name: yes * value for name, value in given_yes.items()} | {"NO": 1 - yes}
        rows.append(Prediction("", "ok", ("NO",), probs, gold=Gold(label)))
    assert fit_cuts(task, rows, 0.4) == pytest.approx(true_cuts, abs=0.02)


def test_a_categorys_cut_serves_its_own_f1_and_not_that_of_its_absence():
    task, name = TASKS["categories"], "OBJECTIFICATION"
    present = [0, 1, 1, 0, 0, 0, 1, 1]
    probs = [dict.fromkeys(task.labels, 0.0) | {name: (i + 1) / 10} for i in range(len(present))]
    rows = [Prediction("", "ok", (), p, gold=Gold((name,) * has)) for p, has in zip(probs, present, strict=True)]
    assert fit_cuts(task, rows, 0.5)[name] == pytest.approx(0.15)


def test_the_cuts_of_a_choice_undo_a_bias_toward_one_class():
    task, shares = TASKS["intention"], np.linspace(0.6, 0.99, 40).tolist()
    probs = [{"DIRECT": share, "JUDGEMENTAL": 1 - share, "NO": 0.0} for share in shares]
    gold = ["DIRECT" if share > 0.8 else "JUDGEMENTAL" for share in shares]
    cuts = fit_cuts(
        task, [Prediction("", "ok", "DIRECT", p, gold=Gold(g)) for p, g in zip(probs, gold, strict=True)], 0.5
    )
    assert sum(decide(task, p, 0.5, cuts) != g for p, g in zip(probs, gold, strict=True)) <= 1


@pytest.mark.parametrize("options", [{}, {"calibrate": True}, {"cascade": False}, {"personas": True, "limit": 6}])
@pytest.mark.parametrize("task", list(TASKS))
def test_the_manifests_threshold_turns_the_stored_probabilities_into_the_stored_label(task, options, server):
    server.answer = hashed_answer
    run = harness.run("api", "demo", task=task, **options)
    threshold, cuts = run.manifest["threshold"], run.manifest["cuts"]
    rows = [json.loads(line) for line in (run.folder / "predictions.jsonl").read_text().splitlines()]
    assert [1 - row["probs"]["NO"] >= threshold for row in rows] == ["NO" not in np.ravel(row["label"]) for row in rows]
    assert [decide(run.task, r.probs, threshold, cuts) for r in run.records] == [r.label for r in run.records]


def test_a_calibrated_zero_shot_clip_and_a_blend_follow_the_same_rule(server):
    server.answer = hashed_answer
    runs = [
        harness.run("api", "demo", calibrate=True),
        harness.run("prompt-clip", "demo", backbone=TINY_CLIP, calibrate=True),
    ]
    for run in (*runs, harness.blend(runs)):
        assert [r.probs["YES"] >= run.manifest["threshold"] for r in run.records] == [
            r.label == "YES" for r in run.records
        ]


def test_calibration_moves_the_threshold_to_where_validation_separates(server):
    server.answer = lambda body: chance_of_yes(0.95 - 0.1 * (number_of(body) % 2) - number_of(body) / 1e4)
    run = harness.run("api", posts(40, split=["validation"] * 20 + ["test"] * 20), calibrate=True)
    assert (run.metrics["uncalibrated"]["accuracy"], run.metrics["accuracy"]) == (0.5, 1)


def test_a_calibrated_cell_gains_nothing_from_being_chosen_on_what_it_was_fitted_to(server):
    scores = []
    configure(
        "grids", "g", dataset=posts(40, split=["validation"] * 30 + ["test"] * 10), model="api", calibrate=[False, True]
    )
    for seed in range(4):
        server.answer = lambda body, seed=seed: chance_of_yes(random.Random(f"{seed} {number_of(body)}").random())
        cell = harness.ablate("g", fresh=True, content=False)["cells"][1]
        fitted_on = harness.load_run(cell["run"]).folder / "validation.jsonl"
        rows = [json.loads(line) for line in fitted_on.read_text().splitlines()]
        chances, gold = (
            np.array([row["probs"]["YES"] for row in rows]),
            np.array([row["gold"] == "YES" for row in rows]),
        )
        scores.append((cell["validation"], f1_score(gold, chances >= best_threshold(chances, gold), average="macro")))
    reported, in_sample = np.mean(scores, axis=0)
    assert reported < min(in_sample - 0.03, 0.54)


def test_fitting_is_counted_apart_from_the_reported_items(server):
    server.configure(prices={"input": 10, "output": 0})
    run = harness.run("api", posts(10, split=["validation"] * 6 + ["test"] * 4), calibrate=True)
    system = harness.compare([run])["systems"][0]
    assert (system["cost"], system["fitting_cost"], run.manifest["spent"]["cost"]) == pytest.approx((0.04, 0.06, 0.1))


@pytest.mark.parametrize("labels", [["YES"] * 8, ["YES", "NO"] * 2])
def test_a_validation_split_that_cannot_calibrate_is_refused_before_any_call(labels, server):
    table = posts(len(labels) + 2, label=[*labels, "YES", "NO"], split=["validation"] * len(labels) + ["test"] * 2)
    with pytest.raises(harness.InputError, match="Calibration needs 5 or more validation items, with both"):
        harness.run("api", table, calibrate=True)
    assert not server.bodies
