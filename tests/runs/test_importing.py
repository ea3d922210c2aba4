"""Other people's predictions, and what makes two items the same."""

import csv
import json
from pathlib import Path

import pytest
from helpers import configure, picture, posts, write_table
from loopback import chance_of_yes, completion, number_of

import harness

GOLD = ["YES", "NO", "YES", "NO"]
GUESS = ["YES", "NO", "NO", "YES"]


def theirs(**columns):
    size = len(next(iter(columns.values())))
    return write_table([{"id": f"p{i}"} | {k: v[i] for k, v in columns.items()} for i in range(size)], "theirs.csv")


def scored(file, dataset=None):
    result = harness.compare([file], dataset=dataset or posts())
    return result["systems"][0] | {"notes": " ".join(result["notes"])}


@pytest.mark.parametrize("column", ["pred", "Prediction", "y_pred", "predicted_label"])
def test_the_gold_column_is_never_scored_as_the_prediction(column):
    system = scored(theirs(label=GOLD, **{column: GUESS}))
    assert system["accuracy"] == 0.5
    assert f"column '{column.lower().replace('_', ' ')}'" in system["notes"]


def test_a_second_column_of_labels_must_be_chosen_by_name():
    with pytest.raises(harness.InputError, match=r"more than one column: label, bert.*theirs\.csv#bert"):
        scored(theirs(label=GOLD, bert=GUESS))
    assert scored("theirs.csv#bert")["accuracy"] == 0.5
    assert scored(theirs(label=GUESS, gold=GOLD))["accuracy"] == 0.5


def test_golds_beside_scores_that_disagree_with_them_are_refused():
    with pytest.raises(harness.InputError, match="equals the gold"):
        scored(theirs(label=GOLD, p_yes=[0.9, 0.1, 0.2, 0.8]))
    with pytest.raises(harness.InputError, match="equals the gold"):
        harness.compare([posts(40)], dataset="table.csv")


@pytest.mark.parametrize(
    ("values", "meaning"),
    [([0.9, 0.2, 0.4, 0.6], "P(YES)"), ([0.9, 0.8, 0.6, 0.6], "the confidence"), ([0.1, 0.8, 0.6, 0.4], "P(NO)")],
)
def test_a_probability_column_is_read_by_what_agrees_with_its_labels(values, meaning):
    system = scored(theirs(label=GUESS, probability=values))
    assert system["auc"] == 0.75
    assert f"'probability' as {meaning}" in system["notes"]


@pytest.mark.parametrize("values", [[0.9, 0.2, 0.7, 0.3], [0.9, 0.6, 0.55, 0.8]])
def test_a_probability_column_of_no_clear_meaning_is_refused(values):
    with pytest.raises(harness.InputError, match="column 'probability' is the probability of"):
        scored(theirs(label=GUESS, probability=values))


def test_the_datasets_label_values_apply_to_predictions(server):
    configure("datasets", "mine", path=posts(label=[0, 1, 0, 1]), labels={"YES": ["0"], "NO": ["1"]})
    assert scored(theirs(pred=[0, 1, 0, 0]), "mine")["accuracy"] == 0.75
    assert scored(theirs(pred=["YES", "NO", "YES", "YES"]), "mine")["accuracy"] == 0.75
    run = harness.run("api", "mine")
    Path("harness.toml").unlink()
    assert harness.compare([theirs(pred=[0, 1, 0, 0]), run])["systems"][0]["accuracy"] == 0.75
    with pytest.raises(harness.InputError, match="row 3: pred is 'no'"):
        harness.compare([theirs(pred=[0, "no", 0, 0]), run])


@pytest.mark.parametrize("as_released", [False, True])
@pytest.mark.parametrize("changed", ["text", "image"])
def test_items_are_the_same_only_if_their_content_is(changed, as_released, server):
    images = [picture(f"{i}.png", (i, 0, 0)) for i in range(4)]
    first = harness.run("api", posts(image=images), name="a")
    other = {"text": [f"post number {i}." for i in (0, 1, 2, 9)]} if changed == "text" else {}
    picture("3.png", "blue" if changed == "image" else (3, 0, 0))
    second = harness.run("api", posts(image=images, **other), name="b")
    for path in (run.folder / "predictions.jsonl" for run in (first, second) if as_released):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        path.write_text("".join(json.dumps({k: v for k, v in row.items() if k != "content"}) + "\n" for row in rows))
    with pytest.raises(harness.InputError, match="different texts or images under the same ids: p3"):
        harness.compare(["a", "b"])
    assert harness.compare(["a", "b"], common=True)["n"] == 3
    assert harness.compare(["b", harness.run("api", "table.csv", inputs="text")])["n"] == 4


def test_options_that_contradict_a_run_are_refused(server):
    run = harness.run("api", posts())
    other = write_table([{"id": f"p{i}", "text": "other", "label": GOLD[i]} for i in range(4)], "other.csv")
    for options in ({"task": "intention"}, {"split": "train"}, {"dataset": other}, {"dataset": "demo"}):
        with pytest.raises(harness.InputError, match=r"contradicts run|leave out --dataset"):
            harness.compare([run, theirs(pred=GUESS)], **options)
    assert harness.compare([run, "theirs.csv"], dataset="table.csv", task="identification", split="test")["n"] == 4


def test_four_items_give_no_significant_difference():
    wrong = write_table([{"id": f"p{i}", "pred": GOLD[i - 1]} for i in range(4)], "wrong.csv")
    result = harness.compare([theirs(pred=GOLD), wrong], dataset=posts())
    assert (result["pairs"][0]["p_value"], result["pairs"][0]["significant"]) == (0.125, False)


def test_a_metric_over_other_items_is_not_ranked(server):
    server.answer = lambda body: chance_of_yes(0.999 - 0.998 * (number_of(body) % 2)) if number_of(body) < 2 else "Yes"
    few = harness.run("api", posts(300), name="few")
    server.answer = lambda body: chance_of_yes(0.7) if number_of(body) else completion("Yes")
    most = harness.run("api", "table.csv", name="most", fresh=True)
    result = harness.compare([few, most], metric="calibration_error")
    assert (result["ranking"], result["pairs"]) == (["most"], [])
    assert [system["with_probabilities"] for system in result["systems"]] == [2, 299]
    assert "few has probabilities for 2 of 300 items" in " ".join(result["notes"])


@pytest.mark.parametrize(("task", "words"), [("identification", "ties are sexist"), ("intention", "ties dropped")])
def test_every_table_of_exist_runs_names_its_gold_protocol(task, words, server):
    server.answer = lambda _: "No"
    harness.compare([harness.run("api", "demo", task=task, seed=seed) for seed in (0, 1)], out="out")
    tables = [path for path in Path("out/tables").iterdir() if path.stem != "human-ceiling"]  # it has its own golds
    assert len(tables) == 15
    assert all(words in table.read_text() for table in tables)
    assert len({len(row) for row in csv.reader(Path("out/tables/scores.csv").read_text().splitlines())}) == 1
