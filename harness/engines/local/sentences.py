"""Sentence embeddings, for retrieving similar examples."""

from collections.abc import Iterable

import numpy as np

from harness.engines.local.weights import download_weights, resolve_device, resolve_revision, source
from harness.support.cache import Cache
from harness.support.errors import require
from harness.support.files import digest
from harness.support.progress import Progress

_BATCH = 32
_MAX_TOKENS = 128


def embed_texts(model: str, texts: Iterable[str], cache: Cache) -> dict[str, np.ndarray]:
    """Mean-pooled unit vectors. They are cached, so that a repeated run picks the very same neighbours."""
    require("transformers", "torch", "transformers")
    revision = resolve_revision(model)
    keys = {text: f"sentence/{digest([model, revision, text])}" for text in texts}
    missing = sorted((text for text, key in keys.items() if key not in cache), key=lambda text: (len(text), text))
    vectors = {text: np.frombuffer(stored, np.float32) for text, key in keys.items() if (stored := cache.get(key))}
    if missing:
        import torch
        from transformers import AutoModel, AutoTokenizer

        download_weights(model, revision)
        tokenizer = AutoTokenizer.from_pretrained(**source(model, revision))
        network = AutoModel.from_pretrained(**source(model, revision), dtype=torch.float32).to(resolve_device("auto"))
        with Progress("Embedding", len(missing)) as progress, torch.inference_mode():
            for start in range(0, len(missing), _BATCH):
                batch = missing[start : start + _BATCH]
                inputs = tokenizer(batch, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
                states = network(**inputs.to(network.device)).last_hidden_state * inputs["attention_mask"][..., None]
                vectors |= zip(batch, torch.nn.functional.normalize(states.sum(1)).cpu().numpy(), strict=True)
                cache.put((keys[text], vectors[text].tobytes()) for text in batch)
                progress.advance(len(batch))
    return vectors
