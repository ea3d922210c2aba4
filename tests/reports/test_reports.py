import csv
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import CASES, DEMO, configure, picture, posts, write_table
from loopback import asked, completion, images_of
from playwright.sync_api import sync_playwright

import harness

HOSTILE = ["<script>window.ran = 1</script>", "=1+1", "a | b", r"\input{x} $5 & 100% ☃"]


def predictions(name, right, count=100, order=1):
    rows = [{"id": f"p{i}", "label": ("YES", "NO")[(i + (i >= right)) % 2]} for i in range(count)]
    return write_table(rows[::order], name)


def test_the_test_is_paired_and_row_order_is_irrelevant(cli):
    files = predictions("a.csv", 60), predictions("b.csv", 68, order=-1)
    result = cli("compare", *files, "--dataset", posts(100), "--out", "out", "--json").json
    (pair,) = result["pairs"]
    assert pair["mcnemar_p"] == pytest.approx(0.0078, abs=5e-5)
    assert pair["difference"] == pytest.approx(-0.08)
    assert pair["p_value"] == pytest.approx(pair["mcnemar_p"])
    assert result["verdict"].startswith("b.csv has the best Macro-F1, 0.680, against 0.600 for a.csv; the gap is sig")
    assert Path("out/report.html").is_file()


def test_runs_on_different_items_or_golds_are_refused_with_the_difference(server, cli):
    harness.run("api", posts(6), name="six")
    harness.run("api", posts(4), name="four")
    harness.run("api", posts(4, label=["YES", "YES", "YES", "NO"]), name="relabelled")
    assert "p4, p5" in cli("compare", "six", "four", status=2).err
    assert "p1" in cli("compare", "four", "relabelled", status=2).err
    assert cli("compare", "six", "four", "--common", "--json").json["n"] == 4


def test_an_imported_submission_scores_as_it_does_alone_and_cannot_leave_items_out():
    gold = CASES / "exist" / "golds" / "EXIST2025_training_task2_1_gold_hard.json"
    partial = CASES / "exist" / "runs" / "task2_1_hard_example_1"
    settings = {"dataset": "exist", "data": CASES / "exist", "split": "all", "metric": "icm"}
    with pytest.raises(harness.InputError, match="7 items of the all split of exist are not in"):
        harness.compare([partial], **settings)
    rows = {row["id"]: row for row in json.loads(partial.read_text())}
    ids = json.loads((CASES / "exist" / "EXIST2025_training.json").read_text())
    Path("whole").write_text(json.dumps([rows.get(i, {"test_case": "EXIST2025", "id": i, "value": "NO"}) for i in ids]))
    assert harness.compare(["whole"], **settings)["systems"][0]["icm"] == pytest.approx(
        harness.score(gold, "whole")["icm"]
    )


def test_published_figures_stand_only_beside_the_same_split(server):
    rows = [{"file_name": f"{i}.jpg", "label": i % 2, "text": "same"} for i in range(1000)]
    Path("mami").mkdir()
    Path("mami/test.tsv").write_text("\n".join(["\t".join(rows[0]), *("\t".join(map(str, r.values())) for r in rows)]))
    whole, part = (harness.run("api", "mami", data="mami", inputs="text", limit=limit) for limit in (None, 10))
    assert "MemeWeaver (published)" in Path(harness.compare([whole], published=True)["report"]).read_text()
    with pytest.raises(harness.InputError, match="Published figures exist only"):
        harness.compare([part], published=True)


@pytest.fixture
def hostile(server):
    """Two runs that disagree on every meme, with markup in their texts, answers and names."""
    table = posts(4, text=HOSTILE, lang=["en", "es"] * 2, image=[picture(f"{i}.png", (60 * i, 0, 0)) for i in range(4)])
    runs = []
    for name, label in {"=1+1 | $x_{}^#%&": "SEXIST", "<img src=x onerror=ran=1>": "NO"}.items():
        server.answer = lambda _, label=label: f"{label}. {HOSTILE[0]}"
        runs.append(harness.run("api", table, name=name, fresh=True))
    Path(file := r"\input{x} ☃.csv").write_text("id,label\n" + "".join(f"p{i},YES\n" for i in range(4)))
    return [*runs, file]


def test_names_stay_text_in_tables(hostile):
    harness.compare(hostile, out="out")
    names = [row[0] for row in csv.reader(Path("out/tables/scores.csv").read_text().splitlines())]
    assert "'=1+1 | $x_{}^#%&" in names
    rows = [line for line in Path("out/tables/scores.md").read_text().splitlines() if line.startswith("|")]
    assert len({row.replace(r"\|", "").count("|") for row in rows}) == 1
    assert "<img" not in "".join(rows).replace(r"\<", "")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.pdf
def test_the_latex_tables_compile(hostile):
    harness.compare(hostile, out="out")
    tables = "".join(rf"\input{{{path.as_posix()}}}" for path in Path("out/tables").glob("*.tex"))
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{tables}"
        r"\includegraphics{out/figures/intervals.pdf}\end{document}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]


def test_one_flag_leaves_all_content_out(hostile, cli):
    cli("compare", *(run.name for run in hostile[:2]), "--no-content", "--out", "out")
    written = b"".join(path.read_bytes() for path in Path("out").rglob("*.*"))
    assert not [text for text in (b"window.ran", b"a | b", b"image/jpeg", b"content-notice") if text in written]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_the_report_filters_blurs_and_runs_nothing_of_the_datas(hostile):
    report = Path(harness.compare(hostile)["report"]).absolute()
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(report.as_uri())

        def visible():
            return page.locator("article:visible .text").all_text_contents()

        def blur():
            return page.locator(".meme img").first.evaluate("image => getComputedStyle(image).filter")

        assert (visible(), page.evaluate("window.ran"), fetched) == (HOSTILE, None, [report.as_uri()])
        assert "may not be redistributed" in page.locator("body > :first-child").text_content()
        page.locator("article summary").first.click()
        assert "blur" in blur()
        page.locator(".meme").first.click()
        assert blur() == "none"
        page.select_option("#slice", "language: es")
        assert visible() == HOSTILE[1::2]
        page.fill("#search", "INPUT")
        assert visible() == HOSTILE[3:]
        page.select_option("#system", label=hostile[1].name)
        page.select_option("#outcome", "any error")
        assert visible() == []
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.pdf
def test_an_ablation_finds_the_factor_that_matters_shares_work_and_resumes(server, cli):
    memes = json.loads((DEMO / "demo.json").read_text()).values()
    votes = {meme["text"]: next(v for k, v in meme.items() if k.startswith("labels_")).count("YES") for meme in memes}

    def right_only_with_text(body):
        sexist = any(count >= 3 for text, count in votes.items() if f": {text}\n" in asked(body))
        return completion("Yes", {"Yes": 0.8, "No": 0.2}) if sexist else completion("No", {"No": 0.9})

    server.answer = right_only_with_text
    server.configure(prices={"input": 1, "output": 1})
    configure("grids", "g", dataset="demo", model="api", inputs=["image", "image+text"], shots=[0, 2], seed=[0, 1])
    plan = cli("ablate", "g", "--dry-run", "--json").json
    assert (len(plan["cells"]), server.bodies) == (6, [])
    assert plan["estimated_cost"] > 0
    result = cli("ablate", "g", "--json").json
    assert len(server.bodies) == plan["requests"]
    assert all(images_of(body["messages"][-1]) for body in server.bodies)
    effects = {effect["factor"]: effect for effect in result["effects"]}
    assert effects["inputs"]["interval"][0] > 0.3
    assert effects["shots"]["effect"] == 0
    assert (result["best"]["validation"], result["best"]["test"]) == (1, 1)
    assert [spread["seeds"] for spread in result["seed_spread"]] == [2, 2]
    assert "Chosen on validation" in cli("ablate", "g").out
    assert len(server.bodies) == plan["requests"]
    assert sorted(run["macro_f1"] == 1 for run in cli("list", "--json").json["runs"]) == [False] * 3 + [True] * 3


def test_the_best_cell_is_chosen_on_validation_not_on_test(server):
    def right_on_one_split_only(body):
        number = int(asked(body).partition("number ")[2][0])
        return ("SEXIST", "NON-SEXIST")[(number + (number < 4) + body["max_completion_tokens"]) % 2]

    server.answer = right_on_one_split_only
    configure("grids", "g", dataset=posts(8, split=["validation"] * 4 + ["test"] * 4), model="api", max_tokens=[10, 11])
    best = harness.ablate("g")["best"]
    assert (best["name"], best["validation"], best["test"]) == ("max_tokens 11", 1, 0)
    assert harness.ablate("g")["verdict"].startswith("Chosen on validation: 'max_tokens 11'")


def test_a_grids_metric_is_checked_before_any_call(server, cli):
    configure("grids", "g", dataset=posts(), model="api", max_tokens=[10, 11], metric="icm_soft")
    assert "ICM-Soft has no value on these items" in cli("ablate", "g", status=2).err
    assert server.bodies == []


def test_a_predictions_table_may_spell_its_header_and_numbers_otherwise():
    Path("theirs.csv").write_text("ID;Label;P Yes\np0;1.000000e+00;0,9\np1;0E+00;0,2\n")
    system = harness.compare(["theirs.csv"], dataset=posts(2))["systems"][0]
    assert (system["accuracy"], system["auc"]) == (1, 1)
