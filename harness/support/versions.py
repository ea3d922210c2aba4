"""The libraries that can change a result."""

import platform
from contextlib import suppress
from functools import cache
from importlib import metadata

_LIBRARIES = ("meme-harness", "openai", "jinja2", "numpy", "pillow", "torch", "torchvision", "transformers", "vllm")


@cache
def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
