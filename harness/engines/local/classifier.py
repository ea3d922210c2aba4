"""Hugging Face classifiers: of texts, of images, of what a text entails, and of whether an image breaks a policy."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers

from harness.config.models import ModelConfig
from harness.core.requests import Reply, Request
from harness.engines.local.cpu_kernels import speed_up
from harness.engines.local.engine import NotFinite, isolating
from harness.engines.local.weights import Classifier, download_weights, resolve_device, source
from harness.support import images
from harness.support.errors import InputError, listing
from harness.support.files import well_formed

_CHARACTERS_AT_ONCE, _IMAGE_AS_CHARACTERS = 3000, 700
_MORE_ON_AN_ACCELERATOR = 8


class ClassifierEngine:
    """A request's one choice, if it has any, is the hypothesis or policy."""

    most_images = math.inf

    def __init__(self, model: ModelConfig) -> None:
        self._model, self._what = model, Classifier.of(model.model, model.revision)
        download_weights(model.model, model.revision or "main")
        transformers.utils.logging.disable_progress_bar()
        origin = source(model.model, model.revision or "main") | {"trust_remote_code": model.trust_remote_code}
        self._sees = self._what.kind in ("image", "policy")
        loader = (
            transformers.AutoModelForImageClassification
            if self._sees
            else transformers.AutoModelForSequenceClassification
        )
        self._network, loaded = loader.from_pretrained(
            **origin,
            dtype=getattr(torch, model.dtype),
            device_map=resolve_device(model.device),
            output_loading_info=True,
        )
        if missing := sorted(loaded["missing_keys"]):
            raise InputError(f"{model.model} lacks these weights, which would be random: {listing(missing)}.")
        speed_up(self._network.eval())
        readers = {"image": transformers.AutoImageProcessor, "policy": transformers.AutoProcessor}
        self._reader = readers.get(self._what.kind, transformers.AutoTokenizer).from_pretrained(**origin)

    def close(self) -> None:
        """The weights go with the last reference."""

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        """Texts of like length go together, so that little is padding."""
        room = _CHARACTERS_AT_ONCE * (1 if self._network.device.type == "cpu" else _MORE_ON_AN_ACCELERATOR)

        def size(request: Request) -> int:
            return sum(map(len, (*request.texts, *request.choices))) + _IMAGE_AS_CHARACTERS * self._sees + 16

        waiting = sorted(requests, key=size, reverse=True)
        start = 0
        while start < len(waiting):
            count = 1 if self._what.kind == "policy" else max(1, room // size(waiting[start]))
            yield from isolating(self._classify, waiting[start : start + count])
            start += count

    def _inputs(self, batch: Sequence[Request]) -> tuple[Any, list[bool]]:
        """With whether each was cut."""
        if self._sees:
            policy = {"custom_policies": {"own": batch[0].choices[0]}, "policies": ["own"]} if batch[0].choices else {}
            shown = [images.pixels(request.pictures[0]) for request in batch]
            return self._reader(images=shown, return_tensors="pt", **policy), [False] * len(batch)
        positions = getattr(self._network.config, "max_position_embeddings", 1 << 20) - 2  # RoBERTa keeps two
        longest = self._model.max_model_len or min(self._reader.model_max_length, positions)
        texts = [well_formed("".join(request.texts)) for request in batch]
        claims = [request.choices[0] for request in batch] if batch[0].choices else None
        options = {"truncation": "only_first", "max_length": longest, "split_special_tokens": True}
        inputs = self._reader(texts, claims, padding=len(batch) > 1, return_tensors="pt", **options)
        return inputs, (inputs["attention_mask"].sum(1) == longest).tolist()

    @torch.inference_mode()
    def _classify(self, batch: Sequence[Request]) -> list[Reply]:
        inputs, cut = self._inputs(batch)
        network, labels = self._network, [label.lower() for label in self._what.labels]
        moved = {k: v.to(network.device, network.dtype if v.is_floating_point() else None) for k, v in inputs.items()}
        logits = network(**moved).logits.float()
        if not logits.isfinite().all():
            raise NotFinite(self._model.dtype)
        if self._what.kind == "entailment":  # against contradiction, leaving neutral out
            entails = next(place for place, label in enumerate(labels) if label.startswith("entail"))
            others = [place for place in range(len(labels)) if place != entails]
            logits = logits[:, [entails, min(others, key=lambda place: labels[place] == "neutral")]]
        chances = logits.sigmoid() if self._what.independent and not batch[0].choices else logits.softmax(-1)
        lengths = [0] * len(batch) if self._sees else inputs["attention_mask"].sum(1).tolist()
        return [
            Reply(
                "",
                "length" if short else "scored",
                dict(zip(request.choices or self._what.labels, row, strict=False)),
                None,
                length,
            )
            for request, row, short, length in zip(batch, chances.tolist(), cut, lengths, strict=True)
        ]
