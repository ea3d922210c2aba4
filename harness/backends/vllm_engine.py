"""vLLM in this process."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest
from vllm.v1.engine.exceptions import EngineDeadError

from harness.backends.chat_format import ChatFormat
from harness.backends.local import isolating
from harness.backends.spellings import Edges
from harness.backends.weights import brief
from harness.config import ModelConfig, overlay
from harness.core import Reply, Request
from harness.errors import InputError, Stopped

# Scoring returns to each prompt several times, so a batch must fit in the prefix cache.
_SCORED_AT_ONCE = 32
_GENERATED_AT_ONCE = 128
_NEUTRAL = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


def engine_options(model: ModelConfig, most_images: int) -> dict[str, Any]:
    revision = None if Path(model.model).is_dir() else model.revision
    options: dict[str, Any] = {
        "model": model.model,
        "revision": revision,
        "tokenizer_revision": revision,
        "code_revision": revision,
        "dtype": model.dtype,
        "trust_remote_code": model.trust_remote_code,
        "tokenizer_mode": "hf",
        "generation_config": "vllm",  # never the checkpoint's own sampling defaults
        "enable_prefix_caching": True,
        "enable_lora": model.vision_adapter is not None,
        "tensor_parallel_size": model.tensor_parallel_size,
    }
    if model.max_model_len:
        options["max_model_len"] = model.max_model_len
    if model.vision:
        options["limit_mm_per_prompt"] = {"image": most_images, "video": 0}
        options["mm_processor_kwargs"] = model.processor | (
            {"max_pixels": model.max_pixels} if model.max_pixels else {}
        )
    return overlay(options, model.engine)


def vision_adapter(model: ModelConfig) -> Any:
    if model.vision_adapter is None:
        return None
    from huggingface_hub import snapshot_download

    local = Path(model.model).is_dir()
    patterns = [f"{model.vision_adapter}/*"]
    root = model.model if local else snapshot_download(model.model, revision=model.revision, allow_patterns=patterns)
    folder = Path(root) / model.vision_adapter
    if not folder.is_dir():
        raise InputError(f"{model.model} has no vision adapter '{model.vision_adapter}'.")
    return LoRARequest("vision", 1, str(folder))


@contextmanager
def _children_print_to_stderr() -> Iterator[None]:
    """The engine's processes inherit standard output, which must hold nothing but our results."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


class VLLMEngine:
    def __init__(self, model: ModelConfig, most_images: int) -> None:
        self.most_images: float = max(1, most_images)
        self._format = ChatFormat(model)
        self._adapter = vision_adapter(model)
        with _children_print_to_stderr():
            self._llm = LLM(**engine_options(model, max(1, most_images)))

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        for work, size, chosen in (
            (self._score, _SCORED_AT_ONCE, [request for request in requests if request.choices]),
            (self._generate, _GENERATED_AT_ONCE, [request for request in requests if not request.choices]),
        ):
            for start in range(0, len(chosen), size):
                yield from isolating(work, chosen[start : start + size])

    def _prompts(self, batch: Sequence[Request]) -> tuple[list[Any], list[dict[str, Any]]]:
        chats = [self._format.render(request) for request in batch]
        pictures = {picture.digest: picture for request in batch for picture in request.pictures}
        pixels = {digest: self._format.image(picture) for digest, picture in pictures.items()}
        prompts: list[dict[str, Any]] = [{"prompt_token_ids": chat.tokens} for chat in chats]
        for prompt, request in zip(prompts, batch, strict=True):
            if digests := [picture.digest for picture in request.pictures]:
                prompt["multi_modal_data"] = {"image": [pixels[digest] for digest in digests]}
                # vLLM trusts these in place of hashing the pixels; they are content hashes, so that is safe.
                prompt["multi_modal_uuids"] = {"image": digests}
        return chats, prompts

    def _run(self, prompts: list[dict[str, Any]], sampling: list[Any]) -> list[Any]:
        adapters = [self._adapter if "multi_modal_data" in prompt else None for prompt in prompts]
        try:
            return list(self._llm.generate(prompts, sampling, lora_request=adapters, use_tqdm=False))
        except EngineDeadError as error:
            raise Stopped(f"The vLLM engine died ({brief(error)}).") from None

    def _score(self, batch: Sequence[Request]) -> list[Reply]:
        """One single-token request per prefix of a spelling that still matters; all but the first hit the cache."""
        chats, prompts = self._prompts(batch)
        edges: list[Edges] = [{} for _ in batch]
        first: dict[int, Any] = {}
        while steps := [(i, path) for i, chat in enumerate(chats) for path in chat.spellings.worth_scoring(edges[i])]:
            wanted = [chats[i].spellings.branches[path] for i, path in steps]
            outputs = self._run(
                [prompts[i] | {"prompt_token_ids": [*chats[i].tokens, *path]} for i, path in steps],
                [
                    SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=tokens, detokenize=False, **_NEUTRAL)
                    for tokens in wanted
                ],
            )
            for (i, path), tokens, output in zip(steps, wanted, outputs, strict=True):
                logprobs = output.outputs[0].logprobs[0]
                edges[i][path] = {token: math.exp(logprobs[token].logprob) for token in tokens}
                first.setdefault(i, output)
        return [chat.scored(edges[i], **_counts(first[i])) for i, chat in enumerate(chats)]

    def _generate(self, batch: Sequence[Request]) -> list[Reply]:
        chats, prompts = self._prompts(batch)
        sampling = [
            SamplingParams(max_tokens=r.max_tokens, temperature=r.temperature, seed=r.seed, **_NEUTRAL) for r in batch
        ]
        return [
            Reply(
                output.outputs[0].text,
                "length" if output.outputs[0].finish_reason == "length" else "stop",
                output_tokens=len(output.outputs[0].token_ids),
                escaped=chat.escaped,
                **_counts(output),
            )
            for chat, output in zip(chats, self._run(prompts, sampling), strict=True)
        ]


def _counts(output: Any) -> dict[str, Any]:
    return {"input_tokens": len(output.prompt_token_ids), "cached_tokens": output.num_cached_tokens or 0}
