"""The Chat Completions format: request bodies and replies."""

import base64
import math
import re
from collections.abc import Mapping
from typing import Any

from harness.config.models import ModelConfig, Prices
from harness.core.items import Picture
from harness.core.requests import Reply, Request, TokenChoices, without_system_role
from harness.engines.openai.dialect import LIMIT_FIELDS, Dialect
from harness.engines.openai.failures import Transient
from harness.support import images
from harness.support.files import well_formed

# A server's tokenizer is unknown, so this covers the shapes that open models give their control tokens.
_CONTROL_TOKEN = re.compile(
    r"<(?=[|｜][^\s|｜]{1,40}[|｜]>|/?(?:s|image|img|think|global-img|[be]os|[a-z]{1,20}_[a-z\d_]{1,40})>)|\[(?=/?INST]|IMG])"
)
_FILTERED = re.compile(
    r"content.?filter|safety|prohibited|blocklist|spii|recitation|refusal|guardrail|sensitive|moderat"
)
_FAILED = re.compile(r"error|fail|abort|insufficient|timeout|cancel|overload|unavailable|malformed|^other$")
_CUT_OFF = ("length", "max_tokens", "model_length")
_FEWEST_WORDS_TO_JUDGE = 300
_BYTES_IN_A_LONG_TOKEN = 8
_LEAST_SHARE_READ = 0.8


def reply_limit(model: ModelConfig, dialect: Dialect, request: Request) -> int:
    given = [value for field in LIMIT_FIELDS if isinstance(value := model.parameters.get(field), int)]
    return max(given, default=request.max_tokens + model.thinking_tokens * (dialect.thinks or bool(model.thinking)))


def data_url(picture: Picture) -> str:
    media_type, data = images.encoded(picture)
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def request_body(model: ModelConfig, dialect: Dialect, request: Request) -> tuple[dict[str, Any], int]:
    """The JSON body, and how many control tokens in its text were defused."""
    dropped = {*dialect.dropped, *model.unsupported}
    detail = {} if "detail" in dropped else {"detail": model.image_detail}
    messages, escaped = [], 0
    for message in without_system_role(request.messages) if "system" in dropped else request.messages:
        content: list[dict[str, object]] = []
        for part in message.parts:
            if isinstance(part, str):
                text, count = _CONTROL_TOKEN.subn(r"\g<0> ", well_formed(part))
                escaped += count
                content.append({"type": "text", "text": text})
            else:
                content.append({"type": "image_url", "image_url": {"url": data_url(part), **detail}})
        only_text = len(content) == 1 and content[0]["type"] == "text"
        messages.append({"role": message.role, "content": content[0]["text"] if only_text else content})
    # Both names of the limit, since some servers pass over the one that they do not know.
    body = dict[str, Any](model=model.model, messages=messages) | dict.fromkeys(
        LIMIT_FIELDS, reply_limit(model, dialect, request)
    )
    body |= {"temperature": request.temperature, "top_p": 1, "seed": request.seed, "store": False}
    if request.choices and "logprobs" not in dropped:
        body |= {"logprobs": True, "top_logprobs": dialect.top_logprobs}
    if model.thinking is not None:
        body["chat_template_kwargs"] = {"enable_thinking": model.thinking}
    body |= {name: value for name, value in model.parameters.items() if name != "top_logprobs" or name in body}
    if dropped >= set(LIMIT_FIELDS):
        dropped -= set(LIMIT_FIELDS) - set(model.unsupported)
    return {name: value for name, value in body.items() if name not in dropped}, escaped


def error_within(body: Any) -> Any:
    """Gateways report a failure inside an answer with status 200."""
    body = body[0] if isinstance(body, list) and body else body
    if not isinstance(body, dict):
        return None
    first = body["choices"][0] if isinstance(body.get("choices"), list) and body["choices"] else None
    return body.get("error") or (first.get("error") if isinstance(first, dict) else None)


def read_completion(body: Any, prices: Prices | None, batched: bool = False) -> Reply:
    try:
        blocked = (body.get("promptFeedback") or body.get("prompt_feedback") or {}).keys() & {
            "blockReason",
            "block_reason",
        }
        choice = {} if blocked else body["choices"][0]
        message = choice.get("message") or {}
        reason = " ".join(
            str(choice[key]) for key in ("finish_reason", "native_finish_reason") if choice.get(key)
        ).lower()
        refused = bool(blocked or message.get("refusal") or _FILTERED.search(reason))
        if not refused and _FAILED.search(reason):
            raise Transient(f"the server gave up with '{reason[:80]}'", billed=True)
        cut_off = reason.partition(" ")[0] in _CUT_OFF
        if not (refused or cut_off or message):
            raise TypeError
        return Reply(
            text=str(message.get("refusal") or _text(message.get("content"))),
            finish="refusal" if refused else "length" if cut_off else "stop",
            tokens=_tokens((choice.get("logprobs") or {}).get("content") or []) or None,
            served_by=" ".join(str(body[k]) for k in ("model", "system_fingerprint", "provider") if body.get(k))
            or None,
            served_model=str(body["model"]) if body.get("model") else None,
            **_usage(body.get("usage") or {}, prices, batched),
        )
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Transient(f"the server's answer is not a chat completion: {str(body)[:200]}", billed=True) from None


def _text(content: Any) -> str:
    """Of a list of parts, the text ones: thinking is left out."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError
    texts = (part if isinstance(part, str) else part["text"] for part in content if _is_text(part))
    return "".join(texts)


def _is_text(part: Any) -> bool:
    return isinstance(part, str) or (part.get("type", "text") in ("text", "output_text") and not part.get("thought"))


def _tokens(entries: list[Any]) -> TokenChoices:
    def known(candidates: list[Any]) -> list[tuple[str, float]]:
        pairs = ((str(each["token"]), each.get("logprob")) for each in candidates if each)
        return [
            (token, float(value)) for token, value in pairs if isinstance(value, int | float) and math.isfinite(value)
        ]

    def rivals(entry: Any) -> list[tuple[str, float]]:
        top = known(entry.get("top_logprobs") or [])
        return top if any(token == entry["token"] for token, _ in top) else known([entry]) + top

    return [(str(entry["token"]), rivals(entry)) for entry in entries if entry]


def _usage(usage: Mapping[str, Any], prices: Prices | None, batched: bool) -> dict[str, Any]:
    details = usage.get("prompt_tokens_details") or {}
    read = int(usage.get("prompt_tokens") or 0)
    cached = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    written = int(details.get("cache_write_tokens") or usage.get("cache_write_tokens") or 0)
    # Gemini's thinking shows only in the total.
    output = max(int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - read if read else 0)
    billed = usage.get("cost") if isinstance(usage.get("cost"), int | float) else None
    cost = prices.cost(read, cached, output, written, batched) if prices and read else billed
    return {"input_tokens": read, "cached_tokens": cached, "output_tokens": output, "cost": cost}


def unread_part(request: Request, reply: Reply) -> str | None:
    """Some servers drop the start of a long prompt without a word. Only their count of its tokens shows it."""
    texts = [part for message in request.messages for part in message.parts if isinstance(part, str)]
    if not reply.input_tokens or sum(map(len, texts)) < _FEWEST_WORDS_TO_JUDGE:
        return None
    words = re.findall(r"\w+", " ".join(texts))
    fewest = max(len(words), len("".join(words).encode(errors="replace")) // _BYTES_IN_A_LONG_TOKEN)
    if fewest < _FEWEST_WORDS_TO_JUDGE or max(reply.input_tokens, reply.cached_tokens) >= _LEAST_SHARE_READ * fewest:
        return None
    return (
        f"the server cut the prompt: it read {reply.input_tokens} tokens of at least {fewest}. Raise its context "
        "length (Ollama: OLLAMA_CONTEXT_LENGTH), or use fewer --shots"
    )
