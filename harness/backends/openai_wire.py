"""The Chat Completions format: request bodies, replies, and what each failure means."""

import base64
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from harness import images
from harness.config import ModelConfig
from harness.core import Reply, Request, TokenChoices
from harness.costs import estimated_cost
from harness.errors import InputError, Stopped
from harness.files import well_formed

TOP_LOGPROBS = 20
# A server's tokenizer is unknown, so this covers the shapes that open models give their control tokens.
_CONTROL_TOKEN = re.compile(
    r"<(?=[|｜][^\s|｜]{1,40}[|｜]>|/?(?:s|image|img|think|global-img|[be]os|[a-z]{1,20}_[a-z\d_]{1,40})>)|\[(?=/?INST]|IMG])"
)
_SPENT_QUOTA = re.compile(r"insufficient_quota|credit_balance_exhausted|(?:usage|spend)_limit_exceeded|billing_hard")
_POLICY = re.compile(r"content[_ ](?:filter|policy|management)|invalid_prompt|safety system|usage polic|moderation")
_IMAGE_CAP = re.compile(r"at most \d+ image|too many images|only (?:one|1|a single) image|limit.mm.per.prompt")
_UNSUPPORTED = re.compile(r"unsupported[_ ](?:parameter|value)|unknown[_ ]parameter|unrecognized request argument")


class Transient(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, message: str, wait: float | None = None, throttled: bool = False) -> None:
        super().__init__(message)
        self.wait, self.throttled = wait, throttled


def request_body(model: ModelConfig, request: Request) -> tuple[dict[str, Any], int]:
    """The JSON body, and how many control tokens in its text were defused."""
    messages, escaped = [], 0
    for message in request.messages:
        content: list[dict[str, Any]] = []
        for part in message.parts:
            if isinstance(part, str):
                text, count = _CONTROL_TOKEN.subn(r"\g<0> ", well_formed(part))
                escaped += count
                content.append({"type": "text", "text": text})
            else:
                media_type, data = images.encoded(part)
                url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
                content.append({"type": "image_url", "image_url": {"url": url, "detail": model.image_detail}})
        only_text = len(content) == 1 and content[0]["type"] == "text"
        messages.append({"role": message.role, "content": content[0]["text"] if only_text else content})
    body: dict[str, Any] = {
        "model": model.model,
        "messages": messages,
        "max_completion_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": 1,
        "seed": request.seed,
        "store": False,
    }
    if request.choices and "logprobs" not in model.unsupported:
        body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
    if model.thinking is not None:
        body["chat_template_kwargs"] = {"enable_thinking": model.thinking}
    for name, value in model.parameters.items():
        if name != "top_logprobs" or name in body:
            body[name] = value
    if "max_completion_tokens" in model.unsupported:
        body["max_tokens"] = request.max_tokens
    return {name: value for name, value in body.items() if name not in model.unsupported}, escaped


def read_completion(model: ModelConfig, request: Request, body: Any) -> Reply:
    try:
        choice, usage = body["choices"][0], body.get("usage") or {}
        message = choice["message"]
        refused = bool(message.get("refusal")) or choice.get("finish_reason") == "content_filter"
        text = (message.get("refusal") if refused else message["content"]) or ""
        if not isinstance(text, str) or choice.get("finish_reason") in ("error", "abort"):
            raise TypeError
        reply = Reply(
            text=text,
            finish="refusal" if refused else "length" if choice.get("finish_reason") == "length" else "stop",
            tokens=_tokens((choice.get("logprobs") or {}).get("content") or []) or None,
            input_tokens=int(usage.get("prompt_tokens") or 0),
            cached_tokens=int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            output_tokens=int(usage.get("completion_tokens") or 0),
            served_by=" ".join(str(body[key]) for key in ("model", "system_fingerprint") if body.get(key)) or None,
        )
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Transient(f"the server's answer is not a chat completion: {str(body)[:200]}") from None
    if model.prices is None:
        return reply
    counted = model.prices.cost(reply.input_tokens, reply.cached_tokens, reply.output_tokens)
    return replace(reply, cost=counted if reply.input_tokens else estimated_cost(model, request))


def _tokens(entries: list[Any]) -> TokenChoices:
    return [
        (str(e["token"]), [(str(rival["token"]), float(rival["logprob"])) for rival in e.get("top_logprobs") or []])
        for e in entries
    ]


def read_failure(name: str, model: ModelConfig, status: int, body: Any, headers: Mapping[str, str]) -> Reply:
    """A refusal or an error of this one request; raises what is transient, or would fail every request."""
    error = body.get("error", body) if isinstance(body, dict) else body
    error = error if isinstance(error, dict) else {"message": error}
    message = f"HTTP {status}: {str(error.get('message') or '')[:500]}"
    clues = f"{error.get('code')} {error.get('type')} {message}".lower()
    if _SPENT_QUOTA.search(clues) or status == 402:
        raise Stopped(f"The account's quota is spent ({message}).")
    if status in (408, 409, 429) or status >= 500:
        raise Transient(message, _retry_after(headers), throttled=status in (429, 503, 529))
    if status != 401 and _POLICY.search(clues):
        return Reply(message, "refusal")
    if status in (404, 410) or "model_not_found" in clues or "deprecated" in clues:
        retired = f" It was reported to retire on {model.retires}." if model.retires else ""
        advice = f"Use --model {model.successor}." if model.successor else "Check model and base_url in harness.toml."
        raise InputError(f"The server has no model '{model.model}' ({message}).{retired} {advice}")
    if status in (401, 403):
        variable = model.api_key_env or ("the variable named by api_key_env" if model.base_url else "OPENAI_API_KEY")
        raise InputError(f"The server rejected the key of model '{name}' ({message}). Check {variable}.")
    if _IMAGE_CAP.search(clues):
        raise InputError(
            f"The server takes fewer images than a request holds ({message}). Use fewer --shots, or raise its limit "
            "(vllm serve --limit-mm-per-prompt)."
        )
    if _UNSUPPORTED.search(clues) or error.get("param") in ("logprobs", "top_logprobs"):
        raise InputError(
            f"Model '{name}' does not accept a parameter ({message}). "
            f'List it in its harness.toml entry: unsupported = ["{error.get("param") or "NAME"}"].'
        )
    return Reply(message, "error")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(header, "")):
            return float(headers[header]) * unit
    try:
        return max(0.0, (parsedate_to_datetime(headers.get("retry-after", "")) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None
