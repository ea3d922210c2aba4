"""One small request, to show what a model can do."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from PIL import Image

from harness.config.models import CHAT_BACKENDS
from harness.core.items import Picture
from harness.core.requests import Message, Reply, Request
from harness.core.tasks import NO, YES
from harness.engines.local.weights import can_think, context_length
from harness.engines.openai.catalogue import listed
from harness.engines.openai.chat import OpenAIBackend
from harness.engines.openai.failures import NoImages
from harness.engines.reasoning import final_part
from harness.engines.session import Model
from harness.support import images
from harness.support.errors import InputError
from harness.systems.prompted.reading.replies import read_reply
from harness.systems.prompted.reading.vocabulary import Vocabulary

_WORDS = Vocabulary({YES: "Yes", NO: "No"})
_MOST_UNSEEN_TOKENS = 12


def _ask(model: Model, *parts: str | Picture) -> Reply:
    request = Request((Message("user", parts),), model.config.max_tokens, choices=tuple(_WORDS.words.values()))
    ((_, reply),) = model.backend.answer([request])
    return reply


def _ask_about_a_picture(model: Model) -> Reply | None:
    with tempfile.TemporaryDirectory() as folder:
        Image.new("RGB", (112, 112), "red").save(path := Path(folder, "red.png"))
        data, digest = images.read_bytes(path)
        try:
            reply = _ask(model, Picture(path, digest, **images.inspect(data)), "Is this picture red? Answer Yes or No.")
        except NoImages:
            return None
    return None if reply.finish == "error" else reply


class ModelCheck(TypedDict):
    model: str
    works: bool
    answer: str
    readable: bool
    served_by: str | None
    images: bool
    probabilities: bool
    thinking: bool
    context_length: int | None
    prices: Mapping[str, float] | None
    cost: float | None
    server: Mapping[str, object] | None


def check_model(model: Model) -> ModelCheck:
    """It goes past the reply store, and finds out anew what a server accepts."""
    if model.config.backend not in CHAT_BACKENDS:
        raise InputError(f"'{model.name}' takes no prompts. Try it with: harness run --dataset demo --limit 2")
    model.backend.check()
    model.backend.forget()
    shown = _ask_about_a_picture(model) if model.config.vision else None
    reply = shown or _ask(model, "Is snow cold? Answer Yes or No.")
    reading, entry = read_reply(reply, _WORDS, model.config.min_label_mass), model.config
    thought = final_part(reply.text)[1] > 0 or reply.output_tokens > len(reply.text) + _MOST_UNSEEN_TOKENS
    if isinstance(backend := model.backend, OpenAIBackend):
        prices, thinks = backend.server.tariff.prices, thought or backend.server.dialect.thinks
        length = (
            entry.max_model_len or listed(entry.model, backend.server.address)[1] or backend.server.context_length()
        )
    else:
        prices, thinks = None, bool(entry.thinking) and can_think(entry.model, entry.revision)
        length = entry.max_model_len or context_length(entry.model, entry.revision)
    return {
        "model": model.name,
        "works": reply.finish != "error",
        "answer": reading.raw or reply.text,
        "readable": reading.status == "ok",
        "served_by": reply.served_by,
        "images": shown is not None,
        "probabilities": reading.probs is not None,
        "thinking": thinks,
        "context_length": length,
        "prices": prices.model_dump(exclude_none=True) if prices else None,
        "cost": reply.cost,
        "server": model.backend.learnt() or None,
    }
