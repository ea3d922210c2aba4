"""Why a model could not be fetched or loaded, and what to do about it."""

import re

_ADVICE = {
    r"gated ?repo|access to model .* is restricted": (
        "The model is gated: accept its terms on its page at huggingface.co, then run `hf auth login`."
    ),
    r"RepositoryNotFound": "The hub has no such model, or it is private: check the name, or run `hf auth login`.",
    r"RevisionNotFound": "The hub has no such revision: check `revision` in harness.toml.",
    r"No space left on device|Disk quota": "The disk is full: free some room, or set HF_HOME to another disk.",
    r"LocalEntryNotFound|OfflineMode": "The hub cannot be reached, and the model is not in the cache.",
    r"driver .*too old|driver version is insufficient|unsupported display driver|unsupported toolchain|libcudart": (
        "The NVIDIA driver is older than the CUDA that torch or vLLM was built for. vLLM's wheel needs CUDA 13: "
        "update the driver until nvidia-smi shows that version."
    ),
    r"Free memory on device": (
        "Other programs hold GPU memory: end them, or lower engine = { gpu_memory_utilization = 0.9 } in its entry."
    ),
    r"KV cache is needed|memory for the cache blocks": (
        "The weights leave too little GPU memory for prompts: lower max_model_len, or raise tensor_parallel_size."
    ),
    r"out of memory|OutOfMemory|can't allocate memory": (
        "It does not fit in memory: use a smaller or quantised model or, on vLLM, raise tensor_parallel_size."
    ),
    r"Failed to infer device type|Device string must not be empty|no NVIDIA driver|No CUDA GPUs|found no GPU": (
        "No GPU was found. Without one, use --backend transformers."
    ),
    r"trust_remote_code": "It needs its publisher's code: if you trust that, set trust_remote_code = true.",
}


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def explain(error: BaseException) -> str:
    """The library's own words, after advice if they or their causes show a known fault."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    text = " ".join(f"{type(each).__name__}: {each}" for each in chain)
    advice = next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, text, re.IGNORECASE)), None)
    return f"{advice} ({brief(error)})" if advice else f"({brief(error)})"
