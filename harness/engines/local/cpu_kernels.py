"""Faster ways to do the same sums in inference, on the processors that torch's default kernels underuse."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

_NAME = "heads_in_blocks"
_SCORES_AT_ONCE = 1 << 21  # few enough to stay in the processor's cache
_MOST_SCORES_OF_A_HEAD = 1 << 23
_USUAL_ROWS = 1024
_MOST_BYTES_PACKED = 4e9  # packed weights are a second copy


def _attend(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> tuple[Any, None]:
    """Without AMX, fused attention leaves the bfloat16 instructions unused, while the matrix product does not."""
    (batch, heads, rows, width), columns = query.shape, key.shape[2]
    if attention_mask is None or attention_mask.dtype == torch.bool:
        causal = options.get("is_causal") or getattr(module, "is_causal", True)
        mask, suits = None, not causal and (attention_mask is None or bool(attention_mask.all()))
    else:
        mask, suits = attention_mask[0, 0], attention_mask.shape[:2] == (1, 1)
    stacked_rows = rows * heads // key.shape[1]  # the query heads that share a key head go as one matrix
    if not suits or stacked_rows * columns > _MOST_SCORES_OF_A_HEAD:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    queries = (query * (options.get("scaling") or width**-0.5)).reshape(-1, stacked_rows, width).contiguous()
    keys, values = key.flatten(0, 1).transpose(1, 2).contiguous(), value.flatten(0, 1).contiguous()
    step, output = max(1, _SCORES_AT_ONCE // (stacked_rows * columns)), torch.empty_like(queries)
    room = queries.new_empty(min(step, len(queries)), stacked_rows, columns)
    for q, k, v, out in zip(*(tensor.split(step) for tensor in (queries, keys, values, output)), strict=True):
        scores = torch.bmm(q, k, out=room[: len(q)])
        if mask is not None:
            scores.view(-1, rows, columns).add_(mask)
        torch.bmm(torch.softmax(scores, -1, out=scores), v, out=out)
    return output.view(batch, heads, rows, width).transpose(1, 2).contiguous(), None


def _use_onednn(layer: Any, packed: bool, activation: str = "none", kind: str = "") -> None:
    """`packed` lays the weights out once. In float32 it replaces MKL, which underuses AMD's processors."""
    weight, bias = layer.weight.detach(), layer.bias
    weight = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS) if packed else weight
    layer.forward = lambda values: torch.ops.mkldnn._linear_pointwise(values, weight, bias, activation, [], kind)


def speed_up(network: Any) -> None:
    """The network cannot be trained afterwards."""
    features = torch.cpu.get_capabilities() if network.device.type == "cpu" else {}
    bfloat16 = network.dtype == torch.bfloat16 and features.get("avx512_bf16")
    packed = network.num_parameters() * network.dtype.itemsize < _MOST_BYTES_PACKED
    gains = features.get("avx512_f") or (features.get("avx2") and not packed)  # with AVX2, small layers gain nothing
    float32 = network.dtype == torch.float32 and gains
    if ((bfloat16 and packed) or float32) and torch.backends.mkldnn.is_available():
        every_layer = bfloat16 or "AMD" in features.get("cpu_name", "")  # on Intel, MKL loses only to the fused GELU
        for module in list(network.modules()):
            if type(getattr(module, "activation_fn", None)).__name__ == "GELUTanh" and hasattr(module, "fc1"):
                _use_onednn(module.fc1, packed, "gelu", "tanh")
                module.activation_fn = torch.nn.Identity()
            elif every_layer and type(module) is torch.nn.Linear and "forward" not in vars(module):
                _use_onednn(module, packed)
    if bfloat16 and not features.get("amx_bf16") and network.config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        network.set_attn_implementation(_NAME)
