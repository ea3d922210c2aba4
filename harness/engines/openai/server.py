"""One model on one server: its address, key, dialect and prices, and what its answers mean."""

import json
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import tenacity

from harness.config.models import ADDRESS, ModelConfig
from harness.core.requests import Reply, Request
from harness.engines.costs import Budget, Tariff
from harness.engines.openai.catalogue import listed
from harness.engines.openai.dialect import Dialect
from harness.engines.openai.failures import Rejected, Transient, read_failure, status_within
from harness.engines.openai.wire import error_within, read_completion, reply_limit, request_body, unread_part
from harness.engines.reasoning import ran_out_thinking
from harness.support import images
from harness.support.cache import KeyValues
from harness.support.errors import InputError, Stopped, listing
from harness.support.files import digest
from harness.support.progress import say

OPENAI_URL = "https://api.openai.com/v1"
LONGEST_WAIT_SECONDS = 120
_TOKENS_OVER_LIMIT = 4  # some servers count the marks that open and close a reply
_LENGTH_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length", "n_ctx", "n_ctx_train")
_backoff = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.25)


class Server:
    endpoint = "/chat/completions"
    has_optional_fields = True

    def __init__(self, name: str, model: ModelConfig, store: Path, budget: Budget) -> None:
        self.name, self.model, self.store, self.budget = name, model, store, budget
        self.address = (model.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
        if not ADDRESS.fullmatch(self.address):
            raise InputError(
                "OPENAI_BASE_URL must be an http(s) address with no password, and no query but api-version, since it "
                "is recorded with each run."
            )
        if budget.limit is not None and self.tariff.prices is None:
            raise InputError(f"--max-cost needs prices for model '{name}' in harness.toml.")

    @cached_property
    def tariff(self) -> Tariff:
        return Tariff(self.model, self.model.prices or listed(self.model.model, self.address)[0])

    def fingerprint(self) -> dict[str, object]:
        settings = self.model.model_dump(include={"model", "revision", "image_detail", "parameters", "unsupported"})
        settings |= {} if self.model.thinking is None else {"thinking": self.model.thinking}
        return {"backend": self.model.backend, "server": self.address, "pixels": images.PIXELS_VERSION, **settings}

    @cached_property
    def remembered(self) -> Dialect | None:
        with closing(KeyValues(self.store / "servers.sqlite")) as known, suppress(TypeError, ValueError):
            values = json.loads(known.get(digest(self.fingerprint())) or "")
            return Dialect(**values | {"dropped": tuple(values["dropped"])})
        return None

    @property
    def dialect(self) -> Dialect:
        return self.remembered or Dialect(("max_tokens",) if self.address == OPENAI_URL else ())

    def adopt(self, dialect: Dialect) -> None:
        """Once a request in this dialect got through."""
        before = self.dialect
        if dialect == self.remembered:
            return
        self.remembered = dialect
        with closing(KeyValues(self.store / "servers.sqlite")) as known:
            known.put([(digest(self.fingerprint()), json.dumps(asdict(dialect)).encode())])
        if dropped := sorted(set(dialect.dropped) - {*before.dropped, "max_tokens", "max_completion_tokens"}):
            say(f"Note: '{self.name}' does not take {listing(dropped)}, so requests go without.")
        if dialect.thinks and not before.thinks:
            say(
                f"Note: '{self.name}' reasons before it answers, so each reply may take {self.model.thinking_tokens:,} "
                "more tokens. See `thinking` and `thinking_tokens` for its entry."
            )

    def forget(self) -> None:
        self.remembered = None

    def key(self) -> str:
        variable = self.model.api_key_env or (None if self.model.base_url else "OPENAI_API_KEY")
        if variable is None:
            return ""
        key = os.environ.get(variable, "").strip()
        if not key or not (key.isascii() and key.isprintable()):
            raise InputError(f"Model '{self.name}' needs an API key in the environment variable {variable}.")
        return key

    def client_options(self) -> dict[str, Any]:
        address, _, query = self.address.partition("?")
        options: dict[str, Any] = {"api_key": self.key() or "none", "timeout": self.model.timeout}
        options |= {
            "base_url": address.rstrip("/").removesuffix(self.endpoint),
            "default_query": dict(parse_qsl(query)),
        }
        headers: dict[str, object] = {}
        if self.model.base_url:
            import openai

            # The SDK would add these from the environment, and they belong to OpenAI alone.
            custom = [
                line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
            ]
            headers = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
            headers["Authorization"] = f"Bearer {options['api_key']}"
        if query or (urlsplit(address).hostname or "").endswith(".azure.com"):
            headers["api-key"] = options["api_key"]
        return options | {"default_headers": headers, "max_retries": 0}  # tenacity is the only retry layer

    def context_length(self) -> int | None:
        """As its list of models has it, under any of the names that servers use."""
        import openai

        with suppress(openai.OpenAIError, LookupError, TypeError, ValueError, AttributeError):
            with openai.OpenAI(**self.client_options()) as client:
                models: Any = client.get("/models", cast_to=object)
            (entry,) = [each for each in models["data"] if each["id"] == self.model.model] or models["data"]
            facts = entry | (entry.get("meta") or {})
            return next((int(facts[key]) for key in _LENGTH_KEYS if facts.get(key)), None)
        return None

    def retry_policy(self) -> dict[str, Any]:
        def wait(state: tenacity.RetryCallState) -> float:
            asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
            return _backoff(state) if asked is None else float(asked)

        stop = tenacity.stop_after_attempt(self.model.max_attempts)
        return {"retry": tenacity.retry_if_exception(worth_retrying), "stop": stop, "wait": wait, "reraise": True}

    def without_key(self, message: str) -> str:
        """Servers echo a bad key in their errors."""
        key = self.key()
        return message.replace(key, "[key]") if len(key) >= 4 else message

    def body(self, request: Request, dialect: Dialect) -> tuple[Mapping[str, object], int]:
        """With the number of control tokens that were defused."""
        return request_body(self.model, dialect, request)

    def read(self, body: Any, batched: bool) -> Reply:
        return read_completion(body, self.tariff.prices, batched)

    def reserve(self, request: Request, dialect: Dialect, batched: bool = False) -> bool:
        if self.budget.limit is None:
            return True
        worst_case = self.tariff.worst_case(request, reply_limit(self.model, dialect, request), batched)
        return self.budget.reserve(request, worst_case, self.tariff.margin(request))

    def failure(self, status: int, text: str, headers: Mapping[str, str]) -> Reply:
        """The key is taken out of what is told, but not before the failure is understood."""
        try:
            body = json.loads(text)
        except ValueError:
            body = text
        try:
            reply = read_failure(self.name, self.model, status, body, headers)
        except (Transient, Rejected, InputError, Stopped) as error:
            error.args = (self.without_key(str(error)),)
            raise
        return replace(reply, text=self.without_key(reply.text))

    def reply(self, request: Request, dialect: Dialect, body: Any, batched: bool = False) -> Reply:
        """The reply in an answer with status 200."""
        if error := error_within(body):
            return self.failure(status_within(error), json.dumps({"error": error}), {})
        try:
            reply = self.read(body, batched)
        except Transient as fault:
            fault.args = (self.without_key(str(fault)),)
            raise
        limit = reply_limit(self.model, dialect, request)
        if self.tariff.prices and reply.cost is None:  # it did not count, so the most is assumed
            bound = self.tariff.estimate if self.budget.limit is None else self.tariff.worst_case
            reply = replace(reply, cost=bound(request, limit, batched))
        if self.budget.limit is not None:
            self.tariff.learn(request, reply)
            if reply.output_tokens > limit + _TOKENS_OVER_LIMIT:
                self.budget.halt = Stopped(
                    f"'{self.name}' wrote {reply.output_tokens} tokens where {limit} were allowed, so --max-cost "
                    "cannot be kept. If it reasons unseen, set thinking = true in its entry, which reserves for that."
                )
        cut = unread_part(request, reply)
        return Reply(cut, "error", cost=reply.cost) if cut else reply

    def with_room(self, request: Request, dialect: Dialect, reply: Reply) -> Dialect | None:
        """If the reply ended before its reasoning did, and more room may be given."""
        roomy = replace(dialect, thinks=True)
        limit = reply_limit(self.model, roomy, request)
        return roomy if ran_out_thinking(reply) and limit > reply_limit(self.model, dialect, request) else None


def worth_retrying(error: BaseException) -> bool:
    return isinstance(error, Transient) and (error.wait or 0) <= LONGEST_WAIT_SECONDS
