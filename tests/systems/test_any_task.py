import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from helpers import TINY_CLIP, configure, posts
from loopback import asked
from random_tasks import SHAPES, arbitrary_answer, random_task
from sklearn import metrics

import harness
from harness.core.tasks import classes_of


def assert_predicts_the_same(run, rows):
    """From a copy of its folder, with the dataset gone."""
    shutil.copytree(run.folder, copy := Path("elsewhere", run.name))
    Path("table.csv").rename("gone.csv")
    frame = pandas.DataFrame(
        [{k: row[k] for k in ("id", "text", "image") if k in row} for row in rows if row["split"] == "test"]
    )
    again, columns = harness.load_run(copy).predict(frame), [f"p_{name}" for name in run.task.labels]
    Path("gone.csv").rename("table.csv")
    assert list(again.predicted) == list(run.predictions.label)
    assert again[columns].to_numpy() == pytest.approx(run.predictions[columns].to_numpy(), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", SHAPES)
def test_metrics_equal_scikit_learns_and_a_saved_system_predicts_the_same(shape, seed, server):
    server.answer, rows = arbitrary_answer, random_task(shape, seed)
    options = ({}, {"shots": 2, "calibrate": True}, {"cascade": False, "calibrate": True})[seed]
    run = harness.run("api", "own", **options)
    labels = run.task.labels
    gold, said = (
        np.array([[name in classes_of(label) for name in labels] for label in column])
        for column in ([r.gold.label for r in run.records], [r.label for r in run.records])
    )
    chances, seen = run.predictions[[f"p_{name}" for name in labels]].to_numpy(), (gold | said).any(0)
    areas = [metrics.roc_auc_score(g, p) for g, p in zip(gold.T, chances.T, strict=True) if 0 < g.mean() < 1]
    assert run.metrics["accuracy"] == pytest.approx(metrics.accuracy_score(gold, said))
    assert run.metrics["macro_f1"] == pytest.approx(metrics.f1_score(gold[:, seen], said[:, seen], average="macro"))
    assert run.metrics["auc"] == pytest.approx(areas[0] if run.task.binary else np.mean(areas))
    assert_predicts_the_same(run, rows)


@pytest.mark.parametrize("shape", SHAPES)
def test_training_blending_comparing_and_ablating_take_any_task(shape, server):
    server.answer, rows = arbitrary_answer, random_task(shape, 0, images=True)
    configure("models", "memeweaver", model=str(TINY_CLIP), dtype="float32")
    trained = harness.run(**harness.train("memeweaver", "own", frozen=True, graph=False, epochs=2)["run"])
    prompted = harness.run("api", "own", calibrate=True, shots=2)
    for run in (trained, prompted, blended := harness.blend([trained, prompted])):
        assert_predicts_the_same(run, rows)
    assert len(harness.compare([trained, prompted, blended])["pairs"]) == 3
    configure("grids", "g", model="api", dataset="own", shots=[0, 2])
    assert harness.ablate("g")["best"]["validation"] is not None


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("prompt", ["question", "table"])
def test_a_prompt_holds_the_tasks_meanings_and_no_others(shape, prompt):
    random_task(shape, 0)
    sent = json.dumps(harness.plan("gpt-6-luna", "own", prompt=prompt, cascade=False)["request"])
    assert "it is classa" in sent
    assert "sexis" not in sent.lower()


def test_all_tasks_are_the_separate_runs_in_one_table(server, cli):
    server.answer = arbitrary_answer
    together = harness.run("api", "demo", task="all", name="x")
    calls = len(server.bodies)
    for run in together:
        assert harness.run("api", "demo", task=run.task.name).records == run.records
    assert [run.name for run in together] == ["x_identification", "x_intention", "x_categories"]
    assert len(server.bodies) == calls == len({json.dumps(body) for body in server.bodies})
    assert "intention" in cli("run", "--model", "api", "--dataset", "demo", "--task", "all").out


def test_a_frame_a_function_and_a_templates_text(server):
    frame = pandas.DataFrame({"text": ["bad one", "fine one", "bad too"], "label": [1, 0, 0]})
    seen = []
    run = harness.run(lambda item: seen.append(item) or 0.8 * ("bad" in item.text), frame)
    assert (list(run.predictions.label), run.metrics["accuracy"]) == (["YES", "NO", "YES"], pytest.approx(2 / 3))
    assert not any(hasattr(seen[0], name) for name in ("golds", "votes", "label"))
    with pytest.raises(harness.InputError, match="gave 'maybe' for item 1"):
        harness.run(lambda item: "maybe", frame)
    server.answer = lambda body: "YES"
    assert harness.run("api", frame, template="Spam? {{ item.text }} Say YES or NO.").complete
    assert "Spam? bad one Say YES or NO." in map(asked, server.bodies)


@pytest.mark.parametrize("change", [{"base_url": "https://elsewhere.invalid/v1"}, {"api_key_env": "HOME"}])
def test_a_saved_system_chooses_no_address_or_key(change, server):
    server.answer = lambda body: "Yes"
    run = harness.run("api", posts())
    saved = json.loads((path := run.folder / "system" / "system.json").read_text())
    saved["models"]["api"] |= change
    path.write_text(json.dumps(saved))
    frame = pandas.DataFrame({"text": ["new"]})
    assert list(run.predict(frame).predicted) == ["YES"]  # through the user's own entry
    Path("harness.toml").unlink()
    with pytest.raises(harness.InputError, match="needs an entry"):
        run.predict(frame)
