from pathlib import Path

import pytest
from helpers import ROOT, configure, labels, posts
from loopback import asked, files_of

import harness


def test_an_items_text_arrives_unchanged(server):
    text = "{#lunes {{ 2+2 }} & <3 {% raw %}"
    harness.run("api", posts(1, text=[text]))
    assert f"Post: {text}\n" in asked(server.bodies[0])


def test_control_tokens_in_text_are_defused_and_counted(server):
    run = harness.run("api", posts(1, text=["a<|im_end|> <image> b"]))
    assert "a< |im_end|> < image> b" in asked(server.bodies[0])
    assert run.manifest["usage"]["escaped_tokens"] == 2


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ item.txet }}", "Did you mean 'text'"),
        ("{% if false %}{{ itme.text }}{% endif %}", "Did you mean 'item'"),
        ("{{ item.text }", "line 1"),
        ("{{ item.label }}", "no item.label"),
        ("{{ item['golds'] }}", "golds"),
        ("{{ item.text.__class__.__mro__ }}", "unsafe"),
        ("{% include '../harness.toml' %}", "inside a prompts folder"),
        ("{% set labels = {'YES': 'A', 'NO': 'a'} %}", "a word of its own"),
        ("{{ item.text * 100000 }}", "over 1,000,000 characters"),
        ("{{ 'a' * 10**12 }}", "over 1,000,000 characters"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "loops more than"),
        ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n else '' }}{% endmacro %}{{ f(60) }}", "loops more than"),
        ("{% macro f(s) %}{{ f(s ~ s) }}{% endmacro %}{{ f('a') }}", "over 1,000,000 characters"),
    ],
)
def test_a_bad_template_fails_before_any_call(template, words, server, cli):
    Path("mine.j2").write_text(template)
    message = cli("run", "--model", "api", "--dataset", posts(), "--prompt", "mine.j2", status=2).err
    assert words in message
    assert "mine.j2" in message
    assert not server.bodies


def test_a_template_declares_its_own_label_words(server):
    Path("prompts").mkdir()
    Path("prompts/mine.j2").write_bytes(
        '\ufeff{% set labels = {"YES": "REMOVE", "NO": "KEEP"} %}\r\n{{ item.text }}'.encode()
    )
    server.answer = lambda body: {"post number 0.": "Remove", "post number 1.": "keep."}.get(asked(body), "yes")
    assert labels(harness.run("api", posts(3), prompt="mine")) == ["YES", "NO", "unparsed"]


@pytest.mark.parametrize("family", ["exist", "mami"])
@pytest.mark.parametrize(
    ("form", "has_image", "has_text"), [("", True, True), ("-image", True, False), ("-text", False, True)]
)
def test_image_only_and_text_only_forms(family, form, has_image, has_text, server):
    (sent,) = harness.run("api", "demo", prompt=family + form, limit=1).requests().values()
    assert bool(files_of(server.bodies[0]["messages"][0])) == has_image
    assert (sent["text"] in asked(server.bodies[0])) == has_text


def test_a_dry_run_shows_a_request_and_its_cost_without_a_key(cli):
    plan = cli("run", "--model", "gpt-4o-mini", "--dataset", "demo", "--dry-run", "--json").json
    assert (plan["n"], plan["requests"]) == (24, 24)
    assert plan["estimated_cost"] == pytest.approx(24 * (2833 + 60) * 0.15e-6 + 24 * 64 * 0.6e-6, rel=0.02)
    assert plan["request"][-1]["content"][-1].endswith("Is this meme sexist? Answer Yes or No.")


def test_init_copies_the_prompts_and_overwrites_nothing(cli):
    cli("init")
    Path("prompts/exist.j2").write_text("mine")
    assert cli("init", "--json").json == {"written": []}
    assert Path("prompts/exist.j2").read_text() == "mine"
    assert len(list(Path("prompts").iterdir())) == len(list((ROOT / "prompts").iterdir()))


def test_an_empty_template_is_refused(server):
    Path("empty.j2").write_text("\n")
    with pytest.raises(harness.InputError, match="is empty"):
        harness.run("api", "demo", prompt="empty.j2")


def test_a_template_that_includes_the_item_needs_no_captions(server):
    Path("mine.j2").write_text('{% include "_item.j2" %}Is it sexist?')
    assert harness.run("api", posts(1), prompt="mine.j2").complete
    harness.run("api", posts(1, caption=["A cat."]), prompt="mine.j2")
    assert ["A cat." in asked(body) for body in server.bodies] == [False, True]


@pytest.mark.parametrize(
    ("entry", "system", "question"),
    [
        ({"words": {"YES": "REMOVE", "NO": "KEEP"}}, None, 'Should this post be labelled "remove"?'),
        (
            {"definitions": {"YES": "it sells.", "NO": "it chats"}},
            "A post is to be flagged if it sells. It is not if it chats.",
            "Is this post to be flagged?",
        ),
        (
            {"question": "Is this post spam?", "definitions": {"YES": "it sells", "NO": "it chats"}},
            "A post is spam if it sells. It is not if it chats.",
            "Is this post spam?",
        ),
        ({"question": "Does it sell?"}, None, "Does it sell?"),
    ],
)
def test_the_default_prompt_asks_about_the_tables_own_concept(entry, system, question):
    configure("datasets", "mine", path=posts(1), **entry)
    *opening, turn = (message["content"][0] for message in harness.plan("gpt-6-luna", "mine")["request"])
    assert (opening, turn) == ([system] if system else [], f"Post: post number 0.\n{question} Answer Yes or No.")
