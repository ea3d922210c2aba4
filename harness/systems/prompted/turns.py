"""From an item and its examples to the requests about it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.config.models import ModelConfig
from harness.core.items import Annotator, Item
from harness.core.requests import Message, Request
from harness.core.tasks import NO, Label, classes_of
from harness.data.pictures import Gallery
from harness.support.errors import InputError
from harness.support.files import derived_seed
from harness.systems.prompted.concept import dataset_context, task_context
from harness.systems.prompted.design import Design
from harness.systems.prompted.questions import Question
from harness.systems.prompted.templates import ItemView

# A woman and a man from each of three age groups.
DEFAULT_PERSONAS = tuple(Annotator(gender=gender, age=age) for gender in "FM" for age in ("18-22", "23-45", "46+"))
Shown = dict[tuple[Question, str, bool], list[Message]]  # examples' turns, which many requests share


class Composer:
    def __init__(self, design: Design, questions: Sequence[Question], model: ModelConfig, gallery: Gallery) -> None:
        self._settings, self._inputs, self._model, self._gallery = design.settings, design.inputs, model, gallery
        self.dataset = dataset_context(design.task, design.subject)
        self._contexts = {
            q: {**task_context(q.task, design.subject), "options": q.words.words, "category": q.category}
            | {"dataset": self.dataset}
            for q in questions
        }
        self._openings = {question: question.prompt.opening(self._contexts[question]) for question in questions}
        given = self._settings.temperature
        self.temperature = float(self._settings.samples > 1) if given is None else given

    def max_tokens(self, question: Question) -> int:
        return self._settings.max_tokens or question.prompt.declared.max_tokens or self._model.max_tokens

    def personas(self, item: Item) -> Sequence[Annotator | None]:
        if not self._settings.personas:
            return [None]
        return [replace(annotator, id="") for annotator in item.annotators if annotator.gender] or DEFAULT_PERSONAS

    def turn(self, question: Question, item: Item, persona: Annotator | None, first: bool) -> Message:
        text, caption = (getattr(item, name) if name in self._inputs else None for name in ("text", "caption"))
        picture = self._gallery.known[item.image] if item.image and "image" in self._inputs else None
        context = self._contexts[question] | {"persona": persona, "first_turn": first}
        return question.prompt.turn(ItemView(text, caption, item.lang, item.annotators), picture, context, item.id)

    def trial_turn(self, question: Question, item: Item) -> Message:
        """For checks, which come before a caption is paid for."""
        return self.turn(question, replace(item, caption="…"), self.personas(item)[0], True)

    def check_definition(self, question: Question, item: Item) -> None:
        if definition := " ".join((self._settings.definition or "").split()).rstrip(".").casefold():
            turn = self.trial_turn(question, item)
            parts = (part for message in (*self._openings[question], turn) for part in message.parts)
            if definition not in " ".join(" ".join(map(str, parts)).split()).casefold():
                raise InputError(f"{question.prompt.path} shows no definition, so --definition would change nothing.")

    def for_features(self, question: Question, request: Request, first: bool) -> Request:
        """The same prompt, asked for its hidden states."""
        blank = Item("", "", "", caption="", annotators=DEFAULT_PERSONAS)
        try:
            turn = self.turn(question, blank, self.personas(blank)[0], first)
        except InputError:  # it prints what only a real item has; the whole turn then counts as the item
            turn = Message("user", ("",))
        return Request(request.messages, 0, blank=turn)

    def requests(self, question: Question, item: Item, examples: Sequence[Item], shown: Shown) -> Iterator[Request]:
        history, settings = list(self._openings[question]), self._settings
        for position, example in enumerate(examples):
            if (key := (question, example.id, position == 0)) not in shown:
                answer = question.spell(_example_answers(question, example))
                shown[key] = [self.turn(question, example, None, position == 0), Message("assistant", (answer,))]
            history += shown[key]
        choices = tuple(question.words.words.values()) if question.scored else ()
        for voter, persona in enumerate(self.personas(item)):
            messages = (*history, self.turn(question, item, persona, first=not examples))
            for sample in range(settings.samples):
                seed = derived_seed(settings.seed, item.id, voter, sample) if self.temperature else settings.seed
                yield Request(messages, self.max_tokens(question), self.temperature, seed, choices)


def _example_answers(question: Question, example: Item) -> list[Label]:
    """A panel prompt's examples show the real votes, and the gold label in place of any that is not on offer."""
    right, wanted = question.right_answer(example) or NO, question.prompt.declared.votes
    votes = example.votes.get(question.task.name, ())[:wanted] if wanted > 1 else ()
    shown = [vote if vote and set(classes_of(vote)) <= question.words.words.keys() else right for vote in votes]
    return shown + [right] * (wanted - len(shown))
