"""Pretrained encoders of text and images: one dual model (CLIP, SigLIP, BLIP-2), a text model, or a pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import safe_open
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from harness.core.items import Picture
from harness.engines.local.load_errors import brief, explain
from harness.engines.local.weights import download_weights, source
from harness.support import images
from harness.support.errors import InputError, listing
from harness.support.files import well_formed

Tensors = dict[str, torch.Tensor]
_DUAL = ("clip", "siglip", "blip-2")
_LONGEST_RATIO = 20
_TEXTS_IN_A_GROUP = 8


@dataclass(frozen=True)
class Part:
    """One pretrained model. `name` gives its tokenizer and image statistics, and by default all the rest."""

    name: str
    revision: str
    weights: Path | None = None  # a checkpoint in the authors' layout
    weights_hash: str = ""
    prefix: str = ""  # of this part's tensors there, in a pair

    def read(self, loader: Any) -> Any:
        try:
            return loader.from_pretrained(**source(self.name, self.revision))
        except Exception as error:
            raise InputError(f"Backbone '{self.name}' cannot be read ({brief(error)}). See --backbone.") from None

    @cached_property
    def config(self) -> Any:
        if self.weights and not self.prefix:
            return transformers.CLIPConfig.from_pretrained(self.weights.parent)
        return self.read(transformers.AutoConfig)

    def load(self, dtype: torch.dtype) -> Any:
        transformers.utils.logging.disable_progress_bar()
        kind = self.config.model_type
        loader = transformers.Blip2ForImageTextRetrieval if kind == "blip-2" else transformers.AutoModel
        # CLIP ViT-B/32 comes only as a .bin file. Nothing but tensors is ever read from one.
        options = source(self.name, self.revision) | {"weights_only": True}
        if not self.weights:
            download_weights(self.name, self.revision)
        else:
            loader = transformers.MODEL_MAPPING[type(self.config)]
            options = {"pretrained_model_name_or_path": None, "state_dict": read_tensors(self.weights, self.prefix)}
        where = self.weights or f"Backbone '{self.name}'"
        try:
            model, report = loader.from_pretrained(**options, config=self.config, dtype=dtype, output_loading_info=True)
        except Exception as error:
            raise InputError(f"{where} cannot be loaded. {explain(error)}") from None
        missing = sorted(self.prefix + name for name in report["missing_keys"])
        if missing and not self.weights and all(name.startswith("pooler.") for name in missing):
            model.pooler = None  # it would be random; the first token stands in
        elif missing:
            raise InputError(f"{where} lacks the tensors {listing(missing)}.")
        return model


def read_tensors(path: Path, prefix: str | tuple[str, ...] = "") -> Tensors:
    """The tensors whose names begin with a prefix. A single prefix is cut off."""
    cut = len(prefix) if isinstance(prefix, str) else 0
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            return {name[cut:]: file.get_tensor(name) for name in names if name.startswith(prefix)}
    except Exception as error:
        raise InputError(f"{path} is not a readable safetensors file ({brief(error)}).") from None


@dataclass(frozen=True)
class Backbone:
    """Describes the encoders and prepares their input. It loads no weights."""

    parts: tuple[Part, ...]  # text first
    dtype: str
    text_tokens: int | None = None
    bilinear: bool = False  # MemeWeaver's resize, in place of the backbone's own

    @property
    def sees_images(self) -> bool:
        return len(self.parts) == 2 or self.parts[0].config.model_type in _DUAL

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = self.parts[0].read(transformers.AutoTokenizer)
        # For a folder without tokenizer files, transformers makes an empty tokenizer.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise InputError(f"Backbone '{self.parts[0].name}' has no tokenizer. See --backbone.")
        return tokenizer

    @cached_property
    def image_processor(self) -> Any:
        return self.parts[-1].read(transformers.AutoImageProcessor)

    def check(self) -> None:
        """A tokenizer of another model would give wrong scores without any error."""
        config = self._text_config
        vocabulary, exact = len(self.tokenizer), self.parts[0].config.model_type == "clip"
        if vocabulary > config.vocab_size + 1 or (exact and vocabulary != config.vocab_size):
            raise InputError(
                f"The tokenizer of '{self.parts[0].name}' has {vocabulary:,} tokens, but the model has "
                f"{config.vocab_size:,}. Give the model's own with --backbone."
            )

    @property
    def _text_config(self) -> Any:
        config = self.parts[0].config
        return config.qformer_config if config.model_type == "blip-2" else config.get_text_config()

    def text_inputs(self, texts: Sequence[str]) -> Tensors:
        limits = self.text_tokens, self.tokenizer.model_max_length, self._text_config.max_position_embeddings
        # SigLIP was trained on fully padded text, and pools the last position.
        siglip = self.parts[0].config.model_type == "siglip"
        inputs = self.tokenizer(
            [well_formed(text) for text in texts],
            padding="max_length" if siglip else "longest",
            padding_side="right",
            truncation=True,
            max_length=min(filter(None, limits)),
            split_special_tokens=True,
            return_attention_mask=not siglip,
            return_tensors="pt",
        )
        return {name: inputs[name] for name in ("input_ids", "attention_mask") if name in inputs}

    def image_inputs(self, pictures: Sequence[Picture]) -> torch.Tensor:
        processor = self.image_processor
        batch = np.stack([np.asarray(self._fitted(images.pixels(picture))) for picture in pictures])
        mean, deviation = torch.tensor(processor.image_mean), torch.tensor(processor.image_std)
        return ((torch.from_numpy(batch) / 255 - mean) / deviation).permute(0, 3, 1, 2).contiguous()

    def _fitted(self, image: Image.Image) -> Image.Image:
        config, processor = self.parts[-1].config, self.image_processor
        side = getattr(config, "vision_config", config).image_size
        filtering = Image.Resampling.BILINEAR if self.bilinear else Image.Resampling(processor.resample)
        if not (self.bilinear or getattr(processor, "do_center_crop", False)):
            return image.resize((side, side), filtering)
        # Only the middle is kept, and scaling all of a very thin image first would take gigabytes.
        image = _middle(image, *(min(length, _LONGEST_RATIO * min(image.size)) for length in image.size))
        width, height = (int(side * length / min(image.size)) for length in image.size)
        return _middle(image.resize((width, height), filtering), side, side)


def _middle(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


class Encoder(torch.nn.Module):
    """Each method gives a pooled vector per item, and its token states."""

    def __init__(self, backbone: Backbone, dtype: str) -> None:
        super().__init__()
        self.models = torch.nn.ModuleList([part.load(getattr(torch, dtype)) for part in backbone.parts])

    def text(self, inputs: Tensors) -> Tensors:
        """On a CPU padding costs as much as text, so a batch goes through in groups of like length."""
        if self.models[0].device.type != "cpu" or "attention_mask" not in inputs:
            return self._padded_text(inputs)
        lengths, order = inputs["attention_mask"].sum(1).sort()
        groups = [
            self._padded_text({name: tensor[rows, : sizes[-1]] for name, tensor in inputs.items()})
            for rows, sizes in zip(order.split(_TEXTS_IN_A_GROUP), lengths.split(_TEXTS_IN_A_GROUP), strict=True)
        ]
        joined = {name: [row for group in groups for row in group[name]] for name in groups[0]}
        return {name: pad_sequence(rows, batch_first=True)[order.argsort()] for name, rows in joined.items()}

    def _padded_text(self, inputs: Tensors) -> Tensors:
        model = self.models[0]
        inputs = {name: tensor.to(model.device) for name, tensor in inputs.items()}
        mask = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).bool()
        if model.config.model_type == "blip-2":
            words = model.embeddings(input_ids=inputs["input_ids"])
            states = model.qformer(query_embeds=words, query_length=0, attention_mask=mask.long()).last_hidden_state
            pooled = _attention_pool(states, mask)
        else:
            pooled, states = _outputs(getattr(model, "get_text_features", model)(**inputs))
        return {"text": pooled, "text_tokens": states, "text_mask": mask}

    def image(self, pixels: torch.Tensor) -> Tensors:
        model = self.models[-1]
        pixels = pixels.to(model.device, model.dtype)
        if model.config.model_type == "blip-2":
            patches = model.vision_model(pixel_values=pixels).last_hidden_state
            queries = model.query_tokens.expand(len(pixels), -1, -1)
            states = model.qformer(query_embeds=queries, encoder_hidden_states=patches).last_hidden_state
            pooled = _attention_pool(states, torch.ones_like(states[..., 0], dtype=torch.bool))
        else:
            pooled, states = _outputs(getattr(model, "get_image_features", model)(pixel_values=pixels))
        return {"image": pooled, "image_tokens": states}


def _outputs(output: Any) -> tuple[torch.Tensor, torch.Tensor]:
    pooled = getattr(output, "pooler_output", None)
    return output.last_hidden_state[:, 0] if pooled is None else pooled, output.last_hidden_state


def _attention_pool(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """A mean of the unit token vectors, weighted by their agreement with the plain mean. It has no parameters."""
    units = normalize(states.float(), dim=-1) * mask[..., None]
    agreement = (units * normalize(units.sum(1, keepdim=True), dim=-1)).sum(-1)
    return (agreement.masked_fill(~mask, -torch.inf).softmax(1)[..., None] * units).sum(1)
