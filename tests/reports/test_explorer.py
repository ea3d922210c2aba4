"""The list of items in a real browser, against predictions.jsonl. RUN=FOLDER checks a run of your own too."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from loopback import asked
from playwright.sync_api import sync_playwright
from random_tasks import arbitrary_answer

import harness

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
OWN_RUNS = [str(Path(name).absolute()) for name in os.environ.get("RUN", "").split()]


def classes(label):
    return [label] if isinstance(label, str) else label


def values_of(row, labels, several):
    """Worked out from the file alone."""
    gold, said = classes(row["gold"]), classes(row["label"])
    is_yes = [label is not None and "NO" not in label for label in (gold, said)]
    wrong = "wrong class" if is_yes[0] == is_yes[1] else "miss" if is_yes[0] else "false alarm"
    outcome = "no answer" if said is None else "no gold" if gold is None else "right" if said == gold else wrong
    slices = {"language": row.get("lang"), **row.get("slices", {})}
    agreed = max(no := row.get("gold_soft", {}).get("NO", 0), 1 - no)
    return {
        "outcome": [outcome, *["any error"] * (gold is not None and outcome != "right")],
        "gold": ["no gold"] if gold is None else gold + [f"not {n}" for n in labels if several and n not in gold],
        "predicted": (said or ["no answer"]) + [f"not {n}" for n in labels if several and n not in (said or ())],
        "slice": [f"{name}: {value}" for name, value in slices.items()],
        "state": [row["status"]],
        "agreement": ["unanimous" if agreed == 1 else "mostly agree" if agreed > 0.67 else "divided"],
    }


@pytest.mark.parametrize("source", ["identification", "categories", *OWN_RUNS])
def test_every_filter_the_slider_and_the_export_agree_with_the_run(source, server):
    server.answer = lambda body: "I can't help with that." if len(asked(body)) % 23 == 0 else arbitrary_answer(body)
    run = harness.load_run(source) if source in OWN_RUNS else harness.run("api", "demo", task=source, split="all")
    rows = {row["id"]: row for row in map(json.loads, (run.folder / "predictions.jsonl").read_text().splitlines())}
    values = {name: values_of(row, run.task.labels, run.task.multi_label) for name, row in rows.items()}
    result, sent = harness.report(run), run.requests()
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("pageerror", lambda error: pytest.fail(str(error)))
        page.goto(Path(result["report"]).absolute().as_uri())

        def listed():
            return page.evaluate("listed.map((row) => items[row].id)")

        def exported():
            with page.expect_download() as download:
                page.press("#export", "Enter")
            with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
                return list(csv.DictReader(file))

        for name in next(iter(values.values())):
            offered = set(page.locator(f"#{name} option").all_text_contents())
            for value in offered - {"any", "gold in doubt"}:
                page.select_option(f"#{name}", value)
                assert listed() == sorted(key for key in rows if value in values[key][name]) != []
            page.click("#clear")
        for cell in page.locator("#confusion button:enabled").all():
            cell.press("Enter")
            assert len(listed()) == int(cell.text_content())
        page.click("#clear")
        page.select_option("#order", "gold most in doubt first")
        assert listed()[: len(result["suspects"])] == result["suspects"]

        own = [float(word.strip(",")) for word in page.inner_text("#point").split()[6:9:2]]
        assert own == pytest.approx([run.metrics["precision"], run.metrics["recall"]], abs=6e-4)
        scored = [row for row in rows.values() if row["gold"] is not None]
        for threshold in (0.3, 0.6):
            page.fill("#threshold", str(threshold))
            flagged = [row for row in scored if row["probs"] and 1 - row["probs"]["NO"] >= threshold]
            hits, positives = (sum("NO" not in classes(row["gold"]) for row in some) for some in (flagged, scored))
            shown = page.inner_text("#point").replace(",", "").split()
            assert [float(shown[i]) for i in (3, 5, 6)] == pytest.approx(
                [hits / len(flagged), hits / positives, len(flagged)], abs=6e-4
            )

        page.select_option("#order", "most confident first")
        everything = exported()
        assert {
            row["id"]: (row["predicted"], row["status"], row["p_NO"] and float(row["p_NO"])) for row in everything
        } == {
            key: ("|".join(classes(row["label"]) or ()), row["status"], (row["probs"] or {}).get("NO", ""))
            for key, row in rows.items()
        }
        if run.task.binary:
            sure = [float(row[f"p_{row['predicted']}"]) for row in everything if row["p_NO"]]
            assert sure == sorted(sure, reverse=True)
        first = sent[everything[0]["id"]]
        page.fill("#search", word := max(first["text"].split(), key=len).upper())
        assert set(listed()) == {key for key in rows if word.lower() in f"{key} {sent[key]['text']}".lower()}
        page.locator("article input").first.press("Space")
        assert [row["id"] for row in exported()] == [first["id"]]
        page.locator("article summary").first.press("Enter")
        page.wait_for_selector("article pre")
        assert first["requests"][0][-1]["content"][-1] in page.locator("article").first.text_content()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
