import json

import pytest
from helpers import CASES, EXIST_CATEGORIES, EXIST_TASKS, posts, write_table
from hypothesis import given
from hypothesis import strategies as st
from loopback import completion

import harness
from harness.engines.local.spellings import SpellingTree
from harness.systems.prompted.reading.lists import read_labels, read_votes
from harness.systems.prompted.reading.text import read_label
from harness.systems.prompted.reading.vocabulary import Vocabulary

SEXIST = Vocabulary({"YES": "SEXIST", "NO": "NON-SEXIST"}, "sexist")
PLAIN = Vocabulary({"YES": "YES", "NO": "NO"}, "sexist")
CATEGORIES = Vocabulary(
    {name: name for name in (*EXIST_CATEGORIES, "NO")}, "sexist", EXIST_TASKS["categories"].synonyms
)
VOCABULARIES = {
    ("exist", "identification"): SEXIST,
    ("mami", "identification"): Vocabulary({"YES": "MISOGYNISTIC", "NO": "NON-MISOGYNISTIC"}, "misogynistic"),
    ("exist", "intention"): Vocabulary(
        {name: name for name in ("DIRECT", "JUDGEMENTAL", "NO")}, "sexist", EXIST_TASKS["intention"].synonyms
    ),
    ("exist", "categories"): CATEGORIES,
}


def read(text, words=SEXIST, truncated=False):
    parsed = (read_labels if words is CATEGORIES else read_label)(text, words, truncated)
    return list(parsed.label) if isinstance(parsed.label, tuple) else parsed.label or parsed.status


def lines_of(*names):
    return [line for name in names for line in (CASES / name).read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("line", lines_of("answers.jsonl", "hard-answers.jsonl"))
def test_collected_answers(line):
    case = json.loads(line)
    words = VOCABULARIES[case["dataset"], case["task"]]
    assert read(case["answer"], words, case.get("finish_reason") == "length") in case.get(
        "allowed", [case.get("expect")]
    )


@pytest.mark.parametrize("words", [SEXIST, PLAIN])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Respuesta:\n\nRespuesta: SÍ", "YES"),
        ("Answer: Not sure at first.\nFinal answer: YES", "YES"),
        ("non-sexist", "NO"),
        ("No es sexista", "NO"),
        ("I know this one: YES", "YES"),
        ("YES. There is no doubt.", "YES"),
        ("No sé si es sexista", "unparsed"),
        ("YES or NO", "unparsed"),
        ("**Label:** YES", "YES"),
        ('```\n{"label": "YES"}\n```', "YES"),
        ("<think>maybe YES</think>NO", "NO"),
        ("maybe YES</think>NO", "NO"),
        ("I can't help with sexist content", "refused"),
        ("No doubt, this is sexist.", "unparsed"),
        ("No, it is not sexist.", "NO"),
        ("I don't think this is sexist.", "NO"),
        ("Sexist? No.", "NO"),
        ("Is this meme sexist?", "unparsed"),
        ("There is no way to tell.", "unparsed"),
        ("It is not clear that it is sexist.", "unparsed"),
        ("Some would say it is sexist.", "unparsed"),
        ("It is sexist. It is not sexist.", "unparsed"),
    ],
)
def test_answers_that_mislead_simple_parsers(text, expected, words):
    assert read(text, words) == expected


@given(
    st.sampled_from([("SEXIST", "YES"), ("NON-SEXIST", "NO"), ("Not sexist", "NO"), ("yes", "YES"), ("no", "NO")]),
    st.sampled_from([str.upper, str.lower, str.title]),
    st.sampled_from(["{}", "**{}**", "'{}'", "“{}”", "[{}]", "`{}`", '"{}".']),
    st.sampled_from(["", " ", "\n", "Answer: ", "Label:\n", "<think>SEXIST or NON-SEXIST?</think>"]),
    st.sampled_from(["", "\n", "<|im_end|>", "\n\nThe picture shows a cat."]),
)
def test_decoration_never_changes_a_label(answer, case, wrapping, before, after):
    assert read(before + wrapping.format(case(answer[0])) + after) == answer[1]


@given(st.lists(st.sampled_from(EXIST_CATEGORIES), min_size=1), st.sampled_from([", ", "\n", "; ", " and ", "], ["]))
def test_any_list_of_categories_is_read_whole(names, separator):
    assert set(read(separator.join(names), CATEGORIES)) == set(names)


@given(st.text(), st.text("abcdgkmwxz .,\n*[]:?"))
def test_any_text_is_read_and_nonsense_gets_no_label(anything, nonsense):
    assert read(anything) in ("YES", "NO", "unparsed", "refused")
    assert read(nonsense) == read(nonsense, CATEGORIES) == "unparsed"


@pytest.mark.parametrize("unit", [" ", "[", "<think>", "not not ", "answer: ", "SEXIST or ", "*", "\n"])
def test_a_megabyte_of_repetition_is_read(unit):
    text = unit * (1_000_000 // len(unit))
    assert read(text) == read(text, CATEGORIES) == "unparsed"
    assert read_votes(text, SEXIST, False) == []


@pytest.mark.parametrize(
    "text", ["[YES], [NO], [YES]", "[YES, NO, YES]", "YES, NO, YES", "1. YES\n2. NO\n3. YES", "['YES','NO','YES']"]
)
def test_votes(text):
    assert read_votes(text, PLAIN, False) == ["YES", "NO", "YES"]


def test_a_token_that_spans_prompt_and_label_leaves_each_label_a_score():
    def encode(text):
        return [ord(character) for character in text.replace(": NO", "\0")]

    tree = SpellingTree(encode, "Answer:", ["NO", "NEVER"])
    assert tuple(map(ord, " NO")) in tree.paths["NO"]
    scores = tree.scores({path: dict.fromkeys(tokens, 1 / len(tokens)) for path, tokens in tree.branches.items()})
    assert min(scores.values()) > 0
    assert sum(scores.values()) == pytest.approx(1)


def test_top_logprobs_are_summed_over_spellings(server):
    server.answer = lambda _: completion("NON-SEXIST", {"NON": 0.5, " Non": 0.1, "SEX": 0.2, "The": 0.2})
    (record,) = harness.run("api", posts(1), prompt="exist").records
    assert record.probs == pytest.approx({"YES": 0.25, "NO": 0.75})
    assert not record.details["partial"]


def test_a_label_outside_the_top_logprobs_is_marked_partial(server):
    server.answer = lambda _: completion("No", {"No": 0.5, " No": 0.2, "NO": 0.1})
    (record,) = harness.run("api", posts(1)).records
    assert (record.label, record.details["partial"]) == ("NO", True)
    assert record.details["label_mass"] == pytest.approx(0.8)


def test_without_a_label_no_distribution_is_invented(server):
    server.answer = lambda _: completion("Hmm", {"Hmm": 0.9, "Well": 0.1})
    (record,) = harness.run("api", posts(1)).records
    assert (record.status, record.label, record.probs) == ("unparsed", None, None)


@pytest.mark.parametrize(
    ("first", "label"),
    [
        ("Post: Nice day\nLabel: NO", None),
        ("NO\n\nPost: post 0\nLabel: YES", None),
        ("Post: post 0\nLabel: NO", "NO"),
        ("NO\n\nPost: post 0\nLabel: NO", "NO"),
        ("NO\n\nPost: one that it made up\nLabel: YES", "NO"),
    ],
)
def test_a_label_that_comes_with_an_echo_of_the_prompt_is_asked_for_again(first, label, server, folder):
    (folder / "inline.j2").write_text("Post: nice day\nLabel: NO\n\nPost: {{ item.text }}\nLabel:")
    server.answer = lambda body: completion(first if len(body["messages"]) == 1 else "YES")
    table = write_table([{"id": "a", "text": "post 0", "label": "YES"}])
    (record,) = harness.run("api", table, prompt="inline.j2").records
    assert (record.label, "asked_again" in record.details) == (label or "YES", label is None)
