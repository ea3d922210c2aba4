"""What only a GPU can show. The other tests of local and trained models also run on it, where there is one."""

import pytest
import tiny
import torch
from local_models import answers, assert_same, backend_of, demo_pictures, mixed_requests, request

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("kind", ["qwen2_5_vl", "qwen3_vl"])
def test_a_gpu_scores_as_the_cpu_does(kind, folder):
    model = tiny.qwen_vl(folder / "m") if kind == "qwen2_5_vl" else tiny.newer_qwen_vl(kind, folder / "m")
    requests = mixed_requests(*demo_pictures(2))
    on_cpu = answers(backend_of(model, device="cpu"), requests)
    assert_same(answers(backend_of(model), requests), on_cpu)
    for dtype in ("bfloat16", "float16"):
        assert_same(answers(backend_of(model, dtype=dtype), requests), on_cpu, tolerance=0.05)


def test_a_batch_too_large_for_the_gpu_is_halved_and_no_item_is_lost(folder):
    model = tiny.chat_model("llama", folder / "m", intermediate_size=1 << 15)
    backend, requests = backend_of(model, vision=False), [request(f"{n} " + "word " * 100) for n in range(32)]
    roomy, failures = answers(backend, requests), torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (400 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties().total_memory)
    try:
        assert_same(answers(backend, requests), roomy)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
