"""OpenAI's moderation endpoint."""

from collections.abc import Mapping
from typing import Any

from harness.core.requests import Reply, Request
from harness.engines.openai.dialect import Dialect
from harness.engines.openai.failures import Transient
from harness.engines.openai.server import Server
from harness.engines.openai.wire import data_url
from harness.support.files import well_formed


class ModerationServer(Server):
    endpoint = "/moderations"
    has_optional_fields = False

    def body(self, request: Request, dialect: Dialect) -> tuple[Mapping[str, object], int]:
        text = well_formed("".join(request.texts))
        shown = [{"type": "image_url", "image_url": {"url": data_url(picture)}} for picture in request.pictures]
        parts = [*[{"type": "text", "text": text}] * bool(text), *shown]
        return {"model": self.model.model, "input": parts if shown else text}, 0

    def read(self, body: Any, batched: bool) -> Reply:
        try:
            given = body["results"][0]["category_scores"].items()
            scores = {str(name): float(score) for name, score in given if score is not None}
            if not scores or not all(0 <= score <= 1 for score in scores.values()):
                raise ValueError
        except (LookupError, TypeError, AttributeError, ValueError):
            raise Transient(f"the server's answer is not a moderation: {str(body)[:200]}") from None
        return Reply("", "scored", scores, served_by=body.get("model"), served_model=body.get("model"))
