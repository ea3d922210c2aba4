"""pytest -s prints the manual's figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from noisy_model import noisy_answer, noisy_posts
from scipy.special import ndtr
from sklearn import metrics

import harness
from harness.core.items import Gold
from harness.core.predictions import Prediction
from harness.core.tasks import NO, YES, Task
from harness.scoring.detection import DETECTION
from harness.scoring.registry import statistics
from harness.scoring.sheet import sheet_of
from harness.scoring.targets import Sweep
from harness.studies.racing import standings


def sheet(chances, positive):
    return sheet_of(
        Task("t"),
        [
            Prediction("", "ok", YES if p >= 0.5 else NO, {YES: p, NO: 1 - p}, gold=Gold(YES if flag else NO))
            for p, flag in zip(chances, positive, strict=True)
        ],
    )


@given(st.lists(st.tuples(st.integers(0, 10), st.booleans(), st.integers(0, 3)), max_size=30))
def test_detection_metrics_equal_scikit_learns_under_any_weights(rows):
    tenths, positive, weights = map(np.array, zip(*rows, (9, True, 1), (2, False, 1), strict=True))
    found = statistics(sheet(tenths / 10, positive), DETECTION)[0]
    assert {name: each(weights[:, None].astype(float))[0] for name, each in found.items()} == pytest.approx(
        {
            "precision": metrics.precision_score(positive, tenths >= 5, sample_weight=weights),
            "recall": metrics.recall_score(positive, tenths >= 5, sample_weight=weights),
            "average_precision": metrics.average_precision_score(positive, tenths, sample_weight=weights),
        }
    )


def test_the_paired_test_on_average_precision_keeps_its_level_and_has_power():
    chance, positive = np.random.default_rng(0), np.arange(150) % 3 == 0

    def significant(lead):
        pair = {n: sheet(ndtr((1 + lead * n) * positive + chance.normal(size=150)), positive) for n in (0, 1)}
        return min(each.p_value for each in standings(pair, "average_precision").values()) < 0.05

    assert np.mean([significant(0) for _ in range(200)]) < 0.08
    assert np.mean([significant(1.2) for _ in range(30)]) > 0.8


@pytest.mark.parametrize("size", [300, 2000])
def test_a_target_holds_on_fresh_data(size):
    """Scores are normal in each class, so the true precision and recall of a threshold are known."""
    chance, held, recalled, kept, ideal = np.random.default_rng(size), [], [], [], []
    for _ in range(500):
        share, gap, target = chance.uniform(0.15, 0.5), chance.uniform(1.5, 3), chance.choice([0.7, 0.8, 0.9])
        positive = chance.random(size) < share
        sweep = Sweep(10 + gap * positive + chance.normal(size=size), positive)

        def true(threshold, share=share, gap=gap):
            recall = ndtr(10 + gap - threshold)
            return share * recall / (share * recall + (1 - share) * ndtr(10 - threshold)), recall

        recalled.append(true(sweep.for_recall(target))[1] >= target)
        if threshold := sweep.for_precision(target):
            precisions, recalls = true(np.linspace(6, 16, 2000))
            held.append(true(threshold)[0] >= target)
            kept.append(true(threshold)[1])
            ideal.append(recalls[precisions >= target].max())
    print(
        f"{size} items: {len(held)} of 500 reachable, precision holds in {np.mean(held):.1%} and recall in "
        f"{np.mean(recalled):.1%}; recall {np.mean(kept):.3f} against {np.mean(ideal):.3f}"
    )
    assert min(np.mean(held), np.mean(recalled)) >= 0.88
    assert len(held) > 300
    assert np.mean(kept) > np.mean(ideal) - 0.15


def test_a_run_states_its_point_its_review_band_and_its_precision_elsewhere(server, cli):
    server.answer, table = noisy_answer({}, usual=2), noisy_posts(0, 240, 90)
    command = ("run", "--model", "api", "--dataset", table)
    assert "any system" in cli(*command, "--recall", 0.99, status=2).err
    assert server.bodies == []
    assert "best reachable is 0." in cli(*command, "--precision", 0.94, status=2).err
    assert "for review" in cli(*command, "--precision", 0.7, "--recall", 0.9, "--name", "r").out
    run = harness.load_run("r")
    point, frame = run.metrics["operating_point"], run.predictions
    assert list(frame.label == YES) == list(frame.p_YES >= run.manifest["threshold"])
    assert list(frame.review) == list(frame.p_YES.between(point["review_threshold"], point["threshold"]))
    assert point["recall_with_review"] == ((frame.label == YES) | frame.review)[frame.gold == YES].mean()
    rare = harness.run("api", table, prevalence=0.02)
    found, alarmed = ((rare.predictions.label == YES)[frame.gold == name].mean() for name in (YES, NO))
    assert rare.metrics["at_prevalence"]["precision"] == pytest.approx(found / (found + 49 * alarmed))
    assert (
        harness.run("api", table, precision=0.5, prevalence=0.2).manifest["threshold"]
        > (harness.run("api", table, precision=0.5).manifest["threshold"])
    )
