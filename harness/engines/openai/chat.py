"""OpenAI and compatible servers, asked directly."""

import asyncio
import contextlib
import json
import os
import queue
import ssl
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace
from functools import cache

import pydantic_core  # writes an image's base64 several times faster than json does
import tenacity

from harness.core.requests import Capabilities, Reply, Request
from harness.engines.openai.dialect import Dialect
from harness.engines.openai.failures import Rejected, Transient
from harness.engines.openai.server import Server, worth_retrying
from harness.engines.openai.throttle import Throttle
from harness.engines.openai.wire import reply_limit
from harness.engines.reasoning import ran_out_thinking
from harness.support import images
from harness.support.errors import InputError, Stopped

_FAILURES_THAT_END_A_RUN = 64
_MOST_ADAPTATIONS = 12


class OpenAIBackend:
    capabilities = Capabilities(scores_choices=False, holds_weights=False)

    def __init__(self, server: Server) -> None:
        self.server = server
        self.retries = self.most_images = 0
        self.throttle = Throttle(server.model.concurrency, server.model.timeout)
        self.reached = False  # the server has answered in some way
        self.may_guess = True  # at what a server dislikes, until a request has got through or that was tried

    def fingerprint(self) -> dict[str, object]:
        return self.server.fingerprint()

    def learnt(self) -> dict[str, object]:
        return asdict(self.server.dialect)

    def forget(self) -> None:
        self.server.forget()

    def check(self) -> None:
        self.server.key()

    def estimate(self, request: Request) -> float | None:
        return self.server.tariff.estimate(request, reply_limit(self.server.model, self.server.dialect, request))

    def stands(self, request: Request, reply: Reply) -> bool:
        """Not one that lacked the room to reason which is now given."""
        if not ran_out_thinking(reply):
            return True
        roomy = replace(self.server.dialect, thinks=True)
        return 2 * max(reply.output_tokens, request.max_tokens) > reply_limit(self.server.model, roomy, request)

    def prepare(self, requests: Sequence[Request]) -> None:
        self.check()

    def close(self) -> None:
        """Connections last for one `answer`."""

    def answer(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        """A new request starts only after the caller has taken, and so stored, an earlier reply."""
        server, waiting = self.server, iter(requests)
        finished: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        in_flight: dict[Future[Reply], Request] = {}
        fatal: BaseException | None = None
        request, calls = None, _Calls(self)
        try:
            while True:
                while (
                    not fatal and len(in_flight) < self.throttle.allowed and (request := request or next(waiting, None))
                ):
                    if not server.reserve(request, dialect := server.dialect):
                        fatal = None if in_flight else server.budget.exhausted()
                        break
                    future = asyncio.run_coroutine_threadsafe(calls.complete(request, dialect), calls.loop)
                    in_flight[future], request = request, None
                    future.add_done_callback(finished.put)
                if not in_flight:
                    break
                future = finished.get()
                answered = in_flight.pop(future)
                try:
                    yield answered, future.result()
                except (InputError, Stopped) as error:
                    fatal = fatal or error  # calls in flight are paid for, so their replies are still collected
                fatal = fatal or server.budget.halt
        finally:
            calls.close()
        if fatal:
            raise fatal


@cache
def _trust_store(*_locations: str | None) -> ssl.SSLContext:
    """Reading certificates is slow, and a search starts calls many times. The locations are the cache's key."""
    import httpx2

    return httpx2.create_ssl_context()


class _Calls:
    """An event loop on a thread of its own, so that a notebook's running loop is no obstacle."""

    def __init__(self, backend: OpenAIBackend) -> None:
        options = backend.server.client_options()
        import httpx2
        import openai

        self._backend, self._server, self._model = backend, backend.server, backend.server.model
        self._openai, self._httpx = openai, httpx2
        # A client for each call in flight, since a shared pool looks through all its connections for every request.
        trusted = _trust_store(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        self._connect = lambda: openai.AsyncOpenAI(
            **options, http_client=openai.DefaultAsyncHttpxClient(verify=trusted)
        )
        self._idle = [self._connect()]
        self._retrying = tenacity.AsyncRetrying(sleep=self._pause, **self._server.retry_policy())
        self._failures_in_a_row = self._active = 0
        self._fatal: Exception | None = None
        self._stopping, self._vacancy = asyncio.Event(), asyncio.Condition()
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def close(self) -> None:
        async def shut_down() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.gather(*(client.close() for client in self._idle))

        asyncio.run_coroutine_threadsafe(shut_down(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def complete(self, request: Request, dialect: Dialect) -> Reply:
        """The request's worst case is set aside already."""
        try:
            return await self._negotiated(request, dialect)
        except images.UnusableImage as error:
            return Reply(str(error), "error")
        except (InputError, Stopped) as error:
            self._fatal = self._fatal or error
            self._stopping.set()
            raise
        finally:
            self._server.budget.settle(request, None)

    async def _negotiated(self, request: Request, dialect: Dialect) -> Reply:
        server, backend, began_with = self._server, self._backend, dialect
        paid, complaints = 0.0, []
        for _ in range(_MOST_ADAPTATIONS):
            body, escaped = server.body(request, dialect)
            try:
                reply = await self._with_retries(request, dialect, pydantic_core.to_json(body))
            except Rejected as rejection:
                complaints.append(rejection)
                if not server.has_optional_fields:
                    break
                changed = dialect.after(rejection.clues, body, self._model.parameters)
                if changed := changed or (dialect.plainer() if backend.may_guess and rejection.is_vague else None):
                    dialect = changed
                    continue
                backend.may_guess = False
                break
            if roomy := server.with_room(request, dialect, reply):
                paid, dialect = paid + (reply.cost or 0), roomy
                server.adopt(dialect)
                continue
            if reply.finish != "error":
                backend.may_guess = False
                if dialect != began_with or server.remembered is None:
                    server.adopt(dialect)
            if escaped or paid:
                reply = replace(reply, escaped=escaped, cost=(reply.cost or 0) + paid if paid else reply.cost)
            return reply
        return complaints[-1].final(server.name)

    async def _with_retries(self, request: Request, dialect: Dialect, content: bytes) -> Reply:
        try:
            reply: Reply = await self._retrying.copy()(self._attempt, request, dialect, content)
        except Transient as error:
            self._failures_in_a_row += 1
            hopeless = not self._backend.reached or self._failures_in_a_row >= _FAILURES_THAT_END_A_RUN
            if hopeless or not worth_retrying(error):
                wait = f" It asks for a wait of {error.wait:.0f} s." if error.wait else ""
                raise Stopped(f"{self._server.address} is not answering ({error}).{wait}") from None
            return Reply(str(error), "error")
        self._failures_in_a_row = 0
        return reply

    async def _pause(self, seconds: float) -> None:
        self._backend.retries += 1
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _attempt(self, request: Request, dialect: Dialect, content: bytes) -> Reply:
        server, throttle, budget = self._server, self._backend.throttle, self._server.budget
        if self._active >= throttle.allowed:  # a retry, after the number allowed was lowered
            async with self._vacancy:
                await self._vacancy.wait_for(lambda: self._active < throttle.allowed)
        self._active, started = self._active + 1, time.monotonic()
        try:
            if stop := self._fatal or server.budget.halt:
                raise stop
            if not (budget.holds(request) or server.reserve(request, dialect)):
                raise budget.exhausted()
            reply = await self._post(request, dialect, content)
            budget.settle(request, reply.cost)
            if reply.finish != "error" and not ran_out_thinking(reply):
                throttle.answered(started)
            return reply
        except Transient as error:
            throttle.failed(started, error)
            if error.billed:
                budget.settle(request, None, lost=True)
            raise
        except asyncio.CancelledError:
            budget.settle(request, None, lost=True)
            raise
        finally:
            async with self._vacancy:
                self._active -= 1
                self._vacancy.notify_all()

    async def _post(self, request: Request, dialect: Dialect, content: bytes) -> Reply:
        server, client = self._server, self._idle.pop() if self._idle else self._connect()
        try:
            # The whole call is timed: the SDK's own timeout restarts with every byte that trickles in.
            async with asyncio.timeout(self._model.timeout):
                # post() skips the typed method's walk over the body and its models, most of a call's CPU time.
                response = await client.post(server.endpoint, cast_to=self._httpx.Response, content=content)
        except self._openai.APIStatusError as error:
            self._backend.reached = True
            return server.failure(error.status_code, error.response.text, error.response.headers)
        except (self._openai.APITimeoutError, TimeoutError):
            raise Transient(f"no answer within {self._model.timeout:g} s", throttled=True, billed=True) from None
        except self._openai.APIConnectionError as error:
            sent = not isinstance(error.__cause__, self._httpx.ConnectError)
            raise Transient(server.without_key(f"connection failed: {error.__cause__!r}"), billed=sent) from None
        finally:
            self._idle.append(client)
        self._backend.reached = True
        try:
            body = json.loads(response.content)
        except ValueError:
            told = server.without_key(response.text)[:200]
            raise Transient(f"the server's answer is not JSON: {told!r}", billed=True) from None
        return server.reply(request, dialect, body)
