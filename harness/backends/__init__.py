"""One backend per engine. What differs between models is data in harness.toml."""

from dataclasses import dataclass

from harness.config import Config, ModelConfig
from harness.core import Backend
from harness.errors import InputError


@dataclass(frozen=True)
class Spread:
    """How requests reach the engine. It never changes a reply, so it is no part of any key."""

    batch: bool = False
    ray_workers: int | None = None


DIRECT = Spread()


def make_backend(name: str, model: ModelConfig, config: Config, spread: Spread = DIRECT) -> Backend:
    if model.backend == "trained":
        raise InputError(f"'{name}' is a trained classifier, and takes no prompts.")
    if model.backend == "openai":
        from harness.backends.openai_chat import OpenAIBackend

        return OpenAIBackend(name, model)
    from harness.backends.local import LocalBackend

    return LocalBackend(name, model, config.store)
