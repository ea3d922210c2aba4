"""Requests for local engines, and comparing what two engines make of them."""

import math
from pathlib import Path

import pytest
from helpers import DEMO

from harness.config.models import ModelConfig
from harness.core.items import Picture
from harness.core.requests import Message, Request
from harness.engines.local.backend import LocalBackend
from harness.support import images

WORDS = ("SEXIST", "NON-SEXIST")
ASK = "Reply with one label only: SEXIST or NON-SEXIST."


def shown(path):
    data, digest = images.read_bytes(Path(path))
    return Picture(Path(path).absolute(), digest, **images.inspect(data))


def demo_pictures(count):
    return [shown(path) for path in sorted(p for p in DEMO.rglob("*") if p.suffix in (".png", ".jpeg", ".jpg"))[:count]]


def request(*parts, before=(), choices=WORDS, **options):
    return Request((*before, Message("user", (*parts, ASK))), **{"max_tokens": 5, "choices": choices} | options)


def mixed_requests(first=None, second=None, **options):
    """Short and long, with and without pictures, alone and after a shared example."""
    one, two = ((picture,) if picture else () for picture in (first, second))
    example = (Message("user", (*one, "An example. ")), Message("assistant", ("SEXIST",)))
    return [
        request("Look: ", *one, "three short words. ", **options),
        request("A post with no image. ", **options),
        request("Look: ", *two, "many words " * 100, **options),
        request(*two, "After the example. ", before=example, **options),
        request(*one, "Also after it. ", before=example, **options),
    ]


def backend_of(model, backend="transformers", **entry):
    entry = {"backend": backend, "model": model, "dtype": "float32"} | entry
    return LocalBackend("m", ModelConfig(**entry), Path(".harness"))


def answers(engine, requests):
    replies = dict(engine.answer(requests))
    assert not [reply.text for reply in replies.values() if reply.finish == "error"]
    return [replies[each] for each in requests]


def assert_same(ours, theirs, tolerance=1e-4):
    """The logarithms are compared too, since a random model's probabilities are all near 0."""
    for a, b in zip(ours, theirs, strict=True):
        assert (a.text, a.finish, a.input_tokens) == (b.text, b.finish, b.input_tokens)
        for word, chance in (a.scores or {}).items():
            assert chance == pytest.approx(b.scores[word], abs=tolerance)
            assert math.log(chance) == pytest.approx(math.log(b.scores[word]), abs=4 * tolerance)
