import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.engines.local.spellings import ONE_TOKEN_TOLERANCE, TOLERANCE, SpellingTree


def letters(text):
    return list(text.encode())


def shares(scores):
    return [score / sum(scores.values()) for score in scores.values()]


def random_model(tree, seed):
    chance, edges = random.Random(seed), {}
    for path, tokens in tree.branches.items():
        weights = [chance.random() ** 12 for _ in range(len(tokens) + 1)]  # the last is for any other token
        edges[path] = {token: weight / sum(weights) for token, weight in zip(tokens, weights, strict=False)}
    return edges


def followed(model, ask):
    edges = {}
    while paths := ask(edges):
        edges |= {path: model[path] for path in paths}
    return edges


@pytest.mark.parametrize("words", [("SEXIST", "NON-SEXIST"), ("harm", "harmless"), ("A", "B", "C")])
@given(seed=st.integers(0, 10_000))
def test_skipping_branches_moves_no_share_past_the_stated_error(words, seed):
    tree = SpellingTree(letters, "assistant\n", words)
    model = random_model(tree, seed)
    stepwise, at_once = (tree.scores(followed(model, ask)) for ask in (tree.worth_scoring, tree.next_pass))
    assert stepwise == at_once
    tolerance = ONE_TOKEN_TOLERANCE if tree.one_token else TOLERANCE
    assert shares(stepwise) == pytest.approx(shares(tree._spelt_out(model)), abs=tolerance)


@pytest.mark.parametrize(("quoted", "further"), [(0.05, []), (0.5, [(ord('"'),)])])
def test_one_token_answers_take_one_step_unless_the_model_would_quote_them(quoted, further):
    tree = SpellingTree(letters, "assistant\n", ("A", "B"))
    assert tree.worth_scoring({(): {ord("A"): 0.4, ord("B"): 0.55 - quoted, ord('"'): quoted}}) == further


def test_a_label_too_unlikely_to_follow_keeps_its_order():
    tree = SpellingTree(letters, "assistant\n", ("A", "NO"))
    firsts = [{(): {ord("A"): 0.9, ord("N"): chance}} for chance in (1e-6, 2e-6)]
    assert [(tree.worth_scoring(edges), tree.scores(edges)["NO"]) for edges in firsts] == [([], 1e-6), ([], 2e-6)]
