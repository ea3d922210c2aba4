"""What an in-process engine is, and how one request's failure is kept from the others."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from harness.core.requests import Reply, Request
from harness.engines.local.load_errors import brief
from harness.support.errors import InputError, Stopped


class Engine(Protocol):
    most_images: float

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]: ...

    def close(self) -> None: ...


def isolating(
    work: Callable[[Sequence[Request]], Sequence[Reply]], batch: Sequence[Request]
) -> Iterator[tuple[Request, Reply]]:
    """Halve a batch that fails until the requests at fault stand alone."""
    try:
        replies = work(batch)
    except (InputError, Stopped):
        raise
    except Exception as error:
        replies = [Reply(brief(error), "error")] if len(batch) == 1 else []
    if replies:
        yield from zip(batch, replies, strict=True)
    else:
        yield from isolating(work, batch[: len(batch) // 2])
        yield from isolating(work, batch[len(batch) // 2 :])


class PromptTooLong(Exception):
    def __init__(self, needed: int, allowed: int) -> None:
        super().__init__(
            f"the prompt needs {needed} tokens, images included, and the model allows {allowed}. "
            "Use fewer shots or raise max_model_len."
        )


class NotFinite(ArithmeticError):
    def __init__(self, dtype: str) -> None:
        advice = ': its values overflow. Set dtype = "float32" in its harness.toml entry' if dtype == "float16" else ""
        super().__init__(f"the model's output is not finite (NaN) in {dtype}{advice}.")
