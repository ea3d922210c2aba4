"""One backend per engine. What differs between models is data in harness.toml."""

from dataclasses import dataclass

from harness.config import Config, ModelConfig
from harness.core import Backend
from harness.costs import Budget
from harness.errors import InputError
from harness.store import Submissions


@dataclass(frozen=True)
class Spread:
    """How requests reach the engine. It never changes a reply, so it is no part of any key."""

    batch: bool = False
    ray_workers: int | None = None

    def __post_init__(self) -> None:
        if self.ray_workers is not None and self.ray_workers < 1:
            raise InputError("--ray-workers must be 1 or more.")


DIRECT = Spread()


def make_backend(name: str, model: ModelConfig, config: Config, budget: Budget, spread: Spread = DIRECT) -> Backend:
    if model.backend == "trained":
        raise InputError(f"'{name}' is a trained classifier, and takes no prompts.")
    if model.backend == "openai":
        from harness.backends.openai_chat import OpenAIBackend
        from harness.backends.openai_server import Server

        server = Server(name, model, config.store, budget)
        if spread.batch or Submissions.any_open(config.store):
            from harness.backends.openai_batch import BatchBackend

            return BatchBackend(server, submits=spread.batch)
        return OpenAIBackend(server)
    if spread.ray_workers:
        from harness.backends.ray_workers import RayBackend

        return RayBackend(name, model, config.store, spread.ray_workers)
    from harness.backends.local import LocalBackend

    return LocalBackend(name, model, config.store)
