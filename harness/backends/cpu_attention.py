"""Attention for vision towers in bfloat16 on a CPU.

Without AMX, torch's fused kernel does not use the processor's bfloat16 instructions, while its matrix product does.
Plain attention over a few heads at a time stays in the cache and takes under half as long.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

_NAME = "heads_in_blocks"
_SCORES_AT_ONCE = 1 << 22


def _attend(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> tuple[Any, None]:
    masked = attention_mask is not None and not (attention_mask.dtype == torch.bool and attention_mask.all())
    step = _SCORES_AT_ONCE // (query.shape[2] * key.shape[2])
    if masked or not step or query.shape != key.shape:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    queries = (query * (options.get("scaling") or query.shape[-1] ** -0.5)).flatten(0, 1).contiguous()
    keys, values = key.flatten(0, 1).transpose(1, 2).contiguous(), value.flatten(0, 1).contiguous()
    blocks = zip(queries.split(step), keys.split(step), values.split(step), strict=True)
    output = torch.cat([(q @ k).softmax(-1) @ v for q, k, v in blocks])
    return output.view(query.shape).transpose(1, 2).contiguous(), None


def speed_up_vision(network: Any) -> None:
    features = torch.cpu.get_capabilities()
    suits = features.get("avx512_bf16") and not features.get("amx_bf16")
    if suits and network.device.type == "cpu" and network.dtype == torch.bfloat16:
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        network.set_attn_implementation({"vision_config": _NAME})
