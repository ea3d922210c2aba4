"""Which weights a name means, and on what they run."""

import os
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files import digest


def quiet_libraries() -> None:
    """No telemetry from any engine, unless the user's environment asks for it."""
    for variable in ("HF_HUB_DISABLE_TELEMETRY", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK"):
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")


def resolve_revision(model: str, revision: str | None = None) -> str:
    """A hub model's commit, from the local cache if it is there; for a folder, a hash of its files' stamps."""
    quiet_libraries()
    if (folder := Path(model)).is_dir():
        files = sorted(path for path in folder.iterdir() if path.is_file())
        return "local-" + digest([(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in files])[:16]
    import huggingface_hub

    try:
        path = huggingface_hub.try_to_load_from_cache(model, "config.json", revision=revision)
        if not isinstance(path, str):
            path = huggingface_hub.hf_hub_download(model, "config.json", revision=revision)
    except Exception as error:
        raise InputError(f"Model '{model}' is neither a folder nor to be had from the hub: {brief(error)}") from None
    return Path(path).parent.name


def source(model: str, revision: str) -> dict[str, Any]:
    """Arguments of `from_pretrained` for exactly these weights."""
    return {"pretrained_model_name_or_path": model, "revision": None if revision.startswith("local-") else revision}


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def resolve_device(device: str) -> str:
    import torch

    if device != "auto":
        return device
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def resolve_dtype(dtype: str, device: str) -> str:
    """bfloat16 only where the hardware does it natively; elsewhere it is slower than float32."""
    if dtype != "auto":
        return dtype
    import torch

    device = resolve_device(device)
    if device.startswith("cuda"):
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    features = torch.cpu.get_capabilities() if device == "cpu" else {}
    return "bfloat16" if features.get("avx512_bf16") or features.get("amx_bf16") else "float32"
