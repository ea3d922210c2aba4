import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import CASES
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import harness
from harness.core import Gold, Prediction
from harness.metrics.bootstrap import interval, resample
from harness.metrics.sheet import sheet_of
from harness.metrics.significance import holm, mcnemar, paired_p_value
from harness.metrics.statistics import statistics, value_of
from harness.metrics.summary import scores
from harness.tasks import EXIST_CATEGORIES, tasks_of

EXPECTED = json.loads((CASES / "exist" / "expected.json").read_text())
TASKS = tasks_of("exist")
BINARY = TASKS["identification"]


def case_files(name):
    subtask, kind = name.rsplit("_", 1)
    folder = CASES / "exist"
    return folder / "golds" / f"EXIST2025_training_{subtask}_gold_{kind}.json", folder / "runs" / f"{name}_example_1"


def binary_sheet(gold, chances):
    word = {True: "YES", False: "NO"}
    rows = [
        Prediction(str(i), "ok", word[p >= 0.5], {"YES": p, "NO": 1 - p}, gold=Gold(word[bool(g)], word[bool(g)]))
        for i, (g, p) in enumerate(zip(gold, chances, strict=True))
    ]
    return sheet_of(BINARY, rows)


@pytest.mark.parametrize("name", EXPECTED)
def test_pyevall_scores_are_reproduced(name, cli):
    gold, pred = case_files(name)
    result = cli("score", "--gold", gold, "--pred", pred, "--json").json
    assert {key: result[key] for key in EXPECTED[name]} == pytest.approx(EXPECTED[name], abs=1e-9)


@pytest.mark.pyevall
@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("seed", range(3))
def test_random_runs_score_as_in_pyevall(name, seed):
    gold, pred = case_files(name)
    rows, generator = json.loads(pred.read_text()), np.random.default_rng(seed)
    values = [rows[i]["value"] for i in generator.permutation(len(rows))]
    shuffled = [row | {"value": value} for row, value in zip(rows, values, strict=True) if generator.random() > 0.05]
    Path("run.json").write_text(json.dumps(shuffled))
    script = CASES.parents[1] / "benchmarks" / "peers" / "pyevall_score.py"
    subprocess.run([os.environ["PYEVALL_PYTHON"], script, gold, "run.json", "theirs.json"], check=True)
    theirs, ours = json.loads(Path("theirs.json").read_text())["scores"], harness.score(gold, "run.json")
    assert theirs.keys() == EXPECTED[name].keys()
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-9)


ITEMS = st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.1, 0.4, 0.5, 0.7, 1])), min_size=1, max_size=40)


@given(ITEMS)
def test_binary_metrics_equal_scikit_learn(items):
    gold, chances = map(np.array, zip(*items, strict=True))
    result = scores(binary_sheet(gold, chances))
    assert result["accuracy"] == pytest.approx(reference.accuracy_score(gold, chances >= 0.5))
    assert result["macro_f1"] == pytest.approx(reference.f1_score(gold, chances >= 0.5, average="macro"))
    if len(set(gold)) == 2:
        assert result["auc"] == pytest.approx(reference.roc_auc_score(gold, chances))
    else:
        assert result["auc"] is result["icm_norm"] is None
        assert "one class" in result["undefined"]["auc"]


@given(ITEMS, st.randoms())
def test_weights_equal_repeating_items(items, chance):
    items = [*items, (True, 0.7), (False, 0.1)]
    counts = np.array([chance.randint(1, 3) for _ in items])
    sheet = binary_sheet(*zip(*items, strict=True))
    repeated = scores(sheet.take(np.repeat(np.arange(len(items)), counts)))
    defined, _ = statistics(sheet, frozenset({"accuracy", "macro_f1", "auc", "calibration_error", "f1_official"}))
    for name, statistic in defined.items():
        assert statistic(counts[:, None].astype(float))[0] == pytest.approx(repeated[name])


LABEL_SETS = st.one_of(st.just(("NO",)), st.sets(st.sampled_from(EXIST_CATEGORIES), min_size=1).map(tuple))


@given(st.lists(st.tuples(LABEL_SETS, LABEL_SETS), max_size=30))
def test_no_prediction_has_a_higher_icm_than_the_gold(pairs):
    pairs = [*pairs, (("NO",), ("NO",)), (EXIST_CATEGORIES[:1], ("NO",))]

    def icm(side):
        rows = [Prediction("", "ok", pair[side], gold=Gold(pair[0], pair[0])) for pair in pairs]
        return scores(sheet_of(TASKS["categories"], rows))

    assert icm(0)["icm_norm"] == pytest.approx(1)
    assert icm(1)["icm"] <= icm(0)["icm"] + 1e-12
    assert 0 <= icm(1)["icm_norm"] <= 1


def test_an_unparsed_item_is_a_miss_and_not_a_class():
    said, gold = ["YES", None, "NO", "NO"], ["YES", "YES", "NO", "NO"]
    rows = [Prediction("", "ok" if s else "unparsed", s, gold=Gold(g)) for s, g in zip(said, gold, strict=True)]
    result = scores(sheet_of(BINARY, rows))
    assert (result["macro_f1"], result["accuracy"]) == pytest.approx((5 / 6, 0.75))


def test_icm_soft_is_null_with_a_reason_where_a_class_never_varies():
    shares = {"YES": 0.5, "NO": 0.5}
    result = scores(sheet_of(BINARY, [Prediction("", "ok", "YES", shares, gold=Gold("YES", soft=shares))] * 3))
    assert result["icm_soft"] is None
    assert "same share" in result["undefined"]["icm_soft"]


@given(st.integers(0, 10**6))
def test_mami_scores_follow_their_definition(seed):
    gold, said = np.random.default_rng(seed).integers(0, 2, (2, 40, 5))
    for name, matrix in (("gold.txt", gold), ("answer.txt", said)):
        Path(name).write_text("".join(f"{i}.jpg\t" + "\t".join(map(str, row)) + "\n" for i, row in enumerate(matrix)))
    both = [reference.f1_score(gold[:, j], said[:, j], average="macro") for j in range(5)]
    result = harness.score("gold.txt", "answer.txt")
    assert (result["mami_a"], result["mami_b"]) == pytest.approx(
        (both[0], np.average(both[1:], weights=gold.sum(0)[1:]))
    )


def test_holm_and_mcnemar():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert (mcnemar(0, 8), mcnemar(0, 0), mcnemar(3, 9)) == pytest.approx((0.0078125, 1, 0.14599609375))


def test_the_paired_test_and_the_intervals_keep_their_levels():
    """Two equally good systems with correlated errors, in 1,500 samples of 405 items from one population."""
    generator, population, trials, size = np.random.default_rng(1), 40_000, 1500, 405
    gold = np.tile(generator.random(population // 2) < 0.65, 2)
    shared, first, second = generator.normal(size=(3, population // 2))
    noises = np.append(first, second), np.append(second, first)
    sheets = [binary_sheet(gold, 1 / (1 + np.exp(1 - 2 * gold - np.tile(shared, 2) - noise))) for noise in noises]
    names = frozenset({"macro_f1", "auc"})
    truth = {name: value_of(statistic, population) for name, statistic in statistics(sheets[0], names)[0].items()}
    rejected, covered = dict.fromkeys(names, 0), dict.fromkeys(names, 0)
    for trial in range(trials):
        rows = generator.integers(0, population, size)
        defined = {
            (i, k): s for i, sheet in enumerate(sheets) for k, s in statistics(sheet.take(rows), names)[0].items()
        }
        draws = resample(defined, size, 1000, trial)
        for name in names:
            low, high = interval(draws[0, name])
            rejected[name] += paired_p_value(draws[0, name] - draws[1, name]) < 0.05
            covered[name] += low <= truth[name] <= high
    print("rejected", rejected, "covered", covered, "of", trials)
    for name in names:
        assert rejected[name] / trials == pytest.approx(0.05, abs=0.015)
        assert covered[name] / trials == pytest.approx(0.95, abs=0.015)
