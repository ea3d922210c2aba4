import json
import re
from pathlib import Path

import pytest
from helpers import TINY_CLIP, coloured_memes, configure, write_table
from noisy_model import noisy_posts
from random_tasks import arbitrary_answer

import harness
from harness.core.items import Annotator, Gold, Item
from harness.core.tasks import Task
from harness.data.annotators import by_the_best


def model(wrong):
    """Right but for the posts whose numbers `wrong` picks."""
    return lambda item: float((int(item.id[1:]) % 3 == 0) != wrong(int(item.id[1:])))


@pytest.fixture
def sliced():
    configure("datasets", "d", path=noisy_posts(0, 0, 400, source=lambda i: f"s{i % 10}"), slices=["source"])
    return "d"


def test_the_weak_slice_is_found_and_noise_is_not(sliced):
    worst = harness.report(harness.run(model(lambda i: i % 20 == 3 or i % 17 == 0), sliced))["worst_slices"]
    assert [each["name"] for each in worst if each["p_holm"] < 0.05] == [worst[0]["name"]] == ["source: s3"]
    assert worst[0]["interval"][0] < worst[0]["accuracy"] < worst[0]["interval"][1] < worst[0]["rest"]


def test_slices_of_one_class_are_shown_by_accuracy():
    configure("datasets", "d", path=noisy_posts(0, 0, 60, kind=lambda i: f"k{i % 3}"), slices=["kind"])
    page = Path(harness.report(harness.run(model(lambda i: i == 3), "d"))["report"])
    table = (page.parent / "tables" / "slices.md").read_text()
    assert table.startswith("Accuracy")
    assert "| kind: k0 | 20 | 0.950 " in table


def test_the_gate_fails_on_a_loss_that_a_gain_elsewhere_hides(sliced, cli):
    harness.run(model(lambda i: i % 20 == 1), sliced, name="old")
    harness.run(model(lambda i: i % 20 == 3), sliced, name="shifted")
    harness.run(model(lambda i: i == 7), sliced, name="better")
    assert (
        "worse than old in Macro-F1 on source: s3" in cli("compare", "old", "shifted", "--fail-if-worse", status=3).out
    )
    assert "not significantly worse" in cli("compare", "old", "better", "--fail-if-worse").out


def test_the_human_ceiling_holds_each_vote_against_the_others():
    votes = {"a": "1;1;1;0", "b": "0;0;0;0", "c": "1;1;0;0", "d": "1;0;0"}
    table = write_table([{"text": text, "votes": cast} for text, cast in votes.items()])
    configure("tasks", "bad", classes={"YES": "it is bad", "NO": "it is fine"})
    configure("datasets", "d", path=table, tasks={"bad": {"column": "votes", "votes": True}})
    person, system = harness.report(harness.run(lambda item: "YES", "d"))["human_ceiling"]
    # Of d, only the first vote has a majority against it; every vote on c is outvoted.
    assert (person["votes"], person["accuracy"]) == (13, pytest.approx(7 / 13))
    assert system["accuracy"] == pytest.approx(6 / 13)


def test_labels_that_confident_systems_agree_against_come_first(sliced):
    def graded(doubted):
        return lambda item: abs(model(lambda i: i in doubted)(item) - (0.4 if item.id == "p8" else 0.1))

    runs = [harness.run(graded(doubted), sliced) for doubted in ({5, 8, 9}, {5, 8, 11})]
    assert harness.compare(runs)["suspects"] == ["p5", "p8"]


def test_runs_on_several_tasks_give_one_table_in_the_papers_shape(server):
    server.answer = arbitrary_answer
    runs = [run for shots in (0, 1) for run in harness.run("api", "demo", task="all", shots=shots, limit=10)]
    harness.compare(runs, out="out")
    header, *rows = (line.split(",") for line in Path("out/tables/overview.csv").read_text().splitlines()[:3])
    assert [row[0] for row in rows] == ["api", "api_shots-1"]
    assert float(rows[1][header.index("demo: intention (10) ICM Norm")]) == runs[4].metrics["icm_norm"]
    assert len(re.findall(r"multicolumn\{\d\}\{c\}\{demo", Path("out/tables/overview.tex").read_text())) == 3


def test_a_grid_trains_each_cell_once_from_its_twin_on_another_dataset():
    configure("models", "memeweaver", model=str(TINY_CLIP), dtype="float32")
    grid = {"model": "memeweaver", "frozen": True, "epochs": 1, "graph": [False, True], "clean_text": True}
    configure("grids", "g", dataset=["demo", coloured_memes(40)], on={"memes.csv": {"pretrain_on": "demo"}}, **grid)
    assert len(harness.ablate("g", dry_run=True)["cells"]) == 4
    assert list(Path().glob("checkpoints/*/manifest.json")) == []
    result = harness.ablate("g")
    assert [[cell["name"] for cell in part["cells"]] for part in result["parts"]] == [["graph off", "graph on"]] * 2
    manifests = {path: path.stat().st_mtime_ns for path in Path().glob("checkpoints/*/manifest.json")}
    assert sorted(bool(json.loads(p.read_text())["training"]["recipe"]["start_from"]) for p in manifests) == [
        0,
        0,
        1,
        1,
    ]
    harness.ablate("g")
    assert {path: path.stat().st_mtime_ns for path in Path().glob("checkpoints/*/manifest.json")} == manifests


def test_training_seeds_give_a_spread():
    configure("models", "memeweaver", model=str(TINY_CLIP), dtype="float32")
    configure("grids", "g", dataset="demo", model="memeweaver", frozen=True, epochs=1, seed=[0, 1])
    result = harness.ablate("g")
    (spread,) = result["seed_spread"]
    assert [spread["low"], spread["high"]] == sorted(cell["test"] for cell in result["cells"])


def test_only_the_best_annotators_votes_are_learnt_from():
    people = tuple(map(Annotator, "abc"))
    items = [
        Item(str(i), "", "train", annotators=people, votes={"t": votes}, golds={"t": Gold("YES")})
        for i, votes in enumerate(
            [("YES", "YES", "NO"), ("YES", "NO", "YES"), ("NO", "YES", "YES"), ("YES", "YES", "NO")]
        )
    ]
    assert [item.gold("t").label for item in by_the_best(items, Task("t"), 1)] == ["YES", "YES", "NO", "YES"]
