"""OpenAI and compatible servers."""

import asyncio
import contextlib
import json
import os
import queue
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import pydantic_core  # writes an image's base64 several times faster than json does
import tenacity

from harness import images
from harness.backends.openai_wire import Transient, read_completion, read_failure, request_body
from harness.config import ModelConfig
from harness.core import Capabilities, Reply, Request
from harness.errors import InputError, Stopped

OPENAI_URL = "https://api.openai.com/v1"
LONGEST_WAIT_SECONDS = 120
_FAILURES_THAT_END_A_RUN = 64


class OpenAIBackend:
    capabilities = Capabilities(scores_choices=False, holds_weights=False)

    def __init__(self, name: str, model: ModelConfig) -> None:
        self.name, self.model = name, model
        self.retries = self.most_images = 0
        self.base_url = (model.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
        if "@" in self.base_url or "?" in self.base_url:
            raise InputError("OPENAI_BASE_URL must hold no password or query, since it is recorded with each run.")

    def fingerprint(self) -> dict[str, Any]:
        settings = self.model.model_dump(include={"model", "revision", "image_detail", "parameters", "unsupported"})
        settings |= {} if self.model.thinking is None else {"thinking": self.model.thinking}
        return {"backend": "openai", "server": self.base_url, "pixels": images.PIXELS_VERSION, **settings}

    def check(self) -> None:
        self.key()

    def prepare(self, requests: Sequence[Request]) -> None:
        self.check()

    def close(self) -> None:
        """Connections last for one `answer`."""

    def key(self) -> str:
        variable = self.model.api_key_env or (None if self.model.base_url else "OPENAI_API_KEY")
        if variable is None:
            return ""
        key = os.environ.get(variable, "").strip()
        if not key or not (key.isascii() and key.isprintable()):
            raise InputError(f"Model '{self.name}' needs an API key in the environment variable {variable}.")
        return key

    def client_options(self) -> dict[str, Any]:
        options = {"api_key": self.key() or "none", "base_url": self.base_url, "timeout": self.model.timeout}
        if self.model.base_url:
            import openai

            # The SDK would add these from the environment, and they belong to OpenAI alone.
            custom = [
                line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
            ]
            headers: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
            options["default_headers"] = headers | {"Authorization": f"Bearer {options['api_key']}"}
        return options | {"max_retries": 0}  # tenacity is the only retry layer

    def without_key(self, text: str) -> str:
        """Servers echo a bad key in their errors."""
        key = self.key()
        return text.replace(key, "[key]") if len(key) >= 4 else text

    def failure(self, status: int, text: str, headers: Any) -> Reply:
        text = self.without_key(text)
        try:
            body = json.loads(text)
        except ValueError:
            body = text
        return read_failure(self.name, self.model, status, body, headers)

    def answer(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        """A new request starts only after the caller has taken, and so stored, an earlier reply."""
        waiting = iter(requests)
        finished: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        in_flight: dict[Future[Reply], Request] = {}
        fatal: BaseException | None = None
        session = _Session(self)
        try:
            while True:
                while not fatal and len(in_flight) < self.model.concurrency and (request := next(waiting, None)):
                    future = asyncio.run_coroutine_threadsafe(session.complete(request), session.loop)
                    in_flight[future] = request
                    future.add_done_callback(finished.put)
                if not in_flight:
                    break
                future = finished.get()
                request = in_flight.pop(future)
                try:
                    yield request, future.result()
                except (InputError, Stopped) as error:
                    fatal = fatal or error  # calls in flight are paid for, so their replies are still collected
        finally:
            session.close()
        if fatal:
            raise fatal


class _Session:
    """An event loop on a thread of its own, so that a notebook's running loop is no obstacle."""

    def __init__(self, backend: OpenAIBackend) -> None:
        options = backend.client_options()
        import httpx2
        import openai

        self._backend, self._model, self._openai, self._response = backend, backend.model, openai, httpx2.Response
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=self._model.concurrency)
        self._client = openai.AsyncOpenAI(**options, http_client=openai.DefaultAsyncHttpxClient(limits=limits))
        self._throttle = _Throttle(self._model.concurrency)
        self._failures_in_a_row = 0
        self._reached = False
        self._fatal: Exception | None = None
        self._stopping = asyncio.Event()
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def close(self) -> None:
        async def shut_down() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._client.close()

        asyncio.run_coroutine_threadsafe(shut_down(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def complete(self, request: Request) -> Reply:
        try:
            return await self._with_retries(request)
        except (InputError, Stopped) as error:
            self._fatal = self._fatal or error
            self._stopping.set()
            raise

    async def _with_retries(self, request: Request) -> Reply:
        try:
            body, escaped = request_body(self._model, request)
        except images.UnusableImage as error:
            return Reply(str(error), "error")
        retrying = tenacity.AsyncRetrying(sleep=self._pause, **retry_policy(self._model))
        try:
            reply: Reply = await retrying(self._attempt, request, pydantic_core.to_json(body))
        except Transient as error:
            self._failures_in_a_row += 1
            if not self._reached or self._failures_in_a_row >= _FAILURES_THAT_END_A_RUN or not _worth_retrying(error):
                wait = f" It asks for a wait of {error.wait:.0f} s." if error.wait else ""
                raise Stopped(f"{self._backend.base_url} is not answering ({error}).{wait}") from None
            return Reply(str(error), "error")
        self._failures_in_a_row = 0
        return replace(reply, escaped=escaped) if escaped else reply

    async def _pause(self, seconds: float) -> None:
        self._backend.retries += 1
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _attempt(self, request: Request, content: bytes) -> Reply:
        async with self._throttle.slot():
            if self._fatal:
                raise self._fatal
            try:
                # The whole call is timed: the SDK's own timeout restarts with every byte that trickles in.
                async with asyncio.timeout(self._model.timeout):
                    # post() skips the typed method's walk over the body and its models, most of a call's CPU time.
                    response = await self._client.post("/chat/completions", cast_to=self._response, content=content)
            except self._openai.APIStatusError as error:
                self._reached = True
                return self._backend.failure(error.status_code, error.response.text, error.response.headers)
            except (self._openai.APITimeoutError, TimeoutError):
                raise Transient(f"no answer within {self._model.timeout:g} s") from None
            except self._openai.APIConnectionError as error:
                raise Transient(self._backend.without_key(f"connection failed: {error.__cause__!r}")) from None
            self._reached = True
            text = self._backend.without_key(response.text)
            try:
                return read_completion(self._model, request, json.loads(text))
            except ValueError:
                raise Transient(f"the server's answer is not JSON: {text[:200]!r}") from None


def retry_policy(model: ModelConfig) -> dict[str, Any]:
    retry, stop = tenacity.retry_if_exception(_worth_retrying), tenacity.stop_after_attempt(model.max_attempts)
    return {"retry": retry, "stop": stop, "wait": _wait, "reraise": True}


def _worth_retrying(error: BaseException) -> bool:
    return isinstance(error, Transient) and (error.wait or 0) <= LONGEST_WAIT_SECONDS


_backoff = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.25)


def _wait(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
    return _backoff(state) if asked is None else float(asked)


class _Throttle:
    """Halves the calls allowed at once when the server is overloaded, and wins them back slowly."""

    def __init__(self, most: int) -> None:
        self._most, self._allowed, self._active = most, float(most), 0
        self._halved_at = 0.0
        self._changed = asyncio.Condition()

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._changed:
            await self._changed.wait_for(lambda: self._active < int(self._allowed))
            self._active += 1
        started = time.monotonic()
        try:
            yield
            self._allowed = min(self._most, self._allowed + 1 / self._allowed)
        except Transient as error:
            if error.throttled and started > self._halved_at:  # one burst of 429s halves once
                self._allowed, self._halved_at = max(1.0, self._allowed / 2), time.monotonic()
            raise
        finally:
            async with self._changed:
                self._active -= 1
                self._changed.notify(max(0, int(self._allowed) - self._active))
