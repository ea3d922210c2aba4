import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import CASES, EXIST_CATEGORIES, EXIST_TASKS, case_files
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import harness
from harness.core.items import Gold
from harness.core.predictions import Prediction
from harness.scoring.bootstrap import interval, resample
from harness.scoring.registry import statistics, value_of
from harness.scoring.sheet import sheet_of
from harness.scoring.significance import holm, mcnemar, paired_p_value
from harness.scoring.summary import scores

EXPECTED = json.loads((CASES / "exist" / "expected.json").read_text())
TASKS = EXIST_TASKS
BINARY = TASKS["identification"]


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
    assert [mcnemar(np.repeat([1, -1], n)) for n in ((0, 8), (0, 0), (3, 9))] == pytest.approx(
        (0.0078125, 1, 0.14599609375)
    )


def population(size=40_000, lead=0.0):
    """Two systems with correlated errors, equally good unless the first has a `lead`."""
    generator = np.random.default_rng(1)
    gold = np.tile(generator.random(size // 2) < 0.65, 2)
    shared, first, second = generator.normal(size=(3, size // 2))
    noises = np.append(first, second) + lead * (2 * gold - 1), np.append(second, first)
    return [binary_sheet(gold, 1 / (1 + np.exp(1 - 2 * gold - np.tile(shared, 2) - noise))) for noise in noises]


def samples(sheets, size, names, trials):
    """For each sample of the items, the two systems' statistics by metric."""
    generator = np.random.default_rng(size)
    for _ in range(trials):
        rows = generator.integers(0, len(sheets[0].gold), size)
        first, second = (statistics(sheet.take(rows), frozenset(names))[0] for sheet in sheets)
        yield {name: (first[name], second[name]) for name in first}


def p_value(first, second, size):
    return paired_p_value(first.contrast(second), value_of(first, size) - value_of(second, size))


@pytest.mark.parametrize("size", [4, 10, 30, 100, 1000])
def test_the_paired_test_keeps_its_level(size):
    names, trials = (
        ("macro_f1", "auc", "icm", "calibration_error"),
        int(os.environ.get("TRIALS", 3000 if size == 100 else 1000)),
    )
    rejected = dict.fromkeys(names, 0)
    for sample in samples(population(), size, names, trials):
        for name, pair in sample.items():
            rejected[name] += (p_value(*pair, size) < 0.05) / trials
    print(size, rejected)
    assert max(rejected.values()) <= 0.06


def test_the_paired_test_is_as_powerful_as_the_bootstrap_and_intervals_keep_their_level():
    sheets, names, size, trials = population(lead=0.2), ("macro_f1", "auc"), 400, int(os.environ.get("TRIALS", 500))
    truth = {name: value_of(each, 40_000) for name, each in statistics(sheets[0], frozenset(names))[0].items()}
    found = {name: np.zeros(3) for name in names}
    for trial, sample in enumerate(samples(sheets, size, names, trials)):
        draws = resample(
            {(name, i): pair[i] for name, pair in sample.items() for i in (0, 1)}, np.arange(size), 1000, trial
        )
        for name, pair in sample.items():
            (low, high), gap = interval(draws[name, 0]), interval(draws[name, 0] - draws[name, 1])
            found[name] += np.array([p_value(*pair, size) < 0.05, gap[0] > 0, low <= truth[name] <= high]) / trials
    print("power, the bootstrap's power, coverage:", found)
    for power, of_bootstrap, coverage in found.values():
        assert 0.3 < of_bootstrap - 0.04 < power
        assert coverage == pytest.approx(0.95, abs=0.025)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=1, max_size=24))
def test_on_accuracy_the_paired_test_is_mcnemars(items):
    gold, *answers = np.array(items).T
    first, second = (statistics(binary_sheet(gold, said * 1.0))[0]["accuracy"] for said in answers)
    right = [said == gold for said in answers]
    exact = mcnemar(right[0].astype(int) - right[1])
    assert p_value(first, second, len(items)) == pytest.approx(exact)


def test_a_scale_that_keeps_the_order_is_no_difference_in_auc():
    sheet = population(400)[0]
    squeezed = binary_sheet(sheet.gold[:, 0], 0.45 + sheet.probs[:, 0] / 10)
    first, second = (statistics(each)[0]["auc"] for each in (sheet, squeezed))
    assert not first.contrast(second).any()


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1)), min_size=1, max_size=40))
def test_calibration_error_follows_its_definition(items):
    bins = [[(g, p) for g, p in items if min(int(p * 10), 9) == number] for number in range(10)]
    expected = sum(abs(sum(p - g for g, p in members)) for members in bins) / len(items)
    assert scores(binary_sheet(*zip(*items, strict=True)))["calibration_error"] == pytest.approx(expected)


def test_calibration_error_of_several_classes_is_their_mean():
    shares = {"DIRECT": 0.6, "JUDGEMENTAL": 0.3, "NO": 0.1}
    rows = [Prediction("", "ok", "DIRECT", shares, gold=Gold("DIRECT"))]
    assert scores(sheet_of(TASKS["intention"], rows))["calibration_error"] == pytest.approx((0.4 + 0.3 + 0.1) / 3)
