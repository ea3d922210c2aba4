"""vLLM in this process, fed as a stream so that it never waits for an image or for the end of a batch."""

import gc
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from typing import Any

from vllm import PoolingParams, SamplingParams
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.exceptions import EngineDeadError

from harness.config.models import ModelConfig
from harness.core.items import Picture
from harness.core.requests import Reply, Request
from harness.engines.local.chat_format import Chat, ChatFormat
from harness.engines.local.engine import NotFinite
from harness.engines.local.load_errors import brief
from harness.engines.local.spellings import Edges, Path
from harness.engines.local.vllm import start as vllm_start
from harness.engines.local.weights import download_weights, switch_point
from harness.support.errors import InputError, Stopped

_IN_FLIGHT = 128
_DECODED_AHEAD = 16
_DECODING_THREADS = 4
_MOST_TOKEN_IDS = 256  # vLLM's cap on logprob_token_ids
_COMMON = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


@dataclass(eq=False)
class _Job:
    request: Request
    chat: Chat
    media: dict[str, object]
    edges: Edges = field(default_factory=dict)
    calls: int = 0  # in the engine now
    counts: dict[str, int] = field(default_factory=dict)
    failure: Reply | None = None


class VLLMEngine:
    """With LongRoPE, vLLM encodes positions by the engine's length and transformers by the prompt's. So that a reply
    depends on its request alone, short and long requests go to engines of their own, one after the other."""

    def __init__(self, model: ModelConfig, most_images: int, pooling: bool = False) -> None:
        vllm_start.check_hardware()
        self.most_images: float = max(1, most_images)
        self._model, self._format = model, ChatFormat(model)
        download_weights(model.model, model.revision or "main")
        self._adapter = vllm_start.vision_adapter(model)
        short = switch_point(model.model, model.revision)
        self._short = short if short and short < (model.max_model_len or math.inf) else None
        self._numbers = count()
        self._llm: Any = None
        self._long, self._pooling = self._likely_long(most_images), pooling
        self._use(self._long, pooling)

    def _likely_long(self, images: int) -> bool:
        return self._short is not None and images > 1

    def _use(self, long: bool, pooling: bool = False) -> None:
        if self._llm is None or (long, pooling) != (self._long, self._pooling):
            self.close()
            length = self._model.max_model_len if long or self._short is None else self._short
            model = self._model.model_copy(update={"max_model_len": length})
            self._llm = vllm_start.start(model, int(self.most_images), pooling)
            self._long, self._pooling = long, pooling

    def close(self) -> None:
        if self._llm is not None:
            self._llm.llm_engine.engine_core.shutdown()
            self._llm = None
            gc.collect()

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        """Hidden states come from the pooling runner, which is an engine of its own. The one that is up goes first."""
        for pooling in (self._pooling, not self._pooling):
            if some := [request for request in requests if bool(request.blank) == pooling]:
                yield from self._answer(some, pooling)

    def _answer(self, requests: Sequence[Request], pooling: bool) -> Iterator[tuple[Request, Reply]]:
        # Requests about one image become neighbours, while the engine still has its features.
        ordered = sorted(requests, key=lambda request: [picture.digest for picture in request.pictures])
        long, misplaced = self._likely_long(max(len(request.pictures) for request in ordered)), []
        self._use(long, pooling)
        for request, reply in self._stream(ordered):
            if self._short and long != self._needs_long(reply):
                misplaced.append(request)
            else:
                yield request, reply
        if misplaced:
            self._use(not long, pooling)
            yield from self._stream(misplaced)

    def _needs_long(self, reply: Reply) -> bool:
        if reply.finish == "error":
            return self._long or "maximum" in reply.text
        return reply.input_tokens + max(reply.output_tokens, 1) >= (self._short or 0)

    def _stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        engine, waiting = self._llm.llm_engine, deque(requests)
        calls: dict[str, tuple[_Job, Path]] = {}
        threads = ThreadPoolExecutor(_DECODING_THREADS)
        room = (_DECODED_AHEAD + 1) * int(self.most_images)
        decoded = lru_cache(room)(lambda picture: threads.submit(self._format.image, picture))
        try:
            while waiting or calls:
                while waiting and len(calls) < _IN_FLIGHT:
                    for position in range(min(_DECODED_AHEAD, len(waiting))):
                        for picture in waiting[position].pictures:
                            decoded(picture)
                    request = waiting.popleft()
                    if failure := _failure_of(lambda request=request: self._send(self._job(request, decoded), calls)):  # type: ignore[misc]
                        yield request, failure
                for output in engine.step() if calls else ():
                    job, prefix = calls.pop(output.request_id)
                    if reply := self._receive(job, prefix, output, calls):
                        yield job.request, reply
        except EngineDeadError as error:
            calls.clear()
            raise Stopped(f"The vLLM engine died ({brief(error)}).") from None
        finally:
            threads.shutdown(cancel_futures=True)
            if calls:
                engine.abort_request(list(calls))

    def _job(self, request: Request, decoded: Callable[[Picture], Future[Any]]) -> _Job:
        media: dict[str, object] = {
            "multi_modal_data": {"image": [decoded(picture).result() for picture in request.pictures]},
            # vLLM trusts these in place of hashing the pixels; they are content hashes, so that is safe.
            "multi_modal_uuids": {"image": [picture.digest for picture in request.pictures]},
        }
        return _Job(request, self._format.render(request), media if request.pictures else {})

    def _send(self, job: _Job, calls: dict[str, tuple[_Job, Path]]) -> None:
        for prefix, options in self._steps(job):
            (prompt,) = self._llm.renderer.render_cmpl([{"prompt_token_ids": [*job.chat.tokens, *prefix], **job.media}])
            name = str(next(self._numbers))
            self._llm.llm_engine.add_request(
                name,
                prompt,
                PoolingParams(task="token_embed")
                if job.request.blank
                else SamplingParams(**options, **_COMMON, output_kind=RequestOutputKind.FINAL_ONLY),
                lora_request=self._adapter if job.media else None,
                priority=-1 if prefix else 0,  # ahead of the queue, while its prompt is in the cache
            )
            calls[name] = job, prefix
            job.calls += 1

    def _steps(self, job: _Job) -> Iterator[tuple[Path, dict[str, object]]]:
        request, tree = job.request, job.chat.spellings
        if tree is None:
            watch = {"logprobs": 0} if self._model.dtype == "float16" else {}  # text alone would not show an overflow
            yield (
                (),
                {"max_tokens": request.max_tokens, "temperature": request.temperature, "seed": request.seed, **watch},
            )
            return
        for prefix in tree.worth_scoring(job.edges):
            # A decoded token costs one token and a further call up to a block, so a call spells a word to its end.
            paths = [prefix] if tree.one_token and not prefix else tree.below(prefix)
            tokens = sorted({token for path in paths for token in tree.branches[path]})
            if len(tokens) > _MOST_TOKEN_IDS:
                paths, tokens = [prefix], tree.branches[prefix]
            for start in range(0, len(tokens), _MOST_TOKEN_IDS):
                some = tokens[start : start + _MOST_TOKEN_IDS]
                options = {"temperature": 0, "detokenize": False, "logprob_token_ids": some}
                if depth := max(map(len, paths)) - len(prefix):
                    ends = sorted(set(some) - {path[-1] for path in paths[1:]})
                    options |= {"allowed_token_ids": some, "stop_token_ids": ends}
                yield prefix, options | {"max_tokens": depth + 1}

    def _receive(self, job: _Job, prefix: Path, output: Any, calls: dict[str, tuple[_Job, Path]]) -> Reply | None:
        """The job's reply, once it needs no further call."""
        job.calls -= 1
        if job.request.blank:
            return self._features(job, output)
        written, tree = output.outputs[0], job.chat.spellings
        job.counts = job.counts or {
            "input_tokens": len(output.prompt_token_ids),
            "cached_tokens": output.num_cached_tokens or 0,
        }
        if written.finish_reason not in ("stop", "length"):
            job.failure = Reply(f"vLLM ended the request with '{written.finish_reason}'", "error")
        elif any(math.isnan(entry.logprob) for step in written.logprobs or () for entry in step.values()):
            job.failure = Reply(str(NotFinite(self._model.dtype)), "error")
        elif tree is None:
            counts: dict[str, Any] = job.counts | {"output_tokens": len(written.token_ids), "escaped": job.chat.escaped}
            return Reply(written.text, written.finish_reason, **counts)
        else:
            for token, step in zip(written.token_ids, written.logprobs, strict=True):
                if prefix in tree.branches:
                    following = (each for each in tree.branches[prefix] if each in step)
                    job.edges.setdefault(prefix, {}).update({each: math.exp(step[each].logprob) for each in following})
                prefix = (*prefix, token)
        if not job.calls and not job.failure:
            job.failure = _failure_of(lambda: self._send(job, calls))
        return None if job.calls else job.failure or job.chat.scored(job.edges, **job.counts)

    def _features(self, job: _Job, output: Any) -> Reply:
        tokens, span = list(output.prompt_token_ids), self._format.span(job.request, job.chat)
        try:
            return replace(span.pool(tokens, output.outputs.data[:, None]), input_tokens=len(tokens))
        except NotFinite as error:
            return Reply(str(error), "error")


def _failure_of(work: Callable[[], None]) -> Reply | None:
    """A request that the engine will not take fails alone."""
    try:
        work()
    except (InputError, EngineDeadError):
        raise
    except Exception as error:
        return Reply(brief(error), "error")
    return None
