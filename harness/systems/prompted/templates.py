"""Jinja templates, rendered into chat turns."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from jinja2 import DictLoader, StrictUndefined, TemplateError, TemplateSyntaxError, meta, nodes
from pydantic import Field

from harness.config.entries import BUILTIN
from harness.config.settings import Input, Readout
from harness.config.strict import Strict
from harness.core.items import Annotator, Picture
from harness.core.requests import Message
from harness.core.tasks import Task
from harness.support.errors import InputError, nearest
from harness.support.files import read_text
from harness.support.folding import squeeze
from harness.systems.prompted.sandbox import BoundedSandbox

SUFFIXES = (".j2", ".jinja", ".jinja2", ".txt")
_VARIABLES = {
    *("item", "image", "dataset", "persona", "first_turn"),
    *("task", "shape", "question", "classes", "rubric", "options", "category"),
}
_IMAGE_MARK = f"<{uuid.uuid4().hex}>"  # random, so that no item's text can hold it


class Declarations(Strict):
    """What a template says about itself, in top-level `{% set %}` lines."""

    labels: dict[str, str] = Field(default_factory=dict)
    synonyms: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    inputs: list[Input] = Field(["image", "text"], min_length=1)
    tasks: list[str] | Literal["any"] | None = None
    caption: str | None = None
    votes: int = Field(1, ge=1, le=100)
    readout: Readout | None = None
    max_tokens: int | None = Field(None, gt=0)
    system: str | None = None
    short_answers: bool = False


@dataclass(frozen=True)
class ItemView:
    """All that a template can see of an item. It has no label and no votes."""

    text: str | None
    caption: str | None
    lang: str | None
    annotators: tuple[Annotator, ...]


def _refuse_none(value: Any) -> Any:
    if value is None:
        raise TemplateError("it prints a value that this item or run lacks (a caption, text or annotator's field)")
    return value


def _is_system_block(node: Any) -> bool:
    return isinstance(node, nodes.AssignBlock) and getattr(node.target, "name", None) == "system"


def _folders() -> list[Path]:
    return [Path("prompts"), BUILTIN / "prompts"]


def _locate(name: str, folders: list[Path]) -> Path:
    for folder in folders:
        for suffix in ("", *SUFFIXES):
            if (path := folder / (name + suffix)).is_file():
                return path
    known = {path.stem for folder in folders for path in folder.glob("[!_]*") if path.suffix in SUFFIXES}
    raise InputError(f"No prompt template '{name}'. {nearest(name, known)}")


class Prompt:
    def __init__(self, name: str, given: Mapping[str, str] | None = None) -> None:
        """A template or partial whose text is not `given` is read from its file."""
        self._given = given or {}
        is_path = name not in self._given and Path(name).suffix != "" and Path(name).is_file()
        self.path = Path(name) if is_path or name in self._given else _locate(name, _folders())
        self.name = self.path.stem
        self.sources: dict[str, str] = {}
        self.variables: set[str] = set()
        self.item_fields: set[str] = set()
        self._search = [self.path.parent, *_folders()] if is_path else _folders()
        self._environment = BoundedSandbox(
            loader=DictLoader(self.sources),
            undefined=StrictUndefined,
            finalize=_refuse_none,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self.optional_fields: set[str] = set()  # those that it prints only where an item has them
        self._system: Any = None
        self._assigned: dict[str, object] = {}
        self._gather(self.path.name, self.path)
        if not self.sources[self.path.name].strip():
            raise InputError(f"{self.path} is empty.")
        for variable in sorted(self.variables - _VARIABLES - self._assigned.keys()):
            raise InputError(f"{self.path}: unknown variable '{variable}'. {nearest(variable, _VARIABLES)}")
        declared = {key: value for key, value in self._assigned.items() if key in Declarations.model_fields}
        self.declared = Declarations.checked(declared, self.path)
        self._check_labels()
        with self._explained(None):
            own = self._environment.parse(self.sources[self.path.name])
            # The system message is rendered once, and not with each item.
            own.body = [node for node in own.body if not _is_system_block(node)]
            self._template = self._environment.from_string(own)
            self._system = self._system and self._environment.from_string(self._system)

    @staticmethod
    def of(sources: Mapping[str, str]) -> "Prompt":
        """From another one's `sources`."""
        return Prompt(next(iter(sources)), sources)

    def _gather(self, name: str, path: Path) -> None:
        """Read and check a template and its partials, branches that no item would take included."""
        self.sources[name] = self._given[name] if name in self._given else read_text(path)
        try:
            tree = self._environment.parse(self.sources[name])
            self.variables |= meta.find_undeclared_variables(tree)
        except TemplateSyntaxError as error:
            raise InputError(f"{path}, line {error.lineno}: {error.message}") from None
        known = [field.name for field in fields(ItemView)]
        for node in tree.find_all(nodes.Getattr):
            if isinstance(node.node, nodes.Name) and node.node.name == "item":
                if node.attr not in known:
                    raise InputError(f"{path}, line {node.lineno}: no item.{node.attr}. {nearest(node.attr, known)}")
                self.item_fields.add(node.attr)
        for test in (branch.test for branch in tree.find_all(nodes.If)):
            self.optional_fields |= {
                n.attr for n in (test, *test.find_all(nodes.Getattr)) if isinstance(n, nodes.Getattr)
            }
        for block in tree.find_all(nodes.AssignBlock):
            if _is_system_block(block) and self._system is None:
                self._system = nodes.Template(block.body, lineno=1).set_environment(self._environment)
        for assignment in tree.find_all(nodes.Assign):
            if isinstance(assignment.target, nodes.Name):
                self._assigned.setdefault(assignment.target.name, self._constant(assignment, path))
        for partial in meta.find_referenced_templates(tree):
            if partial is None or Path(partial).is_absolute() or ".." in Path(partial).parts:
                raise InputError(f"{path}: a partial must be named by a plain string, inside a prompts folder.")
            if partial not in self.sources:
                self._gather(partial, Path(partial) if partial in self._given else _locate(partial, self._search))

    def _constant(self, assignment: Any, path: Path) -> Any:
        if assignment.target.name not in Declarations.model_fields:
            return None
        try:
            return assignment.node.as_const()
        except nodes.Impossible:
            raise InputError(f"{path}, line {assignment.lineno}: {assignment.target.name} must be a literal.") from None

    def _check_labels(self) -> None:
        labels = self.declared.labels
        if len({squeeze(word) for word in labels.values()} - {""}) < len(labels):
            raise InputError(f"{self.path}: each label needs a word of its own, with letters or digits in it.")

    def serves(self, task: Task) -> bool:
        """Unless it declares `tasks`: those whose classes its labels name or, with no labels, any without a parent."""
        if (tasks := self.declared.tasks) is not None:
            return tasks == "any" or task.name in tasks or task.entry in tasks
        return bool(self.declared.labels.keys() & task.positives) if self.declared.labels else task.parent is None

    def turn(self, item: ItemView, picture: Picture | None, context: Mapping[str, Any], item_id: str) -> Message:
        """The user's turn for one item. The image goes where the template prints it, or else first."""
        with self._explained(item_id):
            pieces = self._template.generate(context, item=item, image=_IMAGE_MARK if picture else "")
            text = self._environment.joined(pieces)
        before, mark, after = text.strip().partition(_IMAGE_MARK)
        if _IMAGE_MARK in after:
            raise InputError(f"{self.path} prints the image more than once.")
        parts = (before, picture, after) if mark else (picture, before)
        return Message("user", tuple(part for part in parts if part))

    def opening(self, context: Mapping[str, Any]) -> list[Message]:
        with self._explained(None):
            text = (
                self._environment.joined(self._system.generate(context)).strip()
                if self._system
                else self.declared.system
            )
        return [Message("system", (text,))] if text else []

    @contextmanager
    def _explained(self, item_id: str | None) -> Iterator[None]:
        try:
            yield
        except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise InputError(
                f"{self.path} fails on {'any item' if item_id is None else f'item {item_id}'}: {error}"
            ) from None
