import csv
import json
import shutil
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas
import pytest
from helpers import TINY_CLIP, coloured_memes, configure, picture, posts, spawn, wait_until, write_table
from loopback import asked, chance_of_yes, failure, number_of
from noisy_model import noisy_answer, noisy_posts
from PIL import Image, ImageDraw, ImageFont

import harness
from harness.data.ocr import WordReader
from harness.runs import labelling


def rows_of(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run(server):
    server.answer = lambda body: chance_of_yes(0.9 if "bad" in asked(body) else 0.2)
    return harness.run("api", posts(2), name="r")


@pytest.mark.parametrize("options", [{"shots": 2}, {"calibrate": True, "precision": 0.6, "recall": 0.8}])
def test_a_copied_run_labels_its_test_items_as_it_did_in_any_chunks(options, server, monkeypatch):
    server.answer = noisy_answer({}, usual=2)
    Path("mine.j2").write_text("{% set short_answers = true %}Bad? {{ item.text }} Answer Yes or No.")
    run = harness.run("api", noisy_posts(), prompt="mine.j2", **options)
    pandas.read_csv("table.csv").query("split == 'test'").to_csv("new.csv", index=False)
    shutil.move(run.folder, "copy")
    for name in ("table.csv", "mine.j2"):
        Path(name).unlink()
    shutil.rmtree(".harness")
    monkeypatch.setattr(labelling, "_CHUNK", 7)
    again, before = pandas.read_csv(harness.predict("copy", "new.csv", out="out.csv")["file"]), harness.load_run("copy")
    assert list(again.columns[:7]) == ["id", "text", "label", "split", "predicted", "status", "p_YES"]
    assert list(again.predicted) == list(before.predictions.label)
    assert list(again.p_YES) == pytest.approx(list(before.predictions.p_YES), abs=1e-9)
    assert list(again.get("review", [])) == list(before.predictions.get("review", []))


def test_a_graph_model_labels_a_table_as_it_did_and_a_bad_image_stops_nothing():
    configure("models", "memeweaver", model=str(TINY_CLIP), dtype="float32")
    run = harness.run(**harness.train("memeweaver", coloured_memes(48), frozen=True, epochs=1)["run"])
    Path("broken.png").write_text("no")
    bad = [{"id": f"x{i}", "text": "t", "image": name} for i, name in enumerate(["broken.png", "../up.png", ""])]
    write_table([*({key: row[key] for key in bad[0]} for row in rows_of("memes.csv") if row["split"] == "test"), *bad])
    again = pandas.read_csv(harness.predict(run, "table.csv", out="out.csv")["file"])
    assert list(again.status[-4:]) == ["ok", "bad_image", "bad_image", "bad_row"]
    assert list(again.p_YES[:-3]) == pytest.approx(list(run.predictions.p_YES), abs=1e-4)


def test_a_bad_row_gets_its_status_and_keeps_its_place(run, cli):
    lines = ["My export", "", "ID;Text;status", "1;bad;new", "1;fine;new", '2;"open;new', "3;a;b;c", "4;bad too;old"]
    Path("new.csv").write_text("\n".join([*lines, f"5;{'x' * 100_001};new"]))
    result = cli("predict", "r", "new.csv", "--out", "out.jsonl", "--json")
    written = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(row["ID"], row["predicted"] or row["status"]) for row in written] == [
        ("1", "YES"), ("1", "NO"), ("2", "bad_row"), ("3", "bad_row"), ("4", "YES"), ("5", "bad_row"),
    ]  # fmt: skip
    assert (written[4]["input_status"], result.json["flagged"]) == ("old", 2)
    assert "Row 6: a quote mark" in result.err
    Path("new.jsonl").write_text('{"text": "bad", "n": 1}\nnot json\n{"n": 3}\n{"text": "fine", "more": [1, 2]}\n')
    harness.predict(run, "new.jsonl", out="out.parquet")
    frame = pandas.read_parquet("out.parquet")
    assert (list(frame.status), frame.n[2], frame.more[3]) == (["ok", "bad_row", "bad_row", "ok"], 3, "[1, 2]")


@pytest.mark.parametrize("layout", ["[{0}, {0}]", "\n[\n{0},\n{0}\n]\n"])
def test_a_json_list_is_refused_whole(layout, run, server, cli):
    calls = len(server.bodies)
    Path("new.jsonl").write_text(layout.format('{"text": "bad", "label": "YES"}'))
    assert "new.jsonl is a JSON list" in cli("predict", "r", "new.jsonl", "--out", "out.csv", status=2).err
    assert "new.jsonl is a JSON list" in cli("run", "--model", "api", "--dataset", "new.jsonl", status=2).err
    assert (len(server.bodies), Path("out.csv").exists()) == (calls, False)


def test_a_row_with_nothing_to_judge_gets_no_label_and_costs_no_call(run, server):
    calls = len(server.bodies)
    Path("new.csv").write_text("id,text\n1,bad\nTotal, \n")
    harness.predict(run, "new.csv", out="out.csv")
    assert [(row["predicted"], row["status"]) for row in rows_of("out.csv")] == [("YES", "ok"), ("", "bad_row")]
    assert len(server.bodies) == calls + 1


def test_a_workbooks_numbers_and_dates_stay_what_they_were(run):
    given = [["text", "likes", "share", "seen", "code"], [1984, 7, 0.25, datetime(2024, 5, 1, 8), "007"]]
    book = openpyxl.Workbook()
    for row in given:
        book.active.append(row)
    book.save("new.xlsx")
    harness.predict(run, "new.xlsx", out="out.xlsx")
    assert [list(row[:5]) for row in openpyxl.load_workbook("out.xlsx").active.values] == given


def test_text_stays_text_in_csv_and_xlsx(run):
    texts = ["=1+1", "@x", "two\nlines \x07 _x0041_", "007", "-5"]
    write_table([{"text": text} for text in texts], "new.csv")
    for name in ("out.csv", "out.xlsx"):
        harness.predict(run, "new.csv", out=name)
    assert [row["text"] for row in rows_of("out.csv")] == ["'=1+1", "'@x", *texts[2:]]
    assert {row[0].data_type for row in openpyxl.load_workbook("out.xlsx").active.iter_rows()} == {"s"}
    harness.predict(run, "out.xlsx", out="o.jsonl")
    assert [json.loads(line)["text"] for line in Path("o.jsonl").read_text().splitlines()] == texts


def test_it_replaces_no_file_of_the_users_and_none_with_less(run, server, cli):
    write_table([{"text": f"post {i}"} for i in range(3)], "new.csv")
    command, calls = ("predict", "r", "new.csv", "--out"), len(server.bodies)
    assert "--overwrite" in cli(*command, "table.csv", status=2).err
    assert "the input" in cli(*command, "new.csv", "--overwrite", status=2).err
    assert cli(*command, "out.csv", "--dry-run", "--json").json["requests"] == 3
    assert len(server.bodies) == calls
    cli(*command, "out.csv")
    whole, server.answer = Path("out.csv").read_text(), lambda body: failure(500, headers={"Retry-After": "0"})
    assert "out-incomplete.csv" in cli(*command, "out.csv", "--fresh", status=1).out
    assert Path("out.csv").read_text() == whole


def test_money_and_the_batch_api_are_obeyed(server, cli):
    server.answer = lambda body: "Yes"
    server.configure(prices={"input": 1, "output": 1})
    harness.run("api", posts(2), name="r")
    write_table([{"text": f"new {i}"} for i in range(30)], "new.csv")
    command = ("predict", "r", "new.csv", "--out", "out.csv", "--json")
    first = cli(*command, "--max-cost", 0.01, status=1).json
    assert 0 < first["spent"]["cost"] <= 0.01
    assert len(rows_of("out.csv")) == 30
    assert cli(*command, "--batch").json["counts"] == {"ok": 30}
    assert len(server.batched) == first["counts"]["error"]


def test_after_a_kill_there_is_no_half_file_and_only_calls_in_flight_are_repeated(run, server):
    server.configure(concurrency=4)
    write_table([{"text": f"new number {i}"} for i in range(300)], "new.csv")
    server.bodies.clear()
    with spawn("predict", "r", "new.csv", "--out", "out.csv") as process:
        wait_until(lambda: len(server.bodies) > 100)
        process.kill()
    assert not Path("out.csv").exists()
    assert harness.predict(run, "new.csv", out="out.csv")["counts"] == {"ok": 300}
    assert len(server.bodies) - 4 <= len(set(map(number_of, server.bodies))) == 300
    assert not list(Path().glob(".*.csv"))


def test_memes_without_text_are_read_once_in_a_folder_and_in_a_dataset(run, monkeypatch):
    Path("memes/inner").mkdir(parents=True)
    image = Image.new("RGB", (420, 140), "white")
    ImageDraw.Draw(image).text((20, 40), "a bad joke", "black", ImageFont.load_default(48))
    image.save("memes/inner/a.png")
    picture("memes/blank.png", "white")
    Path("memes/cut.jpg").write_bytes(b"\xff\xd8")
    written = rows_of(harness.predict(run, "memes", out="out.csv")["file"])
    assert [(row["image"], row["text"], row["predicted"] or row["status"]) for row in written] == [
        ("blank.png", "", "NO"), ("cut.jpg", "", "bad_image"), ("inner/a.png", "a bad joke", "YES"),
    ]  # fmt: skip
    monkeypatch.setattr(WordReader, "_words", None)
    table = write_table([{"image": shutil.copy("memes/inner/a.png", "same.png"), "label": 1}])
    assert harness.run("api", table).requests()["1"]["text"] == "a bad joke"


def test_a_saved_system_takes_another_labelled_dataset(run, cli):
    configure("tasks", "rude", classes={"YES": "it is rude", "NO": "it is kind"})
    rows = [{"text": text, "rude": flag} for text, flag in (("bad", 1), ("fine", 1), ("nice", 0))]
    configure("datasets", "other", path=write_table(rows, "other.csv"), tasks={"rude": {}})
    assert cli("run", "--model", "r", "--dataset", "other", "--json").json["accuracy"] == pytest.approx(2 / 3)
    assert "takes no --shots" in cli("run", "--model", "r", "--dataset", "other", "--shots", 1, status=2).err


def test_a_saved_system_is_not_scored_on_the_rows_that_it_was_fitted_on(server):
    server.answer = noisy_answer({})
    fitted = harness.run("api", posts(60), calibrate=True)
    grown = harness.run(fitted, posts(64))
    assert {record.id for record in grown.records} == {record.id for record in fitted.records} | {
        "p60",
        "p61",
        "p62",
        "p63",
    }
