"""One backend per engine. What differs between models is data in harness.toml."""

from harness.config.entries import Config
from harness.config.models import ModelConfig
from harness.config.settings import SessionSettings
from harness.core.requests import Backend
from harness.engines.costs import Budget
from harness.engines.store import Submissions
from harness.support.errors import InputError


def make_backend(name: str, model: ModelConfig, config: Config, budget: Budget, sending: SessionSettings) -> Backend:
    if model.backend == "trained":
        raise InputError(f"'{name}' is a trained classifier, and takes no prompts.")
    if model.on_a_server:
        from harness.engines.openai.chat import OpenAIBackend
        from harness.engines.openai.server import Server

        if model.backend == "moderation":
            from harness.engines.openai.moderation import ModerationServer

            if sending.batch:
                raise InputError("--batch is for models on the openai backend.")
            return OpenAIBackend(ModerationServer(name, model, config.store, budget))
        server = Server(name, model, config.store, budget)
        if sending.batch or Submissions.waiting(config.store):
            from harness.engines.openai.batch import BatchBackend

            return BatchBackend(server, submits=sending.batch)
        return OpenAIBackend(server)
    if sending.ray_workers:
        from harness.engines.local.ray_workers import RayBackend

        return RayBackend(name, model, config.store, sending.ray_workers)
    from harness.engines.local.backend import LocalBackend

    return LocalBackend(name, model, config.store)
