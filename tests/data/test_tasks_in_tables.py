import gzip
import json
import re
import tomllib
from collections import Counter
from pathlib import Path

import pandas
import pytest
from helpers import configure, load, write_table
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.config.entries import load_config
from harness.data.splits import with_splits
from harness.engines.session import Session


def forum():
    configure("tasks", "abuse", question="Is it abusive?", classes={"YES": "it insults", "NO": "it does not"})
    configure("tasks", "kind", parent="abuse", multi_label=True, classes={"threat": "", "insult": "", "slur": ""})
    configure("tasks", "topic", classes={"sport": "", "food": "", "money": ""})


def golds(dataset, task):
    return [item.gold(task).label for item in dataset.for_task(task).items]


def test_files_lists_values_skips_and_row_numbers():
    forum()
    rows = [
        {"body": "a", "verdict": "remove", "kinds": "slur; threat", "topic": "Sport", "source": "x"},
        {"body": "b", "verdict": "keep", "kinds": "", "topic": "none", "source": "y"},
        {"body": "c", "verdict": "remove", "kinds": "['insult']", "topic": "food", "source": "x"},
    ]
    write_table(rows, "train.csv")
    Path("test.jsonl.gz").write_bytes(gzip.compress(json.dumps(rows[0] | {"kinds": ["threat", "slur"]}).encode()))
    tasks = {
        "abuse": {"column": "verdict", "values": {"YES": ["remove"], "NO": ["keep"]}},
        "kind": {"column": "kinds"},
        "topic": {"column": "topic", "skip": ["none"]},
    }
    files = {"train": "train.csv", "test": "test.jsonl.gz"}
    configure("datasets", "forum", files=files, columns={"text": "body"}, tasks=tasks, slices=["source"])
    dataset = load("forum")
    assert [item.key for item in dataset.items] == [("train", "1"), ("train", "2"), ("train", "3"), ("test", "1")]
    assert golds(dataset, "abuse") == ["YES", "NO", "YES", "YES"]
    assert golds(dataset, "kind") == [("threat", "slur"), ("NO",), ("insult",), ("threat", "slur")]
    assert golds(dataset, "topic") == ["sport", "food", "sport"]
    assert dataset.items[1].slices == {"source": "y"}


@pytest.mark.parametrize("layout", ["nested", "rows"])
def test_votes_give_shares_a_majority_and_counted_ties(layout):
    forum()
    votes = {"a": ["YES", "YES", "NO"], "b": ["YES", "NO"], "c": ["NO", "NO", "NO"]}
    cast = {name: [{"user": f"u{i}", "label": vote} for i, vote in enumerate(each)] for name, each in votes.items()}
    if layout == "nested":
        Path("t.jsonl").write_text("\n".join(json.dumps({"id": n, "text": n, "ratings": r}) for n, r in cast.items()))
        entry = {"path": "t.jsonl", "tasks": {"abuse": {"column": "ratings.label", "annotator": "ratings.user"}}}
    else:
        path = write_table([{"id": name, "text": name, **vote} for name, each in cast.items() for vote in each])
        entry = {"path": path, "tasks": {"abuse": {"column": "label", "annotator": "user"}}}
    entry["tasks"]["abuse"]["votes"] = True
    configure("datasets", "rated", **entry)
    run = harness.run(lambda item: 0.9, "rated")
    assert [(r.gold.label, r.gold.soft["YES"]) for r in run.records] == [("YES", 2 / 3), (None, 0.5), ("NO", 0)]
    assert (run.metrics["n_ties"], run.metrics["accuracy"]) == (1, 0.5)
    assert {row["id"]: row["agreement"] for row in harness.annotators("rated")["annotators"]} == {
        "u0": 1,
        "u1": 1,
        "u2": 0.5,
    }


def test_labels_that_fit_no_task_get_an_entry_that_works_when_pasted():
    write_table([{"text": f"post {i}", "label": ("sport", "food", "money")[i % 3]} for i in range(6)])
    with pytest.raises(harness.InputError) as refusal:
        harness.check("table.csv")
    entry = str(refusal.value).partition("\n\n")[2]
    assert len(tomllib.loads(entry)["tasks"]["table-label"]["classes"]) == 3
    Path("harness.toml").write_text(entry)
    assert harness.run(lambda item: "food", "table.csv").metrics["accuracy"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"verdict": "NO", "kinds": "slur"}, "row 2: kind is 'slur', but is asked only where abuse is not NO"),
        ({"verdict": "YES", "kinds": "slurr"}, "row 2: 'slurr' is not a class of kind"),
        ({"verdict": "", "kinds": ""}, "row 2: item 1 has no label for abuse"),
    ],
)
def test_a_bad_label_names_its_row_and_cause(row, cause):
    forum()
    tasks = {"abuse": {"column": "verdict"}, "kind": {"column": "kinds"}}
    configure("datasets", "forum", path=write_table([{"text": "a"} | row]), tasks=tasks)
    with pytest.raises(harness.InputError, match=re.escape(cause)):
        load("forum")


@given(
    st.lists(st.tuples(st.integers(0, 150), st.integers(0, 150), st.booleans()), min_size=1, max_size=80), st.randoms()
)
def test_a_cut_keeps_groups_and_duplicates_together_whatever_the_rows_order(rows, chance):
    table = [{"id": i, "text": f"Post {t}!", "thread": g, "label": yes} for i, (t, g, yes) in enumerate(rows)]
    cuts = []
    for order in (table, chance.sample(table, len(table))):
        configure("datasets", "forum", path=write_table(order), group="thread")
        with Session(load_config()) as session:
            cuts.append(with_splits(load("forum"), session.gallery, True).items)
    assert {item.key for item in cuts[0]} == {item.key for item in cuts[1]}
    for trait in ("text", "group"):
        assert len({(getattr(i, trait), i.split) for i in cuts[0]}) == len({getattr(i, trait) for i in cuts[0]})


def test_splits_are_cut_in_proportion_only_when_something_is_fitted(capsys):
    frame = pandas.DataFrame({"text": [f"post {i}" for i in range(200)], "label": [i % 4 == 0 for i in range(200)]})
    assert harness.run(lambda item: 0.3, frame).metrics["n"] == 200
    run = harness.run(lambda item: 0.3, frame, calibrate=True)
    assert Counter(record.gold.label for record in run.records) == {"YES": 5, "NO": 15}
    assert "cut into 160 train, 20" in capsys.readouterr().err


def test_slices_get_their_own_metrics_and_groups_widen_intervals(cli):
    rows = [{"text": f"{i // 10} {i}", "label": i % 2, "source": "ab"[i < 50], "thread": i // 10} for i in range(100)]
    path = write_table(rows)

    def right_on_early_threads(item):
        thread, number = map(int, item.text.split())
        return bool(number % 2) == (thread < 5)

    runs = []
    for name, more in (("plain", {}), ("grouped", {"group": "thread"})):
        configure("datasets", name, path=path, slices=["source"], **more)
        runs.append(harness.run(right_on_early_threads, name))
    assert {name: part["accuracy"] for name, part in runs[0].metrics["slices"]["source"].items()} == {"a": 0, "b": 1}
    (low, high), (wider_low, wider_high) = (run.metrics["intervals"]["accuracy"] for run in runs)
    assert wider_high - wider_low > 2 * (high - low)
    assert "source: b" in Path(cli("compare", runs[1].name, "--json").json["report"]).read_text()
