"""Starting a vLLM engine: its options, and the true cause when it fails."""

import os
import re
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.config.entries import overlay
from harness.config.models import ModelConfig
from harness.engines.local.weights import model_file
from harness.support.errors import InputError

_CPU_BLOCK = 32  # the smallest that the CPU kernels take; a request that goes on from a prompt repeats its last block
_KEPT_IMAGE_TOKENS = 1 << 16  # room for the examples' images, which come back in other requests
_POOLING = {
    "runner": "pooling",
    "convert": "embed",
    "pooler_config": {"task": "token_embed", "tok_pooling_type": "ALL", "use_activation": False},
}
_RAISED = re.compile(r"\b\w*(?:Error|Exception): .+")
_ONLY_A_SYMPTOM = re.compile(r"initialization failed|See (?:root cause|stack trace)")


def float32_head(config: Any) -> Any:
    """Rounded to 16 bits, the labels' logits tie many items. A vision model's decoder reads only its own section."""
    config.head_dtype = config.get_text_config().head_dtype = "float32"
    return config


def engine_options(model: ModelConfig, most_images: int, on_cpu: bool) -> dict[str, object]:
    revision = None if Path(model.model).is_dir() else model.revision
    options: dict[str, object] = {
        "model": model.model,
        "revision": revision,
        "tokenizer_revision": revision,
        "code_revision": revision,
        "dtype": model.dtype,
        "trust_remote_code": model.trust_remote_code,
        "tokenizer_mode": "hf",
        "generation_config": "vllm",  # never the checkpoint's own sampling defaults
        "hf_overrides": float32_head,
        "enable_prefix_caching": True,
        "scheduling_policy": "priority",
        "enable_lora": model.vision_adapter is not None,
        "tensor_parallel_size": model.tensor_parallel_size,
    }
    if on_cpu:
        options["block_size"] = _CPU_BLOCK
    if model.max_model_len:
        options["max_model_len"] = model.max_model_len
    if model.vision:
        options["limit_mm_per_prompt"] = {"image": most_images, "video": 0}
        options["mm_processor_kwargs"] = model.processor | (
            {"max_pixels": model.max_pixels} if model.max_pixels else {}
        )
        if most_images > 1:
            options["encoder_cache_size"] = _KEPT_IMAGE_TOKENS
    return overlay(options, model.engine)


def check_hardware() -> None:
    """Before gigabytes are downloaded for nothing."""
    import torch
    from vllm.platforms import current_platform

    if current_platform.device_type in ("", "cuda"):
        with warnings.catch_warnings(record=True, action="always") as raised:
            if torch.cuda.is_available():
                return
        if raised:
            raise RuntimeError(str(raised[0].message))
        if current_platform.device_type:
            torch.cuda.init()  # raises with the driver's complaint
        raise RuntimeError("vLLM found no GPU")


def vision_adapter(model: ModelConfig) -> Any:
    if model.vision_adapter is None:
        return None
    from vllm.lora.request import LoRARequest

    names = (f"{model.vision_adapter}/adapter_{name}" for name in ("config.json", "model.safetensors"))
    settings, weights = (model_file(model.model, model.revision, name) for name in names)
    if settings is None or weights is None:
        raise InputError(f"{model.model} has no vision adapter '{model.vision_adapter}'.")
    return LoRARequest("vision", 1, str(settings.parent))


def start(model: ModelConfig, most_images: int, pooling: bool = False) -> Any:
    from vllm import LLM
    from vllm.platforms import current_platform

    raised: deque[str] = deque(maxlen=1)
    try:
        with _children_overheard(raised):
            options = engine_options(model, most_images, current_platform.is_cpu())
            return LLM(**options | (_POOLING if pooling else {}))
    except RuntimeError as error:
        if raised and _ONLY_A_SYMPTOM.search(str(error)):
            raise RuntimeError(raised[0]) from None
        raise


@contextmanager
def _children_overheard(raised: deque[str]) -> Iterator[None]:
    """The engine's processes only print why they failed. All they print goes on to standard error, never to output."""
    reading, writing = os.pipe()
    saved, forward = {stream: os.dup(stream) for stream in (1, 2)}, os.dup(2)

    def relay() -> None:
        with open(reading, "rb") as lines, open(forward, "wb", buffering=0) as errors:
            for line in lines:
                errors.write(line)
                if (found := _RAISED.search(line.decode(errors="replace"))) and not _ONLY_A_SYMPTOM.search(found[0]):
                    raised.append(found[0])

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    for stream in saved:
        os.dup2(writing, stream)
    os.close(writing)
    try:
        yield
    except Exception:
        thread.join(1)  # a helper process may hold the pipe open
        raise
    finally:
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)
