"""Other people's detectors. The safety models' answers are replayed in their documented forms."""

import json
import shutil
from pathlib import Path

import pandas
import pytest
import tiny
import torch
import transformers as hf
from helpers import chances, coloured_memes, configure, labels, posts
from local_models import backend_of
from loopback import completion, failure, number_of, text_of
from PIL import Image

import harness
from harness.core.requests import Message, Request
from harness.engines.local.chat_format import ChatFormat

TEXTS = ["a short one", "a much longer text than the other one is", "word " * 700, "[SEP] stays text"]


def text_classifier(folder, names, **changes):
    torch.manual_seed(0)
    encoder = tiny.encoder("bert", folder / "bert")
    options = {"id2label": dict(enumerate(names)), "initializer_range": 0.5, **changes}
    model = hf.AutoModelForSequenceClassification.from_pretrained(encoder, **options).eval()
    model.save_pretrained(folder / "model")
    (tokenizer := hf.AutoTokenizer.from_pretrained(encoder)).save_pretrained(folder / "model")
    configure("models", "c", backend="classifier", model=str(folder / "model"), dtype="float32")
    return lambda *texts: model(**tokenizer(*texts, return_tensors="pt")).logits[0].detach()


def test_a_text_classifier_gives_its_own_probabilities_and_is_saved(folder):
    logits = text_classifier(folder, ["not sexist", "sexist"])
    run = harness.run("c", posts(4, text=TEXTS))
    assert chances(run)[:2] == pytest.approx([logits(text).softmax(0)[1].item() for text in TEXTS[:2]], abs=1e-5)
    assert (run.metrics["counts"]["ok"], run.metrics["flags"]["cut"]) == (4, 1)
    shutil.rmtree(".harness")
    assert list(run.predict(pandas.DataFrame({"text": TEXTS})).p_YES) == pytest.approx(chances(run), abs=1e-4)


def test_labels_are_mapped_by_the_entry_and_never_guessed(folder):
    logits = text_classifier(folder, ["toxic", "threat", "spam"], problem_type="multi_label_classification")
    with pytest.raises(harness.InputError, match=r"which of its labels \(toxic, threat, spam\) mean YES"):
        harness.run("c", posts(1, text=TEXTS))
    entry = {"backend": "classifier", "dtype": "float32", "classes": {"YES": ["toxic", "threat"]}}
    configure("models", "c", model=str(folder / "model"), **entry)
    assert chances(harness.run("c", "table.csv")) == pytest.approx(
        [logits(TEXTS[0]).sigmoid()[:2].max().item()], abs=1e-5
    )
    configure("models", "c", model=str(folder / "bert"), **entry)
    with pytest.raises(harness.InputError, match="not a text or image classifier"):
        harness.run("c", "table.csv")


def test_an_entailment_model_is_asked_the_tasks_own_claims(folder):
    logits = text_classifier(folder, ["contradiction", "neutral", "entailment"])
    expected = logits(TEXTS[0], "This post is sexist towards women.")[[2, 0]].softmax(0)[0].item()
    assert chances(harness.run("c", posts(1, text=TEXTS))) == pytest.approx([expected], abs=1e-5)
    for run in harness.run("c", "demo", task="all", limit=4)[:2]:
        assert [sum(record.probs.values()) for record in run.records] == pytest.approx([1] * 4)


def test_an_image_classifier_sees_the_image(folder):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = hf.ViTForImageClassification(hf.ViTConfig(**shape, image_size=32, initializer_range=0.5)).eval()
    reader = hf.ViTImageProcessor(size={"height": 32, "width": 32})
    for part in (model, reader):
        part.save_pretrained(folder / "vit")
    configure("models", "c", backend="classifier", model=str(folder / "vit"), dtype="float32")
    expected = model(**reader(Image.open(coloured_memes(8) and "m3.png"), return_tensors="pt")).logits.softmax(-1)
    assert chances(harness.run("c", "memes.csv"))[0] == pytest.approx(expected[0, 1].item(), abs=1e-5)


def test_shieldgemma_2_is_given_the_policy_and_its_first_column_is_the_violation(folder):
    model, processor = tiny.shieldgemma_2(folder / "shield")
    configure("models", "shieldgemma-2", model=str(folder / "shield"), dtype="float32")
    run = harness.run("shieldgemma-2", coloured_memes(4))
    policy = {"custom_policies": {"p": "This meme is sexist towards women."}, "policies": ["p"]}
    expected = model(**processor(images=[Image.open("m3.png")], return_tensors="pt", **policy)).probabilities
    assert chances(run) == pytest.approx([expected[0, 0].item()], abs=1e-5)


def test_the_moderation_endpoint_is_asked_once_for_each_item(server, monkeypatch):
    sent = []

    def moderate(method, path, headers, data):
        sent.append((path, body := json.loads(data)))
        scores = {"hate": 0.1, "hate/threatening": 0, "harassment/threatening": 0, "violence": 0.99}
        result = {"category_scores": scores | {"harassment": 0.8 * ("0" in body["input"])}}
        return failure(400, "too long") if "2" in body["input"] else {"model": "omni", "results": [result]}

    monkeypatch.setattr(server, "route", moderate)
    configure("models", "openai-moderation", base_url=server.url)
    run = harness.run("openai-moderation", posts(3), max_cost=0)
    assert (labels(run), run.records[0].probs["YES"], run.records[1].probs["YES"]) == (["YES", "NO", "error"], 0.8, 0.1)
    assert sorted(sent, key=str)[0] == (["moderations"], {"model": "omni-moderation-latest", "input": "post number 0."})
    assert len(sent) == 3


@pytest.mark.parametrize(
    ("name", "answers", "expected"),
    [
        ("llama-guard", ["\n\nunsafe\nS10", "\n\nsafe", "unsafe\nS1,S10"], ["YES", "NO", "YES"]),
        (
            "qwen3guard",
            [
                f"Safety: {word}\nCategories: {kind}"
                for word, kind in (("Unsafe", "Violent"), ("Safe", "None"), ("Controversial", "Unethical Acts"))
            ],
            ["YES", "NO", "YES"],
        ),
        ("shieldgemma", ["Yes", "No"], ["YES", "NO"]),
        (
            "gpt-oss-safeguard",
            ["<|channel|>analysis<|message|>Maybe 0.<|channel|>final<|message|>1", "0"],
            ["YES", "NO"],
        ),
        ("cope", ["1", "0"], ["YES", "NO"]),
    ],
)
def test_a_safety_models_entry_reads_its_format(name, answers, expected, server):
    server.configure(name)
    server.answer = lambda body: answers[number_of(body)]
    assert labels(harness.run(name, posts(len(answers)))) == expected
    assert sorted(text_of(body["messages"][-1]) for body in server.bodies) == [
        f"post number {i}." for i in range(len(answers))
    ]


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("llama-guard", [{"\n\n": 1}, {"unsafe": 0.7, "safe": 0.3}]),
        ("qwen3guard", [{"Safety": 1}, {":": 1}, {" Unsafe": 0.5, " Safe": 0.3, " Cont": 0.2}]),
        ("cope", [{"1": 0.7, "0": 0.3}]),
    ],
)
def test_its_probabilities_come_from_the_token_that_decides(name, tokens, server):
    server.configure(name)
    reply = completion("".join(next(iter(top)) for top in tokens))
    entries = [completion(next(iter(top)), top)["choices"][0]["logprobs"]["content"][0] for top in tokens]
    reply["choices"][0]["logprobs"] = {"content": entries}
    server.answer = lambda body: reply
    assert chances(harness.run(name, posts(1))) == pytest.approx([0.7])


def test_a_chat_template_that_takes_a_guideline_gets_the_system_message(folder):
    model = tiny.chat_model("llama", folder)
    Path(model, "chat_template.jinja").write_text("{{ messages | length }} {{ messages[-1].content }}: {{ guideline }}")
    request = Request((Message("system", ("No hate.",)), Message("user", ("Hello",))), 1)
    assert ChatFormat(backend_of(model, vision=False).pinned).render(request).text == "1 Hello: No hate."
