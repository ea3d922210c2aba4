import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import DEMO, configure, labels, load, picture, posts, write_table
from loopback import asked, completion, failure, files_of, images_of, text_of
from stand_ins import hashed_answer

import harness
from harness.support.files import derived_seed


def examples_of(run):
    return {name: row["examples"][0] for name, row in run.requests().items()}


def test_examples_are_unanimous_balanced_training_memes_in_their_own_turns(server):
    run = harness.run("api", "demo", shots=4, select="agreement")
    by_bytes = {item.image.read_bytes(): item for item in load("demo").items}
    for body in server.bodies:
        system, *turns = body["messages"]
        assert "criticises sexist behaviour" in system["content"]
        assert [turn["role"] for turn in turns] == ["user", "assistant"] * 4 + ["user"]
        *shots, target = [by_bytes[data] for turn in turns[::2] for data in files_of(turn)]
        assert [shot.id for shot in shots] == examples_of(run)[target.id]
        assert {(s.split, s.lang, len(set(s.votes["identification"]))) for s in shots} == {("train", target.lang, 1)}
        answers = [text_of(turn) for turn in turns[1::2]]
        assert answers == [{"YES": "Yes", "NO": "No"}[s.gold("identification").label] for s in shots]
        assert answers.count("Yes") == 2
    assert len(server.bodies) == 24


def test_example_images_arrive_in_order(server):
    colours = {"p0": (255, 0, 0), "p1": (0, 255, 0), "p2": (0, 0, 255)}
    table = posts(3, image=[picture(f"{name}.png", c) for name, c in colours.items()], split=["train", "train", "test"])
    order = [*examples_of(harness.run("api", table, shots=2))["p2"], "p2"]
    seen = [[image.getpixel((0, 0)) for image in images_of(turn)] for turn in server.bodies[0]["messages"][::2]]
    assert seen == [[colours[name]] for name in order]


@pytest.mark.parametrize("select", ["agreement", "similar", "random"])
@pytest.mark.parametrize("split", ["train", "all"])
def test_an_item_is_never_its_own_example(select, split, server):
    chosen = examples_of(harness.run("api", "demo", shots=2, select=select, split=split))
    assert all(len(examples) == 2 and name not in examples for name, examples in chosen.items())


def test_duplicates_of_an_item_are_kept_out_of_its_examples(server):
    table = posts(
        7,
        text=["other words", "b", "Look https://t.co/a", "d", "e", "f", "LOOK https://t.co/b"],
        image=[picture(f"{i}.png", (40 * (i % 6), 0, 0)) for i in range(7)],
        split=["train"] * 6 + ["test"],
    )
    for seed in range(5):
        examples = examples_of(harness.run("api", table, shots=2, seed=seed, inputs="text"))["p6"]
        assert "p4" in examples
    with pytest.raises(harness.InputError, match=r"needs 2 examples of YES.*has 1 that are not duplicates"):
        harness.run("api", table, shots=4)


def test_when_unanimous_examples_run_out_the_next_best_follow(server):
    by_id = {item.id: item for item in load("demo").of_split("train")}
    votes = sorted((item.votes["identification"].count("YES") for item in by_id.values()), reverse=True)
    wanted = min(votes.count(6) + 1, 10)
    (examples,) = examples_of(harness.run("api", "demo", shots=2 * wanted, limit=1)).values()
    assert (
        sorted((by_id[name].votes["identification"].count("YES") for name in examples), reverse=True)[:wanted]
        == votes[:wanted]
    )


def test_similar_retrieves_neighbours_in_meaning(server):
    texts = ["I adore my kitten", "Cats sleep all day", "The stock market fell", "Banks raised interest rates"]
    table = posts(6, text=[*texts, "Mi gato es precioso", "Sube la inflación"], split=["train"] * 4 + ["test"] * 2)
    chosen = examples_of(harness.run("api", table, shots=2, select="similar"))
    assert {name: sorted(examples) for name, examples in chosen.items()} == {"p4": ["p0", "p1"], "p5": ["p2", "p3"]}


def test_agreement_without_votes_says_why(server):
    with pytest.raises(harness.InputError, match="no individual annotators' votes"):
        harness.run("api", posts(3, split=["train", "train", "test"]), shots=2, select="agreement")


@pytest.mark.parametrize("task", ["identification", "intention", "categories"])
def test_changing_test_labels_changes_no_prediction(task, server):
    server.answer = hashed_answer
    shutil.copytree(DEMO, "copy")
    records = json.loads(Path("copy/demo.json").read_text())
    ids = [item.id for item in load("demo").of_split("test")]
    votes = [{key: value for key, value in records[name].items() if key.startswith("labels")} for name in ids]
    for name, other in zip(ids, reversed(votes), strict=True):
        records[name] |= other
    Path("copy/demo.json").write_text(json.dumps(records))
    first, second = (
        harness.run("api", "demo", data=data, task=task, shots=2, calibrate=True) for data in (DEMO, "copy")
    )
    assert [r.gold for r in first.records] != [r.gold for r in second.records]
    assert [(r.label, r.probs) for r in first.records] == [(r.label, r.probs) for r in second.records]
    assert first.metrics["counts"]["ok"] == 24


@pytest.mark.parametrize("calibrate", [False, True])
def test_the_three_subtasks_never_contradict_each_other(calibrate, server):
    server.answer = hashed_answer
    runs = [
        harness.run("api", "demo", task=task, calibrate=calibrate)
        for task in ("identification", "intention", "categories")
    ]
    for first, intention, categories in zip(*(run.records for run in runs), strict=True):
        assert (first.label == "NO") == (intention.label == "NO") == (categories.label == ("NO",))
        if not calibrate:
            assert intention.probs["DIRECT"] + intention.probs["JUDGEMENTAL"] == pytest.approx(first.probs["YES"])
            assert max(list(categories.probs.values())[:-1]) < first.probs["YES"]
    assert {"YES", "NO"} == set(labels(runs[0]))
    assert runs[0].metrics["protocols"]["official"]["n"] < runs[0].metrics["protocols"]["memeweaver"]["n"]


def is_caption_request(body):
    return body["max_completion_tokens"] == 512


def test_pipeline_b_classifies_captions_and_never_a_refusal(server):
    server.configure("reader", vision=False, model="reader")
    answers = {
        (255, 0, 0): "A red square.",
        (0, 128, 0): "I'm sorry, I can't describe this.",
        (0, 0, 255): failure(400),
    }
    server.answer = lambda b: (
        answers[images_of(b["messages"][0])[0].getpixel((0, 0))] if is_caption_request(b) else "YES"
    )
    table = posts(3, image=[picture(f"{colour}.png", colour) for colour in ("red", "green", "blue")])
    assert labels(harness.run("reader", table, prompt="pipeline-b", caption_model="api")) == ["YES", "refused", "error"]
    (classified,) = [body for body in server.bodies if body["model"] == "reader"]
    assert "A red square." in asked(classified)
    assert "post number" not in asked(classified)


def test_captions_are_written_reused_and_brought_in(server, cli):
    server.answer = lambda body: f"=1+{derived_seed(body)}" if is_caption_request(body) else "SEXIST"
    cli("caption", "--model", "api", "--dataset", "demo", "--split", "test", "--prompt", "caption-b", "--out", "c.csv")
    with open("c.csv", newline="") as file:
        assert all(row["caption"].startswith("'=1+") for row in csv.DictReader(file))
    harness.run("api", "demo", caption="b")
    assert len(server.bodies) == 48
    assert "Description of the meme: =1+" in asked(server.bodies[-1])
    assert harness.run("api", "demo", captions="c.csv").manifest["spent"]["requests"] == 0
    with pytest.raises(harness.InputError, match=r"c\.csv has no caption for 24 items"):
        harness.run("api", "demo", captions="c.csv", split="train")


def test_only_foreign_text_is_translated(server):
    server.answer = lambda body: "Good morning" if "Translate" in asked(body) else "SEXIST"
    run = harness.run("api", posts(2, text=["Buenos días", "Hello"], lang=["es", "en"]), translate_model="api")
    assert len(server.bodies) == 3
    assert "Post: Good morning" in run.requests()["p0"]["requests"][0][0]["content"][0]


@pytest.mark.parametrize(
    ("answer", "share", "irregular"),
    [
        ("[YES], [YES], [NO], [YES], [YES], [NO]", 4 / 6, 0),
        ("[YES] [NO] [NO] [NO]", 1 / 4, 2),
        ("[NO]" * 6 + "[YES]", 0, 2),
    ],
)
def test_a_panels_votes_become_shares(answer, share, irregular, server):
    server.answer = lambda _: answer
    run = harness.run("api", "demo", prompt="six-annotators", limit=2)
    assert run.records[0].probs["YES"] == pytest.approx(share)
    assert run.metrics["flags"]["irregular_votes"] == irregular


@pytest.mark.parametrize(
    ("task", "answer", "shares"),
    [
        ("intention", "[DIRECT]" * 4 + "[JUDGEMENTAL]" * 2, {"DIRECT": 2 / 6, "JUDGEMENTAL": 1 / 6, "NO": 0.5}),
        (
            "categories",
            "[OBJECTIFICATION, SEXUAL-VIOLENCE]" * 2 + "[OBJECTIFICATION]" * 4,
            {"OBJECTIFICATION": 0.5, "SEXUAL-VIOLENCE": 1 / 6},
        ),
    ],
)
def test_a_panel_answers_the_other_subtasks(task, answer, shares, server):
    server.answer = lambda body: "[YES][NO]" * 3 if "from YES, NO" in asked(body) else answer
    (record,) = harness.run("api", "demo", prompt="six-annotators", task=task, limit=1).records
    assert {name: record.probs[name] for name in shares} == pytest.approx(shares)


def test_panel_variants_show_the_items_own_annotators(server):
    for prompt in ("six-annotators-study", "six-annotators-study-gender"):
        harness.run("api", "demo", prompt=prompt, limit=1)
    first = load("demo").select("test", 1)[0].annotators[0]
    assert f"1. {first.study_level}\n" in asked(server.bodies[0])
    assert f"1. {first.study_level}, {'female' if first.gender == 'F' else 'male'}\n" in asked(server.bodies[1])


def test_personas_vote(server):
    server.answer = lambda body: "SEXIST" if "a woman, aged" in asked(body) else "NON-SEXIST"
    assert harness.run("api", "demo", personas=True, limit=1).records[0].probs["YES"] == 0.5
    assert len(server.bodies) == 6


def test_samples_of_neighbouring_seeds_share_no_seed(server):
    for seed in (1, 2):
        harness.run("api", posts(2), samples=3, seed=seed)
    assert len({body["seed"] for body in server.bodies}) == 12
    assert {body["temperature"] for body in server.bodies} == {1}


def test_annotators_are_ranked_and_a_run_is_matched_to_groups(server, cli):
    votes = (["YES"] * 5 + ["NO"], ["NO"] * 4 + ["YES"] * 2)
    people = {"annotators": list("abcdef"), "gender_annotators": list("FFFMMM"), "split": "DEV"}
    Path("t.json").write_text(
        json.dumps({str(i): {"tweet": str(i), "labels_task1": v, **people} for i, v in enumerate(votes)})
    )
    run = harness.run("api", "exist-tweets", data="t.json")
    report = cli("annotators", "--run", run.name, "--json").json
    assert [(row["id"], row["agreement"]) for row in report["annotators"]][3:] == [("d", 1), ("e", 0.5), ("f", 0)]
    assert {row["group"]: row["agreement"] for row in report["groups"]} == pytest.approx({"F": 3 / 6, "M": 4 / 6})
    assert "accuracy" in cli("annotators", "--run", run.name).out


@pytest.fixture
def voted(server):
    """600 tweets, and models that know their vote shares in part. 'sure' is overconfident; 'noise' knows nothing."""
    generator = np.random.default_rng(0)
    truth, errors = generator.normal(size=(2, 600))
    records = {
        str(i): {
            "tweet": f"number {i}.",
            "split": "DEV" if i < 300 else "TRAIN",
            "labels_task1": np.where(generator.random(6) < 1 / (1 + np.exp(-1.5 * value)), "YES", "NO").tolist(),
        }
        for i, value in enumerate(truth)
    }
    Path("t.json").write_text(json.dumps(records))

    def answer(body):
        i = int(asked(body).partition("number ")[2].partition(".")[0])
        logit = 4 * errors[-i] if body["model"] == "noise" else 4 * (truth[i] + errors[i] / 2) + 3
        chance = float(np.clip(1 / (1 + np.exp(-logit)), 1e-9, 1 - 1e-9))
        top = {"YES": chance, "NO": 1 - chance} if chance >= 0.5 else {"NO": 1 - chance, "YES": chance}
        return completion(next(iter(top)), top if body["model"] != "labels" else None)

    server.answer = answer
    for name in ("sure", "noise", "labels"):
        server.configure(name, model=name)
    configure(
        "datasets", "voted", format="exist", subject="tweet", path="t.json", train_share=0.2, validation_share=0.7
    )
    return lambda model: harness.run(model, "voted", calibrate=True)


@pytest.mark.parametrize("model", ["sure", "labels"])
def test_calibration_beats_the_raw_output_and_the_constant(model, voted):
    metrics = voted(model).metrics
    rivals = metrics["uncalibrated"]["icm_soft_norm"], metrics["baselines"]["constant"]["icm_soft_norm"]
    assert metrics["icm_soft_norm"] > max(rivals) + 0.03


def test_a_blend_weights_the_better_run_and_is_an_ordinary_run(voted, cli):
    good, bad = voted("sure"), voted("noise")
    result = cli("blend", good.name, bad.name, "--name", "both", "--json").json
    assert result["weights"][good.name] > 0.8
    assert result["auc"] > good.metrics["auc"] - 0.01
    assert harness.compare(["both", bad])["ranking"][0] == "both"
    with pytest.raises(harness.InputError, match="no validation predictions"):
        harness.blend([good, harness.run("noise", "voted")])


def test_a_table_can_bring_its_own_definitions(server):
    write_table([{"id": 1, "text": "a", "label": "rude"}])
    words, definitions = {"YES": "RUDE", "NO": "POLITE"}, {"YES": "it insults.", "NO": "it does not."}
    configure("datasets", "mine", path="table.csv", words=words, definitions=definitions)
    server.answer = lambda _: "Rude."
    assert harness.run("api", "mine").metrics["accuracy"] == 1
    system, turn = server.bodies[0]["messages"]
    assert system["content"] == "A post is rude if it insults. It is not if it does not."
    assert turn["content"] == "Post: a\nIs this post rude? Answer Yes or No."
