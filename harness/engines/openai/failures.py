"""What each failure of a Chat Completions server means."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from harness.config.models import ModelConfig
from harness.core.requests import Reply
from harness.support.errors import InputError, Stopped

_SPENT_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|credit balance is too low|(?:usage|spend)_limit_exceeded|billing_hard"
)
_POLICY = re.compile(
    r"content[_ ]?(?:filter|policy|management|exists risk)|invalid_prompt|safety system|usage polic|moderation"
    r"|data_?inspection_?failed|inappropriate content|sensitive ?(?:content|word)|prohibited_content"
    r"|responsibleai|^1301 "
)
_IMAGE_CAP = re.compile(r"at most \d+ image|too many images|only (?:one|1|a single) image|limit.mm.per.prompt")
_NO_IMAGES = re.compile(
    r"image(?:_url|s| input)?\W+(?:is|are) (?:not|only) supported|not (?:a multimodal|support (?:image|vision|multi))"
    r"|at most 0 image|unknown variant .image_url|no endpoints found that support image"
)
_UNSUPPORTED = re.compile(r"unsupported[_ ](?:parameter|value)|unknown[_ ](?:parameter|name)|unrecognized request arg")
_BAD_KEY = re.compile(
    r"api.key (?:not valid|expired)|api_key_invalid|(?:incorrect|invalid)[_ ]api[_ ]key|valid api key"
)
_BEHIND_A_GATEWAY = (502, 504, 524)  # the model may have answered, and been paid


class Transient(Exception):
    """A failure that another attempt may not meet. One that is `billed` may have cost as much as an answer."""

    def __init__(self, message: str, wait: float | None = None, throttled: bool = False, billed: bool = False) -> None:
        super().__init__(message)
        self.wait, self.throttled, self.billed = wait, throttled, billed


class Rejected(Exception):
    """The server would not take this request, perhaps for a field that it can do without."""

    def __init__(self, message: str, clues: str, field: str | None) -> None:
        super().__init__(message)
        self.clues, self._field = clues, field

    @property
    def is_vague(self) -> bool:
        """It names no field, and does not blame the item."""
        return not self._field and not re.search(
            r"image|context|token|length|too (?:long|large)|unsupported", self.clues
        )

    def final(self, name: str) -> Reply:
        """Once there is nothing left to drop."""
        if _UNSUPPORTED.search(self.clues):
            raise InputError(
                f"Model '{name}' does not accept a parameter ({self}). Take it out of the `parameters` of its "
                f'harness.toml entry, or list it there: unsupported = ["{self._field or "NAME"}"].'
            )
        return Reply(str(self), "error")


class NoImages(InputError):
    pass


def status_within(error: Any) -> int:
    """Of an error that came inside an answer."""
    codes = [str(error.get(key)) for key in ("code", "status")] if isinstance(error, dict) else []
    if stated := [int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)]:
        return stated[0]
    text = json.dumps(error).lower()
    if _POLICY.search(text) or "invalid_request" in text:
        return 400
    return 429 if "rate_limit" in text else 502


def read_failure(name: str, model: ModelConfig, status: int, body: Any, headers: Mapping[str, str]) -> Reply:
    """A refusal or an error of this one request; raises what may pass, or would fail every request."""
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error", body) if isinstance(body, dict) else body
    error = error if isinstance(error, dict) else {"message": error}
    told = error.get("message") or error.get("detail") or ""
    if isinstance(told, list):  # FastAPI repeats the input, which is the user's text
        told = [{key: value for key, value in e.items() if key != "input"} if isinstance(e, dict) else e for e in told]
    passed_on = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    message = f"HTTP {status}: {' '.join(map(str, filter(None, [told, passed_on])))[:800]}"
    clues = " ".join(str(error.get(key) or "") for key in ("code", "type", "param")).lower() + " " + message.lower()
    wait = _retry_after(headers)
    if status == 402 and (wait is not None or re.search(r"in.flight", f"{clues} {error.get('metadata')}")):
        raise Transient(message, wait, throttled=True)
    if _SPENT_QUOTA.search(clues) or status == 402:
        raise Stopped(f"The account's quota is spent ({message}).")
    if _NO_IMAGES.search(clues):
        raise NoImages(f"Model '{name}' takes no images ({message}). Set vision = false in its harness.toml entry.")
    if status in (408, 409, 429) or status >= 500:
        raise Transient(message, wait, status in (429, 503, 529), status in _BEHIND_A_GATEWAY)
    if status != 401 and _POLICY.search(clues):
        # Only the model's own host says so in its API's form. A proxy's verdict is not the model's.
        return Reply(message, "refusal" if status in (400, 422) and isinstance(body, dict) else "error")
    if status in (401, 403) or _BAD_KEY.search(clues):
        if status == 403 and not isinstance(body, dict):
            return Reply(message, "error")
        variable = model.api_key_env or ("the variable named by api_key_env" if model.base_url else "OPENAI_API_KEY")
        raise InputError(f"The server rejected the key of model '{name}' ({message}). Check {variable}.")
    if status in (404, 410) or "model_not_found" in clues or re.search(r"model\W[^.]*\bdeprecated(?! for)", clues):
        retired = f" It was reported to retire on {model.retires}." if model.retires else ""
        advice = f"Use --model {model.successor}." if model.successor else "Check model and base_url in harness.toml."
        raise InputError(f"The server has no model '{model.model}' ({message}).{retired} {advice}")
    if _IMAGE_CAP.search(clues):
        raise InputError(
            f"The server takes fewer images than a request holds ({message}). Use fewer --shots, or raise its limit "
            "(vllm serve --limit-mm-per-prompt)."
        )
    raise Rejected(message, clues, error.get("param"))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(header, "")):
            return float(headers[header]) * unit
    try:
        return max(0.0, (parsedate_to_datetime(headers.get("retry-after", "")) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None
