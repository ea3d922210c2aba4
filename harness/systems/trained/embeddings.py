"""Each text and image goes through an encoder once, whatever the head, batch size or run."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch.nn.utils.rnn import pad_sequence

from harness.engines.local.cpu_kernels import speed_up
from harness.engines.local.weights import resolve_device
from harness.support import images
from harness.support.cache import Cache
from harness.support.errors import InputError
from harness.support.files import digest
from harness.support.progress import Progress
from harness.systems.trained.backbones import Backbone, Encoder, Tensors
from harness.systems.trained.memes import Meme

T = TypeVar("T")
_BATCH = {"cpu": 8}
_ACCELERATOR_BATCH = 64
_SECONDS = "seconds"


def prepared_ahead(prepare: Callable[[T], Any], batches: Sequence[T]) -> Iterator[tuple[T, Any]]:
    """Each batch with its input, the next being decoded on a thread while the model works."""
    with ThreadPoolExecutor(1) as thread:
        futures = [thread.submit(prepare, batch) for batch in batches[:1]]
        for position, batch in enumerate(batches):
            futures += [thread.submit(prepare, following) for following in batches[position + 1 : position + 2]]
            try:
                yield batch, futures.pop(0).result()
            except images.UnusableImage as error:
                raise InputError(f"{error}.") from None


def chunks(values: Sequence[T], size: int) -> list[Sequence[T]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def collate(rows: Sequence[Tensors]) -> Tensors:
    return {name: pad_sequence([row[name] for row in rows], batch_first=True) for name in rows[0]}


class Embedder:
    def __init__(
        self, backbone: Backbone, with_tokens: bool, device: str, cache: Cache | None, encoder: Encoder | None = None
    ) -> None:
        """Given an `encoder` that is still learning, nothing may be cached."""
        self.backbone, self._with_tokens, self._cache, self._given = backbone, with_tokens, cache, encoder
        self.device = torch.device(resolve_device(device))
        self.encoded = 0
        self.seconds = 0.0  # what all that it gave took to compute, now or before

    @cached_property
    def encoder(self) -> Encoder:
        if self._given is not None:
            return self._given
        self.backbone.check()
        encoder = Encoder(self.backbone, self.backbone.dtype).to(self.device).eval()
        for model in encoder.models:
            speed_up(model)
        return encoder

    def __call__(self, memes: Sequence[Meme]) -> list[Tensors]:
        rows = self.texts([meme.text for meme in memes])
        if pictures := [meme.picture for meme in memes if meme.picture]:
            keys = self._keys(
                "image", -1, [self.backbone.bilinear, images.PIXELS_VERSION], [p.digest for p in pictures]
            )
            seen = self._embed("image", dict(zip(keys, pictures, strict=True)), self.backbone.image_inputs)
            rows = [row | seen[key] for row, key in zip(rows, keys, strict=True)]
        return rows

    def texts(self, texts: Sequence[str]) -> list[Tensors]:
        keys = self._keys("text", 0, [self.backbone.text_tokens], [digest(text) for text in texts])
        by_length = sorted(zip(keys, texts, strict=True), key=lambda pair: len(pair[1]))
        read = self._embed("text", dict(by_length), self.backbone.text_inputs)
        return [read[key] for key in keys]

    def _keys(self, kind: str, index: int, settings: list[Any], hashes: Sequence[str]) -> list[str]:
        part = self.backbone.parts[index]
        weights = [part.revision, part.weights_hash, part.prefix, self.backbone.dtype, self.device.type]
        prefix = digest([weights, self._with_tokens, settings, _SECONDS])
        return [f"{kind}/{prefix}/{content}" for content in hashes]

    @torch.no_grad()
    def _embed(self, kind: str, wanted: dict[str, Any], prepare: Callable[[Any], Any]) -> dict[str, Tensors]:
        stored = ((key, self._cache.get(key)) for key in wanted) if self._cache else ()
        rows = {key: safetensors.torch.load(value) for key, value in stored if value}
        self.seconds += sum(float(row.pop(_SECONDS)) for row in rows.values())
        missing = [key for key in wanted if key not in rows]
        if not missing:
            return rows
        encode = getattr(self.encoder, kind)
        batches = chunks(missing, _BATCH.get(self.device.type, _ACCELERATOR_BATCH) * (4 if kind == "text" else 1))
        last = time.monotonic()
        with Progress(f"Embedding {kind}s", len(missing), transient=True) as progress:
            for batch, inputs in prepared_ahead(lambda keys: prepare([wanted[key] for key in keys]), batches):
                output = encode(inputs)
                if not output[kind].isfinite().all():
                    raise InputError(f"The backbone's {kind} embeddings are not finite in {self.backbone.dtype}.")
                rows |= {key: self._row(kind, output, index) for index, key in enumerate(batch)}
                took, last = time.monotonic() - last, time.monotonic()
                if self._cache:
                    share = {_SECONDS: torch.tensor(took / len(batch))}
                    self._cache.put((key, safetensors.torch.save(rows[key] | share)) for key in batch)
                self.seconds += took
                self.encoded += len(batch)
                progress.advance(len(batch))
        return rows

    def _row(self, kind: str, output: Tensors, index: int) -> Tensors:
        row = {kind: output[kind][index].float()}
        if self._with_tokens:
            length = int(output["text_mask"][index].sum()) if kind == "text" else None
            row |= {name: tensor[index, :length] for name, tensor in output.items() if name != kind}
        return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in row.items()}
