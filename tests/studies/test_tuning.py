import json
from pathlib import Path

import pandas
import pytest
from helpers import configure
from loopback import asked, failure
from noisy_model import noisy_answer, noisy_posts
from random_tasks import SHAPES, arbitrary_answer, random_task

import harness


@pytest.fixture(autouse=True)
def short_rubric():
    configure("tasks", "exist-identification", rubric=["Does it insult anyone?"])


def trials(run):
    return [json.loads(line) for line in (run.folder / "search.jsonl").read_text().splitlines()]


def test_the_better_wording_wins_and_a_second_search_asks_nothing(server, cli):
    server.answer = noisy_answer({"careful content moderator": 3}, usual=0.3)
    command = ("tune", "--model", "api", "--dataset", noisy_posts(), "--name", "best", "--json")
    result, run = cli(*command).json, harness.load_run("best")
    assert "question-moderator" in result["tuning"]["winner"]
    assert result["tuning"]["real_gain"]
    assert result["tuning"]["gain"] == pytest.approx(
        run.metrics["macro_f1"] - harness.load_run(result["tuning"]["default_run"]).metrics["macro_f1"]
    )
    assert min(trial["items"] for trial in trials(run)) < 100 == max(trial["items"] for trial in trials(run))
    assert "What was tried" in Path(result["tuning"]["report"]).read_text()
    calls = len(server.bodies)
    assert cli(*command).json["macro_f1"] == result["macro_f1"]
    again = run.predict(pandas.read_csv("table.csv").query("split == 'test'"))
    assert list(again.p_YES) == pytest.approx(list(run.predictions.p_YES))
    assert len(server.bodies) == calls


def test_changing_every_test_label_changes_nothing_that_is_chosen(server):
    server.answer = noisy_answer({"insult": 1.5, "moderator": 0.8})
    runs = [harness.tune("api", noisy_posts(flip_test=flip), labels=64, name=str(flip)) for flip in (False, True)]
    first, second = ([{**trial, "seconds_per_item": 0} for trial in trials(run)] for run in runs)
    assert first == second
    assert [(p.label, p.probs) for p in runs[0].records] == [(p.label, p.probs) for p in runs[1].records]
    assert runs[0].metrics["accuracy"] == pytest.approx(1 - runs[1].metrics["accuracy"])


def test_with_nothing_to_gain_it_says_so_and_keeps_a_cheap_system(server):
    answer = noisy_answer({}, usual=1)
    server.answer = lambda body: answer({"messages": [{"content": asked(body).partition("\n")[0]}]})
    run = harness.tune("api", noisy_posts())
    assert run.tuning["verdict"].startswith("No real gain")
    assert not any(word in run.tuning["winner"] for word in ("shots", "rubric", "blend"))


@pytest.mark.parametrize("budget", [200, 350])
def test_a_budget_of_requests_or_money_is_kept(budget, server):
    server.answer = noisy_answer({"moderator": 2})
    assert harness.tune("api", noisy_posts(), budget=budget).complete
    assert len(server.bodies) <= budget
    server.configure("paid", model="other", prices={"input": 0, "output": 100})
    server.bodies.clear()
    assert harness.tune("paid", "table.csv", max_cost=budget * 64e-4).complete
    assert len(server.bodies) <= budget


def test_the_verdict_counts_no_candidate_that_was_never_asked(server, cli):
    server.answer = noisy_answer({})
    result = cli("tune", "--model", "api", "--dataset", noisy_posts(), "--budget", 200, "--name", "r", "--json").json
    seen = [trial["items"] for trial in trials(harness.load_run("r"))]
    assert result["tuning"]["candidates"] == len(seen) - seen.count(0) < len(seen)


def test_a_dry_run_and_a_refusal_spend_nothing(server, cli):
    table = noisy_posts()
    assert cli("tune", "--model", "api", "--dataset", table, "--dry-run", "--json").json["requests"] > 60
    assert "The least search" in cli("tune", "--model", "api", "--dataset", table, "--budget", 50, status=2).err
    assert "No prompt template" in cli("tune", "--model", "api", "--dataset", table, "--prompt", "no", status=2).err
    assert server.bodies == []


def test_a_search_that_is_cut_short_goes_on_where_it_stopped(server, cli):
    answer = noisy_answer({"moderator": 2})
    server.answer = lambda body: answer(body) if len(server.bodies) < 150 else failure(401)
    command = ("tune", "--model", "api", "--dataset", noisy_posts())
    assert "not finished" in cli(*command, status=1).err
    server.answer, before = answer, server.bodies[:100]
    server.bodies.clear()
    cli(*command)
    assert not [body for body in before if body in server.bodies]


@pytest.mark.parametrize("own", [0.2, 1.8], ids=["default", "the best prompt shows no definition"])
def test_a_writers_definition_can_win_and_it_sees_errors_of_train_alone(own, server):
    Path("own.j2").write_text("Plainly: {{ item.text }}\nIs it sexist? Answer YES or NO.")
    answer, shown = noisy_answer({"mocks a woman": 3.5, "Plainly": own}, usual=0.2), []

    def writer_too(body):
        if body["model"] != "writer":
            return answer(body)
        shown.append(asked(body))
        return "The answer is YES if it mocks a woman.\nDoes it mention a kitchen?"

    server.answer = writer_too
    server.configure("writer", model="writer")
    run = harness.tune("api", noisy_posts(), writer="writer", prompt="own.j2")
    assert "it mocks a woman" in json.dumps(run.manifest)
    assert run.metrics["auc"] > 0.95
    assert "left out" not in [trial["outcome"] for trial in trials(run) if "definition" in trial["name"]]
    numbers = [int(part.partition(".")[0]) for text in shown for part in text.split("number ")[1:]]
    assert 0 <= min(numbers) <= max(numbers) < 40


def test_a_definition_that_the_prompt_would_not_show_is_refused(server, cli):
    server.answer = noisy_answer({})
    command = ("run", "--model", "api", "--dataset", noisy_posts(4, 4, 4), "--definition", " It mocks  a woman.")
    assert "shows no definition" in cli(*command, "--prompt", "question-bare", status=2).err
    assert server.bodies == []
    assert cli(*command, "--json").json["n"] == 4


@pytest.mark.parametrize("shape", SHAPES[2:4])
def test_any_task_can_be_tuned(shape, server):
    server.answer = arbitrary_answer
    random_task(shape, 1, size=40)
    server.configure("other", model="other")
    assert harness.tune(["api", "other"], "own").complete


def test_a_table_without_splits_is_cut(server):
    server.answer = noisy_answer({})
    pandas.read_csv(noisy_posts()).drop(columns="split").to_csv("flat.csv")
    configure("datasets", "flat", path="flat.csv")
    assert harness.tune("api", "flat", labels=32).metrics["n"] == 20


def test_a_precision_for_a_saved_readout_is_set_on_predictions_made_without_their_own_labels(server):
    server.answer = noisy_answer({"insult": 2.5})
    direct = harness.run("api", table := noisy_posts(), rubric=True, precision=0.6)
    harness.run("api", table, rubric=True, name="saved")
    later = harness.run("saved", table, precision=0.6)
    assert later.manifest["threshold"] == pytest.approx(direct.manifest["threshold"], abs=1e-9)
