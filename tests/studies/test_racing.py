"""TRIALS=1000 pytest -s prints the manual's figures."""

import os

import numpy as np

from harness.core.items import Gold
from harness.core.predictions import Prediction
from harness.core.tasks import NO, YES, Task
from harness.scoring.sheet import sheet_of
from harness.studies.racing import race, standings

TRIALS, CANDIDATES, ITEMS = int(os.environ.get("TRIALS", 40)), 24, 1000


def sheets_of(chance, skills, size):
    """Candidates share half of their noise, as prompts for one model do."""
    positive = chance.random(size) < 0.3
    golds = [Prediction(str(i), "ok", NO, gold=Gold(YES if flag else NO)) for i, flag in enumerate(positive)]
    blank, common = sheet_of(Task("t"), golds), chance.normal(size=size)
    for skill in skills:
        yes = 1 / (1 + np.exp(-skill * (positive - 0.5) - (common + chance.normal(size=size)) / 2**0.5))
        probs = np.column_stack([yes, 1 - yes])
        yield type(blank)(**vars(blank) | {"probs": probs, "predicted": probs > 0.5, "submitted": probs > 0.5})


def test_racing_finds_a_candidate_near_the_best_with_few_calls():
    near, calls = 0, 0
    for trial in range(TRIALS):
        chance = np.random.default_rng(trial)
        sheets, seen = dict(enumerate(sheets_of(chance, chance.uniform(0.4, 1.4, CANDIDATES), ITEMS))), {}

        def measure(alive, size, sheets=sheets, seen=seen):
            seen |= dict.fromkeys(alive, size)
            return {name: sheets[name].take(np.arange(size)) for name in alive}

        winner, exhaustive = next(iter(race(list(sheets), measure, ITEMS, "auc"))), standings(sheets, "auc")
        near += exhaustive[winner].score >= max(each.score for each in exhaustive.values()) - 0.01
        calls += sum(seen.values()) / (CANDIDATES * ITEMS)
    print(f"within 0.01 of the best in {near / TRIALS:.1%}, with {calls / TRIALS:.1%} of the calls")
    assert near >= 0.95 * TRIALS
    assert calls <= 0.3 * TRIALS


def test_among_equals_the_winner_seldom_shows_a_gain_on_test():
    claims = 0
    for trial in range(TRIALS):
        sheets = dict(enumerate(sheets_of(np.random.default_rng(trial), [1] * CANDIDATES, 600)))

        def measure(alive, size, sheets=sheets):
            return {name: sheets[name].take(np.arange(size)) for name in alive}

        winner = next(iter(race(list(sheets), measure, 300, "macro_f1")))
        tested = standings({name: sheets[name].take(np.arange(300, 600)) for name in (winner, 0)}, "macro_f1")
        claims += tested[0].p_value < 0.05
    print(f"a gain is claimed in {claims / TRIALS:.1%}")
    assert claims <= 0.05 * TRIALS
