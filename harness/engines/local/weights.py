"""Which weights a name means, fetching them, and on what they run."""

import io
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from harness.engines.local.load_errors import explain
from harness.support.errors import InputError
from harness.support.files import digest, read_json
from harness.support.progress import Progress

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in the order that the loaders prefer
_LIBRARY_DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # transformers would ask the hub to convert a model, and fetch both forms
    "USE_HUB_KERNELS": "NO",  # on a GPU, transformers would fetch code from the hub and run it, and fail offline
    "NVIDIA_TF32_OVERRIDE": "0",  # cuDNN would round float32 convolutions to ten bits
    "GOMP_SPINCOUNT": "1000",  # a thread would spin for as long as a busy neighbour holds up its partner
    "KMP_BLOCKTIME": "0",
    "TRANSFORMERS_VERBOSITY": "error",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
}


def quiet_libraries() -> None:
    """No telemetry, fetched code or spinning, unless the environment asks for them. Call it before importing torch."""
    for variable, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(variable, value)


def resolve_revision(model: str, revision: str | None = None) -> str:
    """A hub model's commit, from the local cache if it is there; for a folder, a hash of its files' stamps."""
    quiet_libraries()
    if (folder := Path(model)).is_dir():
        files = sorted(path for path in folder.iterdir() if path.is_file())
        return "local-" + digest([(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in files])[:16]
    if (path := model_file(model, revision, "config.json")) is None:
        raise InputError(f"Model '{model}' is not a folder, and has no config.json on the hub or in its cache.")
    return path.parent.name


def is_at_hand(model: str, revision: str | None) -> bool:
    """Whether it is a folder, or was downloaded."""
    if Path(model).is_dir():
        return True
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(model, "config.json", revision=revision), str)
    return False


def model_file(model: str, revision: str | None, name: str) -> Path | None:
    """One file of a folder or hub model, downloaded if need be. None if the model has no such file."""
    if Path(model).is_dir():
        return path if (path := Path(model) / name).is_file() else None
    import huggingface_hub as hub

    try:
        if (known := hub.try_to_load_from_cache(model, name, revision=revision)) is not None:
            return Path(known) if isinstance(known, str) else None
        return Path(hub.hf_hub_download(model, name, revision=revision, tqdm_class=_download_bar(f"{model}/{name}")))
    except hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:
        if name != "config.json" and isinstance(error, hub.errors.LocalEntryNotFoundError):
            return None  # offline, the cache is all there is
        raise InputError(f"Model '{model}' is neither a folder nor to be had from the hub. {explain(error)}") from None


def _download_bar(title: str) -> Any:
    """The hub's own bars are hidden in a log, and by vLLM. Files under a megabyte show none."""
    from tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *_: Any, total: int | None = None, initial: int = 0, **__: Any) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO(), mininterval=1e9)
            self._shown = Progress(f"Downloading {title}, MB", (total or 0) >> 20) if (total or 0) >> 20 else None
            self._megabytes = 0
            if self._shown:
                self._shown.__enter__()

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self._shown:
                self._shown.advance((int(self.n) >> 20) - self._megabytes)
                self._megabytes = int(self.n) >> 20

        def close(self) -> None:
            shown, self._shown = getattr(self, "_shown", None), None
            if shown:
                shown.__exit__(None, None, None)
            super().close()

    return Bar


def download_weights(model: str, revision: str) -> None:
    """Ahead of the loader, which would fetch them in silence. Any other layout of files is left to it."""
    for name in _WEIGHT_FILES:
        if model_file(model, revision, name):
            return
        if index := model_file(model, revision, f"{name}.index.json"):
            for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
                model_file(model, revision, shard)
            return


def _text_config(model: str, revision: str | None) -> dict[str, Any]:
    with suppress(ValueError, AttributeError):
        path = model_file(model, revision, "config.json")
        config = json.loads(path.read_bytes()) if path else {}
        return dict(config.get("text_config") or config)
    return {}


def context_length(model: str, revision: str | None) -> int | None:
    return _text_config(model, revision).get("max_position_embeddings")


def switch_point(model: str, revision: str | None) -> int | None:
    """For a model with LongRoPE, the length past which it encodes positions in another way."""
    config = _text_config(model, revision)
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    switches = bool({"longrope", "su"} & {str(rope.get(key)) for key in ("rope_type", "type")})
    return (rope | config).get("original_max_position_embeddings") if switches else None


def can_think(model: str, revision: str | None) -> bool:
    """Whether its chat template has a switch for a reasoning block."""
    names = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
    template = next(filter(None, (model_file(model, revision, name) for name in names)), None)
    return template is not None and b"enable_thinking" in template.read_bytes()


def source(model: str, revision: str) -> dict[str, object]:
    """Arguments of `from_pretrained` for exactly these weights."""
    return {"pretrained_model_name_or_path": model, "revision": None if revision.startswith("local-") else revision}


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


@dataclass(frozen=True)
class Classifier:
    """What a classifier's config.json says of it."""

    kind: Literal["text", "image", "entailment", "policy"]
    labels: tuple[str, ...]
    independent: bool  # whether each label has a probability of its own

    @staticmethod
    def of(model: str, revision: str | None) -> "Classifier":
        path = model_file(model, resolve_revision(model, revision), "config.json")
        config = read_json(path) if path else {}
        names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        labels, heads = tuple(names[key] for key in sorted(names, key=int)), str(config.get("architectures"))
        independent = config.get("problem_type") == "multi_label_classification" or len(labels) == 1
        if config.get("model_type") == "shieldgemma2":
            return Classifier("policy", (), True)
        if "ForImageClassification" in heads:
            return Classifier("image", labels, independent)
        if "ForSequenceClassification" not in heads:  # it would get a head of random weights
            raise InputError(f"{model} is not a text or image classifier: its config.json names {heads}.")
        entails = any(label.lower().startswith("entail") for label in labels)
        return Classifier("entailment" if entails else "text", labels, independent)
