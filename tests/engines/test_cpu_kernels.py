from types import SimpleNamespace

import pytest
import torch
from transformers import AttentionInterface, SiglipVisionConfig, SiglipVisionModel

from harness.engines.local import cpu_kernels


@pytest.mark.parametrize("key_heads", [6, 2])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("mask", ["none", "additive", "boolean"])
def test_attention_in_blocks_equals_the_fused_kernel(mask, causal, key_heads, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_SCORES_AT_ONCE", 200)
    torch.manual_seed(0)
    query, key, value = torch.randn(1, 6, 7, 8), *torch.randn(2, 1, key_heads, 7, 8)
    seen = (torch.rand(1, 1, 7, 7) < 0.5) | torch.eye(7).bool()
    given = {"none": None, "additive": torch.where(seen, 0, -1e30), "boolean": seen}[mask]
    arguments = SimpleNamespace(is_causal=causal, num_key_value_groups=6 // key_heads), query, key, value, given
    torch.testing.assert_close(cpu_kernels._attend(*arguments)[0], AttentionInterface()["sdpa"](*arguments)[0])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("maker", ["AMD", "Intel"])
@pytest.mark.parametrize(("instructions", "most_bytes_packed"), [("avx2", 0), ("avx512_f", 4e9)])
@torch.no_grad()
def test_onednn_layers_equal_the_plain_ones(instructions, most_bytes_packed, maker, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_MOST_BYTES_PACKED", most_bytes_packed)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instructions: True, "cpu_name": maker})
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    network, pixels = SiglipVisionModel(SiglipVisionConfig(**shape, image_size=32)).eval(), torch.randn(2, 3, 32, 32)
    plain = network(pixels).pooler_output
    cpu_kernels.speed_up(network)
    assert any(isinstance(module, torch.nn.Identity) for module in network.modules())
    torch.testing.assert_close(network(pixels).pooler_output, plain, atol=1e-4, rtol=0)
