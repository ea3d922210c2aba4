import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas
import pytest
from helpers import DEMO, configure, load, picture, posts, write_table
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.core.items import Gold, Item
from harness.core.tasks import Task
from harness.data.dataset import sample


def rows(dataset):
    return [(item.id, item.text, item.gold("identification").label) for item in dataset.items]


CLEAN = [("007", "None", "YES"), ("010", "NA, really", "NO"), ("x", "", "YES")]


@pytest.mark.parametrize(
    "text",
    [
        'id,text,label\n007,None,YES\n010,"NA, really",NO\nx,,YES\n',
        "\ufeffID;Text;LABEL\r\n007;None;Yes\r\n010;NA, really;no\r\nx;;YES\r\n",
        "My memes\n\nid\ttext\tlabel\n007\tNone\tTRUE\n\n010\tNA, really\tFALSE\n\t\t\nx\t\ttrue",
        "label|id|text|notes\n1.0|007|None|a\n0.0|010|NA, really|\n1|x||\n",
        'sep=,\n"id","text","label",,\n"007","None","sexist",,\n"010","NA, really","not sexist",,\n"x","","Sexist",,\n',
    ],
)
def test_tables_as_people_save_them(text):
    Path("t.csv").write_bytes(text.encode())
    assert rows(load("t.csv")) == CLEAN


def test_json_lines_and_parquet():
    frame = pandas.DataFrame(CLEAN, columns=["id", "text", "label"])
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    assert rows(load("t.parquet")) == rows(load("t.jsonl")) == CLEAN


def test_columns_and_label_values_can_be_mapped():
    write_table([{"key": 1, "body": "a", "verdict": "Remove"}, {"key": 2, "body": "b", "verdict": "keep"}])
    columns = {"id": "key", "text": "body", "label": "verdict"}
    configure("datasets", "mine", path="table.csv", columns=columns, labels={"YES": ["remove"], "NO": ["keep"]})
    assert rows(load("mine")) == [("1", "a", "YES"), ("2", "b", "NO")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"id,text,label\n1,a,maybe\n", "row 2: item 1 has the label 'maybe'"),
        (b"id,text,label\n1,a,1\n1,b,0\n", "more than once: 1"),
        (b"id,text,label\n1,a, b,1\n", "row 2: 4 cells under 3 headers"),
        (b'id,text,label\n1,"a,1\n2,b,0\n', "row 2: a quote mark"),
        (b"id,body,label\n1,a,1\n", "no column named text"),
        (b"id,text,label,lang\n1,a,1,en\n2,b,0\n", "row 3: 3 cells under 4 headers"),
        (b"id,text,label,image\n1,a,1,http://127.0.0.1/a.png\n", "never downloaded"),
        (b"id,text,label\n1," + b"a" * 100_001 + b",1\n", "item 1 has 100,001 characters"),
        (b"", "no column named"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_table_is_refused_with_its_cause(content, words, cli):
    Path("t.csv").write_bytes(content)
    message = cli("check", "--dataset", "t.csv", status=2).err
    assert words in message
    assert "t.csv" in message


def test_windows_paths_find_their_images():
    Path("mis fotos").mkdir()
    picture("mis fotos/á.png", "red")
    assert harness.check(posts(1, image=["mis fotos\\á.png"]))["unusable_images"] == []


@pytest.mark.parametrize(("name", "who"), [("exist", "nlp.uned.es"), ("mami", "MIND-Lab")])
def test_missing_gated_data_says_where_to_ask(name, who, cli):
    message = cli("check", "--dataset", name, status=2).err
    assert who in message
    assert f"data/{name}" in message


def test_the_exist_split_is_the_papers():
    ids = [str(first + n) for first, size in ((110001, 2034), (210001, 2010)) for n in range(size)]
    records = {name: {"text": "", "meme": "x.png", "labels_task4": ["YES"] * 3 + ["NO"] * 3} for name in reversed(ids)}
    Path("training.json").write_text(json.dumps(records))
    dataset = load("exist", ".")
    order = np.random.RandomState(42).permutation(4044)
    for split, chosen in (("train", order[:3235]), ("validation", order[3235:3639]), ("test", order[3639:])):
        assert {item.id for item in dataset.of_split(split)} == {ids[i] for i in chosen}
    tie = dataset.items[0].gold("identification")
    assert (tie.label, tie.official, dataset.notes) == ("YES", None, ())


@pytest.mark.parametrize("level", ["all", "all/2025 EXIST", "all/2025 EXIST/Memes/training"])
def test_exist_is_found_from_any_level_and_told_from_tweets(level):
    shutil.copytree(DEMO, "all/2025 EXIST/Memes/training")
    Path("all/2025 EXIST/Tweets").mkdir()
    tweet = {"tweet": "hola", "labels_task1": ["NO"] * 6, "split": "DEV_ES"}
    Path("all/2025 EXIST/Tweets/demo.json").write_text(json.dumps({"300001": tweet}))
    report = harness.check("exist", data=level)
    assert (report["n"], report["unusable_images"]) == (60, [])
    assert "not the MemeWeaver paper's" in report["notes"][0]
    assert [(item.text, item.split) for item in load("exist-tweets", "all").items] == [("hola", "test")]


HEADER = "file_name\tmisogynous\tshaming\tstereotype\tobjectification\tviolence\tText Transcription"


def test_mami_as_released_keeps_every_text(server):
    for name in ("MAMI/TRAINING", "MAMI/test"):
        Path(name).mkdir(parents=True)
    training = ['"Raw" quotes', *(f"meme {i}" for i in range(19))]
    lines = [HEADER, *(f"{i}.jpg\t{i % 2}\t0\t{i % 2}\t0\t0\t{text}" for i, text in enumerate(training))]
    Path("MAMI/TRAINING/training.csv").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    cells = ["None", "NA", "null", "", '"a\ttab and ""quotes"""']
    Path("MAMI/test/Test.csv").write_text(
        "file_name\tText Transcription\n" + "".join(f"{i}.jpg\t{c}\n" for i, c in enumerate(cells))
    )
    Path("MAMI/test_labels.txt").write_text("".join(f"{i}.jpg\t1\t0\t0\t0\t1\n" for i in range(5)))
    dataset = load("mami", ".")
    assert dataset.items[0].text == '"Raw" quotes'
    assert Counter(item.split for item in dataset.items) == {"train": 18, "validation": 2, "test": 5}
    saved = harness.load_run(harness.run("api", "mami", data=".", inputs="text").name).requests()
    assert [row["text"] for row in saved.values()] == ["None", "NA", "null", "", 'a\ttab and "quotes"']


def test_repackaged_mami_keeps_apart_ids_that_two_splits_share():
    for name in ("training_images", "test_images"):
        Path("MAMI_2022_images", name).mkdir(parents=True)
        picture(f"MAMI_2022_images/{name}/15001.jpg", "red")
    picture("MAMI_2022_images/training_images/2.jpg", "blue")
    for split, name in (("train", "15001.jpg"), ("validation", "2.jpg"), ("test", "15001.jpg")):
        Path(f"{split}.tsv").write_text(f"file_name\tlabel\ttext\n{name}\t1\t{split}\n")
    found = [(item.id, item.image.parent.name) for item in load("mami", ".").of_split("all")]
    assert found == [
        ("train/15001.jpg", "training_images"),
        ("2.jpg", "training_images"),
        ("test/15001.jpg", "test_images"),
    ]


def test_check_names_duplicates_across_splits():
    images = [picture(f"{i}.png", colour) for i, colour in enumerate(["red", "red", "blue", "green"])]
    texts = ["a", "b", "Hello https://t.co/1", "hello https://t.co/2"]
    report = harness.check(posts(4, image=images, text=texts, split=["train", "test"] * 2))
    assert report["duplicates_across_splits"] == [
        {"same": "image", "items": ["train/p0", "test/p1"]},
        {"same": "text", "items": ["train/p2", "test/p3"]},
    ]


@given(st.lists(st.tuples(st.sampled_from(["YES", "NO"]), st.sampled_from(["en", "es"])), min_size=1), st.data())
def test_a_sample_is_proportional_nested_and_free_of_file_order(kinds, data):
    items = [
        Item(str(i), "", "test", lang, golds={"identification": Gold(label)}) for i, (label, lang) in enumerate(kinds)
    ]
    size = data.draw(st.integers(1, len(items)))
    chosen = {item.id for item in sample(items, size, Task("identification"))}
    assert len(chosen) == size
    assert chosen == {item.id for item in sample(items[::-1], size, Task("identification"))}
    assert chosen <= {item.id for item in sample(items, size + 1, Task("identification"))}
    for kind, count in Counter(kinds).items():
        assert abs(sum(kinds[int(name)] == kind for name in chosen) - size * count / len(kinds)) < 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[models.smolvlm]\ndtpye = 'float32'", "Did you mean 'dtype'"),
        ("[modles.x]", "Did you mean 'models'"),
        ("[models.smolvlm]\nconcurrency = 0", "models.smolvlm.concurrency"),
        ('[datasets.x]\npath = "C:\\data"', "Windows path"),
    ],
)
def test_a_bad_configuration_names_the_key(text, words, cli):
    Path("harness.toml").write_text(text)
    assert words in cli("check", "--dataset", "demo", status=2).err
