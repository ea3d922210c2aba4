from pathlib import Path

import pytest
from helpers import ROOT, labels, posts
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
    assert plan["estimated_cost"] == pytest.approx(24 * (2833 + 110) * 0.15e-6 + 24 * 64 * 0.6e-6, rel=0.02)
    assert "NON-SEXIST" in plan["request"][0]["content"][0]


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
