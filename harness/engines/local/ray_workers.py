"""A local backend spread over a Ray cluster. Workers only answer; the driver stores."""

import logging
import os
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.config.models import ModelConfig
from harness.core.requests import Reply, Request
from harness.engines.local.backend import LocalBackend, in_prefix_order
from harness.engines.local.load_errors import brief
from harness.engines.local.weights import quiet_libraries, resolve_dtype
from harness.support.errors import InputError, Stopped, require
from harness.support.progress import say

_CHUNK = {"transformers": 8, "vllm": 128, "classifier": 128}  # the most that a dying worker's successor does again
_RESTARTS = 5


class _Worker:
    def __init__(self, name: str, model: ModelConfig, store: Path, driver: str) -> None:
        quiet_libraries()
        # SQLite cannot be shared between machines.
        cache = store if socket.gethostname() == driver else Path(tempfile.mkdtemp(prefix="meme-harness-"))
        self._backend = LocalBackend(name, model, cache)
        self._backend.pinned = model

    def answer(self, requests: list[Request], most_images: int) -> list[Reply] | Exception:
        """With no requests, it only loads the model."""
        self._backend.most_images = most_images
        try:
            self._backend.prepare(requests)
            replies = {id(request): reply for request, reply in self._backend.answer(requests)}
        except (InputError, Stopped) as error:
            return error
        return [replies[id(request)] for request in requests]

    def close(self) -> None:
        self._backend.close()


class RayBackend(LocalBackend):
    """Its actors keep the model from one `answer` to the next."""

    def __init__(self, name: str, model: ModelConfig, store: Path, workers: int) -> None:
        require("ray", "ray")
        super().__init__(name, model, store)
        self._workers = workers
        self._actors: list[Any] = []

    @cached_property
    def _ray(self) -> Any:
        quiet_libraries()
        import ray

        if not ray.is_initialized():
            local = {} if os.environ.get("RAY_ADDRESS") else {"include_dashboard": False}
            try:
                with redirect_stdout(sys.stderr):
                    ray.init(log_to_driver=False, logging_level=logging.ERROR, **local)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Ray cannot be reached ({brief(error)}). Check RAY_ADDRESS.") from None
        return ray

    def _resources(self) -> dict[str, int]:
        cluster = self._ray.cluster_resources()
        gpus = self.model.tensor_parallel_size if cluster.get("GPU") and self.model.device != "cpu" else 0
        kind, each = ("GPU", gpus) if gpus else ("CPU", 1)
        if self._workers * each > cluster[kind]:
            raise InputError(f"{self._workers} workers need {self._workers * each} {kind}s; Ray has {cluster[kind]:g}.")
        return (
            {"num_gpus": gpus}
            if gpus
            else {"num_cpus": int(min(_node_cpus(self._ray), cluster["CPU"] // self._workers))}
        )

    def _dtype(self) -> str:
        if self.model.dtype != "auto" or not os.environ.get("RAY_ADDRESS"):
            return super()._dtype()
        # The driver's hardware may not be the workers'.
        task = self._ray.remote(resolve_dtype).options(**self._resources())
        return str(self._ray.get(task.remote("auto", self.model.device)))

    def prepare(self, requests: Sequence[Request]) -> None:
        self.most_images = max([self.most_images, *(len(request.pictures) for request in requests)])
        wanted = min(self._workers, -(-len(requests) // _CHUNK[self.model.backend])) - len(self._actors)
        if wanted <= 0:
            return
        say(f"Loading {self.model.model} on {wanted} Ray workers")
        folder = Path(self.model.model)
        model = self.pinned.model_copy(update={"model": str(folder.resolve())} if folder.is_dir() else {})
        actor = self._ray.remote(max_restarts=_RESTARTS, max_task_retries=_RESTARTS, **self._resources())(_Worker)
        new = [actor.remote(self.name, model, self.store.resolve(), socket.gethostname()) for _ in range(wanted)]
        self._actors += new
        for loading in [each.answer.remote([], self.most_images) for each in new]:
            self._result(loading)

    def answer(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        ordered, size = in_prefix_order(requests), _CHUNK[self.model.backend]
        self.prepare(ordered)
        chunks = deque(ordered[start : start + size] for start in range(0, len(ordered), size))
        idle = list(self._actors)
        busy: dict[Any, tuple[Any, list[Request]]] = {}
        while chunks or busy:
            while chunks and idle:
                actor, chunk = idle.pop(), chunks.popleft()
                busy[actor.answer.remote(chunk, self.most_images)] = actor, chunk
            (finished,), _ = self._ray.wait(list(busy))
            actor, chunk = busy.pop(finished)
            idle.append(actor)
            yield from zip(chunk, self._result(finished), strict=True)

    def _result(self, call: Any) -> list[Reply]:
        try:
            outcome = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            raise Stopped(f"Ray's workers failed ({brief(error)}).") from None
        if isinstance(outcome, Exception):
            raise outcome
        return list(outcome)

    def close(self) -> None:
        actors, self._actors = self._actors, []
        if actors:  # vLLM's own processes would outlive a killed worker
            self._ray.wait([actor.close.remote() for actor in actors], num_returns=len(actors), timeout=30)
        for actor in actors:
            self._ray.kill(actor)


def _node_cpus(ray: Any) -> float:
    return float(min(node["Resources"]["CPU"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]))
