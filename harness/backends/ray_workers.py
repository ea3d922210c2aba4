"""A local backend spread over a Ray cluster. Workers only answer; the driver stores."""

import logging
import os
import pickle
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.backends.local import LocalBackend, in_prefix_order
from harness.backends.weights import brief, quiet_libraries, resolve_dtype
from harness.config import ModelConfig
from harness.core import Reply, Request
from harness.errors import InputError, Stopped, require

_CHUNK = {"transformers": 8, "vllm": 128}  # the most that a dying worker's successor does again
_RESTARTS = 5


class _Worker:
    def __init__(self, name: str, model: ModelConfig, store: Path, driver: str, most_images: int) -> None:
        quiet_libraries()
        # SQLite cannot be shared between machines.
        cache = store if socket.gethostname() == driver else Path(tempfile.mkdtemp(prefix="meme-harness-"))
        self._backend = LocalBackend(name, model, cache)
        self._backend.pinned, self._backend.most_images = model, most_images

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, list[bytes]]]:
        for chunk in batch["chunk"]:
            numbered = pickle.loads(chunk)
            numbers = {id(request): number for number, request in numbered}
            outcome: Any
            try:
                outcome = [(numbers[id(r)], reply) for r, reply in self._backend.answer(r for _, r in numbered)]
            except (InputError, Stopped) as error:
                outcome = error
            yield {"outcome": [pickle.dumps(outcome)]}


class RayBackend(LocalBackend):
    def __init__(self, name: str, model: ModelConfig, store: Path, workers: int) -> None:
        require("ray", "ray")
        super().__init__(name, model, store)
        self._workers = workers

    @cached_property
    def _ray(self) -> Any:
        quiet_libraries()
        import ray
        import ray.data

        if not ray.is_initialized():
            local = {} if os.environ.get("RAY_ADDRESS") else {"include_dashboard": False}
            try:
                with redirect_stdout(sys.stderr):
                    ray.init(log_to_driver=False, logging_level=logging.ERROR, **local)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Ray cannot be reached ({brief(error)}). Check RAY_ADDRESS.") from None
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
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

    def answer(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        ordered, size = in_prefix_order(requests), _CHUNK[self.model.backend]
        numbered = list(enumerate(ordered))
        chunks = [{"chunk": pickle.dumps(numbered[start : start + size])} for start in range(0, len(ordered), size)]
        folder = Path(self.model.model)
        model = self.pinned.model_copy(update={"model": str(folder.resolve())} if folder.is_dir() else {})
        most_images = max([self.most_images, *(len(request.pictures) for request in ordered)])
        ray, resources = self._ray, self._resources()
        answers = ray.data.from_items(chunks, override_num_blocks=len(chunks)).map_batches(
            _Worker,
            fn_constructor_args=(self.name, model, self.store.resolve(), socket.gethostname(), most_images),
            compute=ray.data.ActorPoolStrategy(size=min(self._workers, len(chunks)), max_tasks_in_flight_per_actor=1),
            batch_size=None,
            max_restarts=_RESTARTS,
            max_task_retries=_RESTARTS,
            **resources,
        )
        try:
            for batch in answers.iter_batches(batch_size=None, prefetch_batches=0):
                for outcome in map(pickle.loads, batch["outcome"]):
                    if isinstance(outcome, Exception):
                        raise outcome
                    yield from ((ordered[number], reply) for number, reply in outcome)
        except ray.exceptions.RayError as error:
            raise Stopped(f"Ray's workers failed ({brief(error)}).") from None


def _node_cpus(ray: Any) -> float:
    return float(min(node["Resources"]["CPU"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]))
