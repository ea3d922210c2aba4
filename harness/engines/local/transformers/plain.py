"""transformers: loading a chat model, and the plain pass that suits any architecture."""

import copy
import inspect
import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, GenerationConfig, LogitsProcessorList
from transformers.utils import logging

from harness.config.models import ModelConfig
from harness.core.requests import Reply, Request
from harness.engines.local.chat_format import Chat, ChatFormat
from harness.engines.local.engine import NotFinite, PromptTooLong, isolating
from harness.engines.local.features import watching
from harness.engines.local.spellings import Edges, SpellingTree
from harness.engines.local.weights import download_weights, resolve_device

_PLAIN_BATCH = 8


class ChatModel:
    """The weights with their chat format, and none of the checkpoint's sampling defaults."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.format = ChatFormat(config)
        self.device = torch.device(resolve_device(config.device))
        download_weights(config.model, config.revision or "main")
        logging.disable_progress_bar()
        loader = AutoModelForImageTextToText if config.vision else AutoModelForCausalLM
        self.network = loader.from_pretrained(
            **self.format.source, dtype=getattr(torch, config.dtype), device_map=self.device, **config.engine
        ).eval()
        ends = self.network.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.format.tokenizer.eos_token_id]
        self.end_tokens = sorted({token for token in ends if token is not None})
        self.network.generation_config = GenerationConfig(eos_token_id=self.end_tokens, pad_token_id=self.end_tokens[0])
        self.text_config = self.network.config.get_text_config()
        self.max_length = config.max_model_len or getattr(self.text_config, "max_position_embeddings", 1 << 30)

    def room(self, prompt_length: int, chat: Chat) -> int:
        """How many tokens may follow the prompt. A prompt is never cut to fit."""
        needed = prompt_length + (max(map(len, chat.spellings.branches)) + 1 if chat.spellings else 1)
        if needed > self.max_length:
            raise PromptTooLong(needed, self.max_length)
        return int(self.max_length - prompt_length)

    def check_finite(self, values: torch.Tensor) -> None:
        if not values.isfinite().all():
            raise NotFinite(self.config.dtype)

    def written(self, tokens: list[int], chat: Chat, prompt_length: int, cached: int = 0) -> Reply:
        end = next((i for i, token in enumerate(tokens) if token in self.end_tokens), None)
        return Reply(
            self.format.tokenizer.decode(tokens[:end], skip_special_tokens=True),
            "length" if end is None else "stop",
            input_tokens=prompt_length,
            cached_tokens=cached,
            output_tokens=len(tokens) if end is None else end + 1,
            escaped=chat.escaped,
        )


def sharp_logits(head: Any, states: torch.Tensor, logits: torch.Tensor, tokens: list[int]) -> torch.Tensor:
    """These tokens' logits again in float32: rounded to 16 bits they tie many items, which blunts the AUC."""
    if logits.dtype == torch.float32 or not head.weight.is_floating_point():
        return logits.float()
    logits, bias = logits.float(), None if head.bias is None else head.bias[tokens].float()
    logits[..., tokens] = torch.nn.functional.linear(states.float(), head.weight[tokens].float(), bias)
    return logits


class Sampler:
    """Each request draws from its own generator, so its text does not depend on its batch."""

    def __init__(self, request: Request, model: ChatModel) -> None:
        self._temperature, self._model = request.temperature, model
        self._generator = torch.Generator().manual_seed(request.seed)

    def __call__(self, logits: torch.Tensor) -> int:
        self._model.check_finite(logits.max())
        if self._temperature == 0:
            return int(logits.argmax())
        weights = (logits.float().cpu() / self._temperature).softmax(-1)
        return int(torch.multinomial(weights, 1, generator=self._generator))


def _kind(request: Request) -> tuple[object, ...]:
    """Requests that only read one prompt share its pass."""
    return (True, request.max_tokens, bool(request.pictures)) if request.writes else (False, request.messages)


class PlainEngine:
    most_images = math.inf

    def __init__(self, model: ChatModel) -> None:
        self._model = model
        tokenizer = getattr(model.format.processor, "tokenizer", model.format.processor)
        tokenizer.padding_side = "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        takes = inspect.signature(model.network.forward).parameters
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}

    def close(self) -> None:
        """The weights go with the last reference."""

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        for (writes, *_), group in groupby(requests, _kind):
            alike = list(group)
            for start in range(0, len(alike), _PLAIN_BATCH) if writes else ():
                yield from isolating(self._generate, alike[start : start + _PLAIN_BATCH])
            if not writes:
                yield from isolating(self._score, alike)

    def _inputs(self, batch: Sequence[Request]) -> tuple[list[Chat], Any]:
        chat_format = self._model.format
        chats = [chat_format.render(request) for request in batch]
        options = {"add_special_tokens": False, "padding": True, "return_tensors": "pt"}
        if batch[0].pictures:
            options |= {"images": [[chat_format.image(p) for p in request.pictures] for request in batch]}
            options |= self._model.config.processor
        inputs = chat_format.processor(text=[chat.text for chat in chats], **options).to(self._model.device)
        for name, value in inputs.items():
            inputs[name] = value.to(self._model.network.dtype) if value.is_floating_point() else value
        return chats, inputs

    @torch.inference_mode()
    def _score(self, batch: Sequence[Request]) -> list[Reply]:
        network, chat_format, inputs = self._model.network, self._model.format, self._inputs(batch[:1])[1]
        chats, tokens = list(map(chat_format.render, batch)), inputs["input_ids"][0].tolist()
        for chat in chats:
            self._model.room(len(tokens), chat)
        if hasattr(network.base_model, "rope_deltas"):  # Qwen would keep the last image's offset
            network.base_model.rope_deltas = None
        branches = (each for chat in chats if chat.spellings for each in chat.spellings.branches.values())
        watched = sorted({token for following in branches for token in following})
        # A hook, since some models scale or cap their logits after the output layer.
        with network.get_output_embeddings().register_forward_hook(
            lambda head, states, logits: sharp_logits(head, states[0], logits, watched)
        ):
            with watching(network.get_decoder(), any(request.blank for request in batch)) as seen:
                prompt = network(**inputs, use_cache=True, **self._last_only)
            return [
                chat.scored(self._edges(chat.spellings, prompt), len(tokens))
                if chat.spellings
                else chat_format.span(request, chat).pool(tokens, torch.stack(seen, 1))
                for request, chat in zip(batch, chats, strict=True)
            ]

    def _edges(self, tree: SpellingTree, prompt: Any) -> Edges:
        edges: Edges = {}
        while paths := tree.worth_scoring(edges):
            for path in paths:
                output = prompt
                if path:
                    tokens = torch.tensor([path], device=self._model.device)
                    output = self._model.network(input_ids=tokens, cache=copy.deepcopy(prompt.cache), **self._last_only)
                probabilities = output.logits[0, -1].softmax(-1)[tree.branches[path]]
                self._model.check_finite(probabilities)
                edges[path] = dict(zip(tree.branches[path], probabilities.tolist(), strict=True))
        return edges

    @torch.inference_mode()
    def _generate(self, batch: Sequence[Request]) -> list[Reply]:
        chats, inputs = self._inputs(batch)
        width = inputs["input_ids"].shape[1]
        samplers = [Sampler(request, self._model) for request in batch]

        def force_choice(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            forced = torch.full_like(scores, -math.inf)
            forced[range(len(batch)), [choose(row) for choose, row in zip(samplers, scores, strict=True)]] = 0
            return forced

        output = self._model.network.generate(
            **inputs,
            max_new_tokens=min(batch[0].max_tokens, self._model.room(width, chats[0])),
            do_sample=False,
            logits_processor=LogitsProcessorList([force_choice]),
        )
        lengths = inputs["attention_mask"].sum(1).tolist()
        return [self._model.written(*row) for row in zip(output[:, width:].tolist(), chats, lengths, strict=True)]
