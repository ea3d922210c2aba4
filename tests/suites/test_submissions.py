import json
import zipfile
from pathlib import Path

import pytest
from helpers import CASES, case_files, picture
from loopback import asked

import harness
from harness.config.entries import load_config
from harness.suites.catalogue import load_dataset


@pytest.mark.parametrize(("number", "task"), list(enumerate(["identification", "intention", "categories"], 1)))
def test_golds_from_votes_equal_the_organisers_rule(number, task):
    items = load_dataset(load_config(), "exist", str(CASES / "exist")).items
    hard, soft = (
        {row["id"]: row["value"] for row in json.loads(case_files(f"task2_{number}_{kind}")[0].read_text())}
        for kind in ("hard", "soft")
    )
    ours = {item.id: label for item in items if (label := item.gold(task).official)}
    assert {name: sorted(label) for name, label in ours.items()} == {name: sorted(v) for name, v in hard.items()}
    for item in items:
        assert item.gold(task).soft == pytest.approx(soft[item.id])


def altered(name, change):
    gold, pred = case_files(name)
    rows = json.loads(pred.read_text())
    change(rows)
    Path("run.json").write_text(json.dumps(rows))
    return gold, "run.json"


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("task2_1_hard", lambda rows: rows[3].update(value="MAYBE"), "unknown labels 'MAYBE' at ids"),
        ("task2_1_soft", lambda rows: rows[3]["value"].update(YES=float("nan")), "NaN"),
        ("task2_1_soft", lambda rows: rows[3]["value"].update(YES=-0.2), "outside 0 to 1"),
        ("task2_1_soft", lambda rows: rows.append(rows[0] | {"value": {"YES": 0.123, "NO": 0.877}}), "repeated"),
        ("task2_3_hard", lambda rows: rows[3].update(value="NO"), "all lists"),
        ("task2_1_hard", lambda rows: rows[3].pop("value"), "entry 4"),
    ],
)
def test_a_file_that_has_no_true_score_is_refused(name, change, words):
    with pytest.raises(harness.InputError, match=words):
        harness.score(*altered(name, change))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.pop(), "are missing"),
        (lambda rows: rows.append(rows[0]), "repeated"),
        (lambda rows: rows[0]["value"].update(YES=0.9, NO=0.9), "do not sum to 1"),
        (lambda rows: [row.update(test_case="X") for row in rows], "test_case X"),
    ],
)
def test_what_the_official_scorer_hides_is_named(change, words, cli):
    gold, pred = altered("task2_1_soft", change)
    assert words in cli("score", "--gold", gold, "--pred", pred).err


def test_the_2023_format_scores_the_same():
    for kind in ("hard", "soft"):
        files = case_files(f"task2_2_{kind}")
        for name, path in zip(("gold.json", "run.json"), files, strict=True):
            Path(name).write_text(
                json.dumps({r["id"]: {f"{kind}_label": r["value"]} for r in json.loads(path.read_text())})
            )
        key = "icm" if kind == "hard" else "icm_soft"
        assert harness.score("gold.json", "run.json")[key] == harness.score(*files)[key]


@pytest.fixture
def challenge(server):
    Path("data/exist").mkdir(parents=True)
    records = {str(500001 + i): {"tweet": f"tweet {i}", "lang": "es"} for i in range(4)}
    Path("data/exist/EXIST2023_test_clean.json").write_text(json.dumps(records))

    def answer(body):
        prompt = json.dumps(body["messages"])
        if "tweet 3" in prompt:
            return "Hmm"
        return "B" if "B. It tells" in prompt else "NO" if "tweet 0" in prompt else "YES"

    server.answer = answer
    return lambda task, **more: harness.run("api", "exist-tweets", split="challenge", task=task, **more)


@pytest.mark.parametrize(("year", "prefix", "case"), [(None, "task2", "EXIST2024"), (2025, "task1_2", "EXIST2025")])
def test_an_export_has_every_id_under_the_years_names(challenge, year, prefix, case):
    result = harness.export(
        [challenge(task) for task in ("identification", "intention", "categories")], "Us", year=year
    )
    with zipfile.ZipFile(result["zip"]) as archive:
        assert len(archive.namelist()) == 6
        hard, soft = (json.loads(archive.read(f"{case.lower()}_Us/{prefix}_{kind}_Us_1")) for kind in ("hard", "soft"))
    assert [row["value"] for row in hard] == ["NO", "REPORTED", "REPORTED", "NO"]
    assert soft[1] == {
        "test_case": case,
        "id": "500002",
        "value": {"DIRECT": 0, "REPORTED": 1, "JUDGEMENTAL": 0, "NO": 0},
    }


def test_an_export_that_would_be_invalid_is_refused(challenge):
    with pytest.raises(harness.InputError, match="covers 2 of 4"):
        harness.export([challenge("identification", limit=2)], "Us")
    with pytest.raises(harness.InputError, match="splits on '_'"):
        harness.export([challenge("identification")], "our_team")
    with pytest.raises(harness.InputError, match="needs --split challenge"):
        harness.export([harness.run("api", "demo")], "Us")


def test_a_mami_export_scores_as_its_run(server):
    Path("test.csv").write_text("file_name\tText Transcription\n1.jpg\tbad\n2.jpg\tfine\n3.jpg\tbad too\n")
    Path("test_labels.txt").write_text("1.jpg\t1\t1\t0\t0\t0\n2.jpg\t0\t0\t0\t0\t0\n3.jpg\t1\t0\t1\t0\t0\n")
    for number in (1, 2, 3):
        picture(f"{number}.jpg", "red")
    server.answer = lambda b: "YES" if "bad" in asked(b) and ("insults" in asked(b) or "Is this" in asked(b)) else "NO"
    run = harness.run("api", "mami", data=".", task="categories")
    answer = Path(harness.export([run], "Us")["folder"]) / "answer.txt"
    assert answer.read_text() == "1.jpg\t1\t1\t0\t0\t0\n2.jpg\t0\t0\t0\t0\t0\n3.jpg\t1\t1\t0\t0\t0\n"
    assert (
        harness.score("test_labels.txt", answer)["mami_b"] == run.metrics["mami_b"] == pytest.approx((2 / 3 + 0.4) / 2)
    )
