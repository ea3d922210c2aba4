"""Nothing of a user's is replaced, deleted, staged or let loose on the terminal."""

import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import CASES, configure, posts
from loopback import failure, number_of

import harness


def planted(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")
    return lambda: all(Path(name).read_text() == "mine" for name in names)


def test_a_report_removes_only_what_an_earlier_report_listed(server):
    runs = [harness.run("api", posts(), seed=seed) for seed in (0, 1)]
    intact = planted("out/tables/scores.xlsx", "out/figures/roc.png", "out/notes.txt")
    harness.compare(runs, out="out")
    edited = planted("out/tables/pairs.tex")
    harness.compare(runs[:1], out="out", overwrite=True)
    assert intact()
    assert edited()
    assert not Path("out/tables/pairs.md").exists()


@pytest.mark.parametrize("name", ["out/report.html", "out/tables/scores.csv", "out/figures"])
def test_a_report_replaces_no_file_of_a_users(name, server):
    run, intact = harness.run("api", posts()), planted(name)
    configure("grids", "g", dataset="table.csv", model="api", max_tokens=[10, 11])
    for work in (lambda: harness.compare([run], out="out"), lambda: harness.ablate("g", out="out")):
        with pytest.raises(harness.InputError, match="did not write"):
            work()
    assert (intact(), len(server.bodies)) == (True, 4)


def test_an_ablation_of_fewer_items_or_with_errors_leaves_the_full_report(server):
    configure("grids", "g", dataset=posts(), model="api", max_tokens=[10, 11])
    full = Path(harness.ablate("g")["report"])
    page, limited = full.read_bytes(), harness.ablate("g", limit=2)["report"]
    server.answer = lambda body: failure(400) if number_of(body) else "Yes"
    assert len({str(full), limited, harness.ablate("g", fresh=True)["report"]}) == 3
    assert full.read_bytes() == page


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["metrics.json", "manifest.json", "notes.txt"])
def test_a_run_never_goes_into_a_folder_that_is_not_one(name, overwrite, server):
    intact = planted(f"results/mine/{name}", f"results/api_table/{name}")
    with pytest.raises(harness.InputError, match="exists and is not a run"):
        harness.run("api", posts(), name="mine", overwrite=overwrite)
    assert not server.bodies
    assert harness.run("api", "table.csv", overwrite=overwrite).name.startswith("api_table_")
    assert intact()


def test_runs_and_checkpoints_never_replace_each_other(server):
    shutil.copytree(CASES / "format-1" / "checkpoint", "results/trained")
    with pytest.raises(harness.InputError, match="is not a run"):
        harness.run("api", posts(), name="trained", overwrite=True)
    run = harness.run("api", "table.csv")
    with pytest.raises(harness.InputError, match="is not a checkpoint"):
        harness.train("memeweaver", "demo", backbone=CASES / "memeweaver" / "backbone", out=run.folder, overwrite=True)


def test_a_run_with_fewer_answers_goes_beside_one_with_more(server):
    runs = []
    for answered in (3, 1):
        server.answer = lambda body, answered=answered: "Yes" if number_of(body) < answered else failure(400)
        runs.append(harness.run("api", posts(), name="r", fresh=True))
    assert runs[0].folder != runs[1].folder
    assert harness.load_run("r").metrics["counts"]["ok"] == 3


def test_good_captions_are_never_replaced_by_less(server):
    def caption(**options):
        return harness.caption("api", "demo", out="c.csv", **{"limit": 4} | options)["file"]

    server.answer = lambda _: "A face."
    good = Path(caption()).read_bytes()
    server.answer = lambda _: failure(400)
    assert caption(fresh=True) == caption(fresh=True, overwrite=True) == "c-incomplete.csv"
    with pytest.raises(harness.InputError, match="captions for other items too"):
        caption(limit=2)
    assert Path("c.csv").read_bytes() == good
    server.answer = lambda _: "A drawing."
    assert "A drawing." in Path(caption(prompt="caption-b")).read_text()
    Path("c.csv").write_bytes(good.replace(b"A face.", b"Corrected by hand.", 1))
    with pytest.raises(harness.InputError, match="may have been edited"):
        caption()


def test_an_export_leaves_a_users_files_alone(server):
    Path("test.csv").write_text("file_name\ttext\n1.jpg\tbad\n")
    run = harness.run("api", "mami", data="test.csv", inputs="text", split="challenge")
    intact = planted("submissions/mami_Us.zip", "submissions/mami_Us/task-notes.txt")
    with pytest.raises(harness.InputError, match="did not write"):
        harness.export([run], "Us")
    assert intact()
    harness.export([run], "Us", overwrite=True)
    assert Path("submissions/mami_Us/task-notes.txt").read_text() == "mine"


@pytest.mark.parametrize("with_init", [True, False])
def test_git_stages_nothing_that_holds_dataset_content(with_init, server, folder):
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("my-own-rule")
    table = Path(posts(text=[f"gated words, number {i}" for i in range(4)]))
    Path("data").mkdir()
    table = table.rename("data/t.csv" if with_init else folder.parent / "t.csv")
    if with_init:
        harness.init()
    runs = []
    for seed, label in enumerate(("Yes", "No")):
        server.answer = lambda _, label=label: f"{label}. It says gated words."
        runs.append(harness.run("api", table, seed=seed, fresh=True))
    for out in (None, "elsewhere", "."):
        harness.compare(runs, out=out)
    for out in (None, "my captions.csv"):
        harness.caption("api", table, prompt="translate", out=out)
    subprocess.run(["git", "add", "-A"], check=True)
    found = subprocess.run(["git", "grep", "--cached", "-l", "gated words"], capture_output=True, text=True)
    assert (found.stdout, found.returncode) == ("", 1)
    assert Path(".gitignore").read_text().startswith("my-own-rule\n")


@pytest.mark.parametrize("status", [200, 400, 401])
def test_terminal_escapes_are_printed_as_text(status, server, cli):
    escape = "\x1b]0;title\x07\x9b2J"
    server.answer = lambda _: escape if status == 200 else failure(status, escape)
    output = cli("run", "--model", "api", "--dataset", posts(1), status=2 if status == 401 else 1)
    assert "title" in output.err
    assert not set("\x1b\x07\x9b") & set(output.out + output.err)


def test_a_damaged_store_or_foreign_manifest_is_named(server, cli):
    harness.run("api", posts(200), name="good")
    for name, text in (("a", '{"format": 1}'), ("b", "[]"), ("c", "not JSON")):
        planted(f"results/{name}/metrics.json")
        Path(f"results/{name}/manifest.json").write_text(text)
    listed = cli("list", "--json")
    assert [run["name"] for run in listed.json["runs"]] == ["good"]
    assert listed.err.count("manifest.json") == 3
    store = Path(".harness/replies.sqlite")
    whole = store.read_bytes()
    for kept in (0, 4096):
        store.write_bytes(whole[:kept] + b"x" * (len(whole) - kept))
        message = cli("run", "--model", "api", "--dataset", "table.csv", status=2).err
        assert "replies.sqlite is damaged" in message
        assert "Move it away" in message
