"""Faster ways to do the same sums, on the processors that torch's default kernels underuse."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

_NAME = "heads_in_blocks"
_SCORES_AT_ONCE = 1 << 22  # few enough to stay in the processor's cache
_FEWEST_ROWS = 64  # under this, laying the weights out for oneDNN costs more than it saves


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


class _WideLinear(torch.nn.Linear):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() or values.numel() < _FEWEST_ROWS * self.in_features:
            return super().forward(values)
        return torch.ops.mkldnn._linear_pointwise(values, self.weight, self.bias, "none", [], "")


def speed_up(network: Any) -> None:
    """For inference."""
    features = torch.cpu.get_capabilities() if network.device.type == "cpu" else {}
    # MKL, which torch uses for float32, leaves AVX-512 unused on AMD. oneDNN takes half as long.
    on_amd = features.get("avx512_f") and "AMD" in features.get("cpu_name", "")
    if on_amd and network.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        for module in network.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _WideLinear
    # Without AMX, fused attention leaves the bfloat16 instructions unused, while the matrix product does not.
    without_amx = features.get("avx512_bf16") and not features.get("amx_bf16")
    if without_amx and network.dtype == torch.bfloat16 and hasattr(network.config, "vision_config"):
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        network.set_attn_implementation({"vision_config": _NAME})
