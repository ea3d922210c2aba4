"""Tables as Excel saves them, and files that grow past the limits."""

import csv
import gzip
import io
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from helpers import configure, load, posts
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.data import sheets

TEXTS = ["¿Quién fregará, niña?", "“Así” – más o menos…", "=1+1", "two\nlines", "007"]
ROWS = [("id", "text", "label"), *((f"0{i}", text, i % 2) for i, text in enumerate(TEXTS))]


def read(name):
    return [(item.id, item.text, int(item.gold("identification").label == "YES")) for item in load(name).items]


def as_text(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue()


def workbook(**named):
    book = openpyxl.Workbook()
    for title, rows in named.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_workbook_is_read_whatever_stands_around_its_table():
    assert read(workbook(notes=[("About",)], data=[("My posts",), (), *ROWS, ()])) == ROWS[1:]
    with pytest.raises(harness.InputError, match="more than one sheet: a, b"):
        read(workbook(a=ROWS, b=ROWS[:2]))
    configure("datasets", "mine", path="t.xlsx", sheet="b")
    assert read("mine") == ROWS[1:2]


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ";"), ("utf_16", "\t")])
def test_excels_other_encodings_are_read_and_named(encoding, separator, capsys):
    Path("t.txt").write_bytes(as_text(ROWS, separator).encode(encoding))
    assert read("t.txt") == ROWS[1:]
    assert f"read as {encoding}" in capsys.readouterr().err


@given(
    st.lists(st.text('abc ñé¿¡“”€,"', min_size=1), min_size=1, max_size=5),
    st.sampled_from(["cp1252", "utf_16", "utf_8"]),
)
def test_any_western_text_survives_excels_encodings(texts, encoding):
    rows = [(str(i), f"a{text}", 1) for i, text in enumerate(texts)]
    Path("t.csv").write_bytes(as_text([ROWS[0], *rows]).encode(encoding))
    assert read("t.csv") == rows


def test_an_entry_can_name_its_encoding():
    Path("t.csv").write_bytes("id,text,label\n1,привет,1\n".encode("cp1251"))
    configure("datasets", "mine", path="t.csv", encoding="cp1251")
    assert read("mine") == [("1", "привет", 1)]


def test_predictions_and_captions_go_through_the_same_reader(server):
    file = workbook(data=[("ID", "Prediction", "Caption"), *((f"p{i}", True, "niña") for i in range(4))])
    assert harness.compare([file], dataset=posts())["systems"][0]["accuracy"] == 0.5
    assert harness.run("api", "table.csv", captions=file).complete


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx"])
def test_a_small_file_that_expands_past_the_limit_is_refused(name, monkeypatch):
    rows = [(str(i), "a" * 10_000, 1) for i in range(200)]
    Path("t.csv.gz").write_bytes(gzip.compress(as_text([ROWS[0], *rows]).encode()))
    pyarrow.parquet.write_table(pyarrow.table(list(zip(*rows, strict=True)), names=ROWS[0]), "t.parquet")
    workbook(data=[ROWS[0], *rows])
    assert read(name) == rows
    monkeypatch.setattr(sheets, "MAX_TEXT_FILE_BYTES", 1_000_000)
    assert Path(name).stat().st_size < 100_000
    with pytest.raises(harness.InputError, match="more than the limit of 1,000,000 bytes"):
        read(name)


def test_missing_images_are_counted_and_only_the_first_few_are_printed(server, cli):
    table = posts(500, image=[f"{i}.png" for i in range(500)])
    for output in (
        cli("check", "--dataset", table, status=2),
        cli("run", "--model", "api", "--dataset", table, status=2),
    ):
        assert "500 unusable images" in output.out + output.err
        assert len((output.out + output.err).splitlines()) < 20
    assert len(cli("check", "--dataset", table, "--json", status=2).json["unusable_images"]) == 500
