"""Each image goes through the vision tower once, whatever the prompt, example or run."""

from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from harness.core.items import Picture
from harness.engines.local.transformers.plain import ChatModel
from harness.support import images
from harness.support.cache import Cache
from harness.support.files import digest

_KEPT_IN_MEMORY = 64
_LARGEST_STORED_FROM_GPU = 1 << 20  # past this, a GPU encodes an image about as fast as a disk takes it

Encoded = dict[str, torch.Tensor]  # the placeholder's `tokens`, a row of `features` per image token, and Qwen's `grid`


class VisionFeatures:
    def __init__(self, model: ChatModel, store: Path) -> None:
        self._model = model
        settings = model.config.model_dump(include={"model", "revision", "dtype", "processor", "max_pixels", "engine"})
        resizer = type(model.format.processor.image_processor).__name__
        self._prefix = f"vision/{digest([settings, resizer, model.device.type, images.PIXELS_VERSION])}/"
        self._cache = Cache(store)
        self._recent: OrderedDict[str, Encoded] = OrderedDict()
        self._preparing: dict[str, Future[Any]] = {}
        self._thread = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._cache.close()

    def prepare(self, pictures: Iterable[Picture]) -> None:
        """Decode and resize on another thread, while the model works."""
        for picture in pictures:
            key = picture.digest
            if key not in self._recent and key not in self._preparing and self._prefix + key not in self._cache:
                self._preparing[key] = self._thread.submit(self._inputs, picture)

    def _inputs(self, picture: Picture) -> Any:
        processor = self._model.format.processor
        return processor(
            text=[str(processor.image_token)],
            images=[[self._model.format.image(picture)]],
            add_special_tokens=False,
            return_tensors="pt",
            **self._model.config.processor,
        )

    def __getitem__(self, picture: Picture) -> Encoded:
        key = picture.digest
        if key not in self._recent:
            stored = self._cache.get(self._prefix + key)
            encoded = safetensors.torch.load(stored) if stored else self._encode(picture)
            self._recent[key] = encoded | {"features": encoded["features"].to(self._model.device)}
            if len(self._recent) > _KEPT_IN_MEMORY:
                self._recent.popitem(last=False)
        self._recent.move_to_end(key)
        return self._recent[key]

    def _encode(self, picture: Picture) -> Encoded:
        future = self._preparing.pop(picture.digest, None) or self._thread.submit(self._inputs, picture)
        inputs = future.result().to(self._model.device)
        names = [name for name in ("pixel_values", "pixel_attention_mask", "image_grid_thw") if name in inputs]
        output = self._model.network.model.get_image_features(**{n: inputs[n] for n in names}, return_dict=True)
        encoded = {"tokens": inputs["input_ids"][0], "features": torch.cat(list(output.pooler_output))}
        if "image_grid_thw" in inputs:
            encoded["grid"] = inputs["image_grid_thw"]
        encoded = {name: tensor.cpu().contiguous() for name, tensor in encoded.items()}
        if self._model.device.type == "cpu" or encoded["features"].nbytes <= _LARGEST_STORED_FROM_GPU:
            self._cache.put([(self._prefix + picture.digest, safetensors.torch.save(encoded))])
        return encoded
