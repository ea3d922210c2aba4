"""Jinja's sandbox, with a bound on the work that a template may do."""

from collections.abc import Iterable, Iterator, Sized
from typing import Any

from jinja2 import TemplateError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_PROMPT_CHARACTERS = 1_000_000
MAX_STEPS = 100_000  # turns of loops, and calls, for one item
_MOST_BITS = 4096
_PADDING_METHODS = ("center", "ljust", "rjust", "zfill", "expandtabs")


class _Counting(CodeGenerator):
    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        node.iter = nodes.Call(nodes.EnvironmentAttribute("counted"), [node.iter], [], None, None, lineno=node.lineno)
        super().visit_For(node, frame)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self.write("environment.bounded(")
        super().visit_Concat(node, frame)
        self.write(")")


class BoundedSandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _Counting
    intercepted_binops = frozenset({"*", "**", "+"})

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.steps = 0
        self.globals = {"range": self.globals["range"]}
        self.filters["center"] = lambda text, width=80: str(text).center(self._small(width))

    def _step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise TemplateError(f"it loops more than the limit of {MAX_STEPS:,} times")

    def counted(self, values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            self._step()
            yield value

    def _small(self, size: int) -> int:
        if size > MAX_PROMPT_CHARACTERS:
            raise TemplateError(f"the prompt is over {MAX_PROMPT_CHARACTERS:,} characters")
        return size

    def bounded(self, value: Any) -> Any:
        self._small(len(value) if isinstance(value, Sized) else 0)
        return value

    def joined(self, pieces: Iterable[str]) -> str:
        """A template's output, refused as soon as it is too long."""
        self.steps, size, kept = 0, 0, []
        for piece in pieces:
            size = self._small(size + len(piece))
            kept.append(piece)
        return "".join(kept)

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        self._step()
        if getattr(function, "__name__", None) in _PADDING_METHODS and arguments:
            self._small(arguments[0])
        return self.bounded(super().call(context, function, *arguments, **options))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _MOST_BITS:
                raise TemplateError("it computes a number that is too large")
        elif operator == "*":
            sequence, times = (right, left) if isinstance(left, int) else (left, right)
            self._small(len(sequence) * times if isinstance(sequence, Sized) and isinstance(times, int) else 0)
        return self.bounded(super().call_binop(context, operator, left, right))
