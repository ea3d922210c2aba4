"""Classifying items with a chat model."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.core import NO, Annotator, Item, Label, Message, Prediction, Request, classes_of
from harness.datasets.base import Dataset, content_hash
from harness.datasets.pictures import check_pictures, usable_pictures
from harness.errors import InputError
from harness.files import derived_seed, digest
from harness.methods.asking import Asker
from harness.methods.concept import dataset_context
from harness.methods.design import Step, default_prompt, generates, inputs_of, steps_of
from harness.methods.fewshot import Selector
from harness.methods.questions import Question, cascade, chance_of_yes, decision_for, pool_voters, settle
from harness.methods.rewriting import Key, Rewriter, key_of
from harness.methods.similarity import embed_texts
from harness.prompting import ItemView, Prompt
from harness.reading.replies import Reading
from harness.runner import Runner
from harness.settings import RunSettings

# EXIST's own panel: a woman and a man from each age group.
DEFAULT_PERSONAS = tuple(Annotator(gender=gender, age=age) for gender in "FM" for age in ("18-22", "23-45", "46+"))


class PromptedSystem:
    fits_threshold = False

    def __init__(
        self,
        runner: Runner,
        settings: RunSettings,
        dataset: Dataset,
        reported: Sequence[Item],
        validation: Sequence[Item],
    ) -> None:
        """Finds every fault of the settings, templates, images and examples before anything is sent."""
        self._runner, self._settings, self._dataset = runner, settings, dataset
        self._reported, self._validation = reported, validation
        self._items = items = [*reported, *validation]
        self.model = runner.model(settings.model, settings.backend)
        prompt = Prompt(settings.prompt or default_prompt(dataset))
        self._inputs = inputs_of(settings, prompt, dataset, self.model)
        if "image" in self._inputs:
            self.model.backend.most_images = max(self.model.backend.most_images, settings.shots + 1)
        self._steps = steps_of(settings, prompt, dataset)
        self._questions = [question for step in self._steps for question in step]
        self.decision = decision_for(self._steps[-1], settings.samples * (1 + settings.personas))
        self._asker = Asker(runner, self.model, (settings.readout or prompt.declared.readout) != "generate")
        self._rewriter = Rewriter(
            runner, dataset, settings, "caption" in self._inputs, prompt.declared.caption, self.model
        )
        self._context = {"dataset": dataset_context(dataset)}
        self._openings = {question: question.prompt.opening(self._about(question)) for question in self._questions}
        self._pool = dataset.select("train") if settings.shots else []
        if "image" in self._inputs or self._rewriter.needs_images:
            self._pictures = self._known_pictures = usable_pictures(dataset, [*items, *self._pool], runner.cache)
        else:  # images that are not shown still reveal duplicates among the examples
            self._pictures = {}
            self._known_pictures = check_pictures(dataset, [*items, *self._pool] if self._pool else [], runner.cache)[0]
        self._examples = self._choose_examples()
        self._rewritten: dict[Key, Item | Reading] = {}
        self._sent: dict[Key, list[Request]] = {}
        self.fitted: dict[str, Any] = {}
        self._rewriter.check([*items, *self._shown_examples()], self._pictures)
        if self._rewriter.models and not runner.planning:
            for model in (self.model, *self._rewriter.models):
                model.backend.check()  # a missing key must not come to light after the captions were paid for
        if len(self._steps) > 1 or self._rewriter.models:  # later requests are built only after others were paid for
            for question in self._questions:
                for item in [*items, *self._shown_examples()]:
                    self._turn(question, replace(item, caption="…"), self._personas(item)[0], first=True)

    def record(self) -> dict[str, Any]:
        """What the manifest says about the system. All of it is part of the run's identity."""
        templates = {name: text for question in self._questions for name, text in question.prompt.sources.items()}
        examples = self._shown_examples()
        return {
            "model": {
                "name": self.model.name,
                **self.model.fingerprint,
                "min_label_mass": self.model.config.min_label_mass,
            },
            "decoding": {"max_tokens": self._max_tokens(self._questions[-1]), "temperature": self._temperature},
            "inputs": sorted(self._inputs),
            "templates": templates,
            "label_words": [step[0].words.words for step in self._steps],
            "template_context": {"dataset": self._seen_of_dataset()},
            "selection": self._rule if examples else None,
            "examples": [example.id for example in examples],
            "examples_hash": content_hash(examples, self._settings.task) if examples else None,
            "images_hash": digest([picture.digest for picture in self._pictures.values()]) if self._pictures else None,
            **self._rewriter.record(),
        }

    def _seen_of_dataset(self) -> dict[str, Any]:
        """What the templates do not read is left out, so that it is no part of the run's identity."""
        sources = "".join(text for question in self._questions for text in question.prompt.sources.values())
        optional = ("words", "term", "question")
        return {k: v for k, v in self._context["dataset"].items() if k not in optional or f"dataset.{k}" in sources}

    @property
    def _temperature(self) -> float:
        settings = self._settings
        return float(settings.samples > 1) if settings.temperature is None else settings.temperature

    def _max_tokens(self, question: Question) -> int:
        return self._settings.max_tokens or question.prompt.declared.max_tokens or self.model.config.max_tokens

    @property
    def _rule(self) -> str:
        return self._settings.select or ("agreement" if any(item.votes for item in self._pool) else "random")

    def _choose_examples(self) -> dict[tuple[Question, Key], list[Item]]:
        settings = self._settings
        if not settings.shots:
            return {}
        if self._rule == "agreement" and not any(item.votes for item in self._pool):
            raise InputError(
                f"Dataset '{self._dataset.name}' has no individual annotators' votes, so there is no agreement to "
                "select by. Use --select random or similar."
            )
        embed = None
        if self._rule == "similar" and not self._runner.planning:
            self._runner.unload()
            texts = [item.text for item in (*self._items, *self._pool)]
            vectors = embed_texts(self._runner.config.embedding_model, texts, self._runner.cache)
            embed = lambda item: vectors[item.text]  # noqa: E731
        examples: dict[tuple[Question, Key], list[Item]] = {}
        for question in self._questions:
            selector = Selector(
                question, self._pool, settings.shots, self._rule, settings.seed, self._known_pictures, embed
            )
            examples |= {(question, key_of(item)): selector.examples(item) for item in self._items}
        return examples

    def _shown_examples(self) -> list[Item]:
        return list({example.id: example for chosen in self._examples.values() for example in chosen}.values())

    def _rewrite(self, items: Sequence[Item]) -> Reading | None:
        """An example whose caption or translation is refused gives way to the next; a failure is returned."""
        wanted = [*items, *self._shown_examples()]
        while True:
            fresh = {key_of(item): item for item in wanted if key_of(item) not in self._rewritten}
            self._rewritten |= self._rewriter.rewrite(list(fresh.values()), self._pictures)
            outcomes = {example.id: self._rewritten[key_of(example)] for example in self._shown_examples()}
            failed = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Reading)}
            if not failed or any(outcome.status == "error" for outcome in failed.values()):
                return next((outcome for outcome in failed.values() if outcome.status == "error"), None)
            self._pool = [item for item in self._pool if item.id not in failed]
            self._examples = self._choose_examples()
            wanted = self._shown_examples()

    def prepare(self) -> None:
        self._rewrite(self._items)
        if self._runner.spread.batch:  # validation and test then wait in one batch
            deque(self._runner.ask(self.model, self.first_requests(), self._steps[0][0].task.name), maxlen=0)
        self._rewritten = {}  # read again from the store, so that the run counts their tokens and cost

    def first_requests(self) -> list[Request]:
        """Those that wait on no other reply."""
        shown: dict[Any, list[Message]] = {}
        if self._rewriter.models or "caption" in self._inputs:
            return []
        self._rewrite(self._items)
        return [r for item in self._items for q in self._steps[0] for r in self._requests(q, item, shown)]

    def fit(self) -> list[Prediction]:
        return self._predict(self._validation) if self._validation else []

    def predict(self) -> list[Prediction]:
        predictions = self._predict(self._reported)
        self.fitted = {"server": learnt} if (learnt := self.model.backend.learnt()) else {}
        return predictions

    def _predict(self, items: Sequence[Item]) -> list[Prediction]:
        self._sent, blocked = {}, self._rewrite(items)
        outcomes = [blocked or self._rewritten[key_of(item)] for item in items]
        ready = [outcome for outcome in outcomes if isinstance(outcome, Item)]
        readings = self._ask(self._steps[0], ready)
        if len(self._steps) > 1:
            # Soft values need the second step wherever YES has any chance, not only where it won.
            open_items = [item for item in ready if self._runner.planning or chance_of_yes(readings[key_of(item)]) > 0]
            second, task = self._ask(self._steps[1], open_items), self._steps[1][0].task
            readings = {key: cascade(task, first, second.get(key)) for key, first in readings.items()}
        predictions = []
        for item, outcome in zip(items, outcomes, strict=True):
            r = outcome if isinstance(outcome, Reading) else readings[key_of(item)]
            gold = item.gold(self._settings.task)
            predictions.append(Prediction(item.id, r.status, r.label, r.probs, r.raw, gold, item.lang, r.details))
        return self.decision.apply(self._steps[-1][0].task, predictions)

    def _personas(self, item: Item) -> Sequence[Annotator | None]:
        if not self._settings.personas:
            return [None]
        return [replace(annotator, id="") for annotator in item.annotators if annotator.gender] or DEFAULT_PERSONAS

    def _about(self, question: Question) -> dict[str, Any]:
        return self._context | {
            "task": question.task.name,
            "options": question.words.words,
            "category": question.category,
        }

    def _turn(self, question: Question, item: Item, persona: Annotator | None, first: bool) -> Message:
        text, caption = (getattr(item, name) if name in self._inputs else None for name in ("text", "caption"))
        picture = self._pictures[item.image] if item.image and "image" in self._inputs else None
        context = self._about(question) | {"persona": persona, "first_turn": first}
        return question.prompt.turn(ItemView(text, caption, item.lang, item.annotators), picture, context, item.id)

    def _example_answers(self, question: Question, example: Item) -> list[Label]:
        """A panel prompt's examples show the real votes, and the gold label in place of any that is not on offer."""
        right, wanted = question.right_answer(example) or NO, question.prompt.declared.votes
        votes = example.votes.get(question.task.name, ())[:wanted] if wanted > 1 else ()
        shown = [vote if vote and set(classes_of(vote)) <= question.words.words.keys() else right for vote in votes]
        return shown + [right] * (wanted - len(shown))

    def _requests(self, question: Question, item: Item, shown: dict[Any, list[Message]]) -> Iterator[Request]:
        history = list(self._openings[question])
        examples = self._examples.get((question, key_of(item)), [])
        for position, example in enumerate(examples):
            if (key := (question, example.id, position == 0)) not in shown:
                rewritten = self._rewritten[key_of(example)]
                assert isinstance(rewritten, Item)
                answer = question.spell(self._example_answers(question, example))
                shown[key] = [self._turn(question, rewritten, None, position == 0), Message("assistant", (answer,))]
            history += shown[key]
        scored = not (generates(self._settings, question.prompt) or question.multi_label)
        choices = tuple(question.words.words.values()) if scored else ()
        for voter, persona in enumerate(self._personas(item)):
            messages = (*history, self._turn(question, item, persona, first=not examples))
            for sample in range(self._settings.samples):
                seed = (
                    derived_seed(self._settings.seed, item.id, voter, sample)
                    if self._temperature
                    else self._settings.seed
                )
                yield Request(messages, self._max_tokens(question), self._temperature, seed, choices)

    def _ask(self, step: Step, items: Sequence[Item]) -> dict[Key, Reading]:
        shown: dict[Any, list[Message]] = {}
        asked = [(item, q, request) for item in items for q in step for request in self._requests(q, item, shown)]
        readings = self._asker.read([(question, request) for _, question, request in asked], step[0].task.name)
        voters: dict[Key, dict[Question, list[Reading]]] = {}
        for (item, question, request), reading in zip(asked, readings, strict=True):
            if key_of(item) not in voters:
                self._sent.setdefault(key_of(item), []).append(request)
            voters.setdefault(key_of(item), {}).setdefault(question, []).append(reading)
        return {key: settle(step, [pool_voters(q, answers[q]) for q in step]) for key, answers in voters.items()}

    def transcript(self, item: Item) -> Mapping[str, Any]:
        """The examples and the first request of each step."""
        examples = [[example.id for example in self._examples.get((step[0], key_of(item)), [])] for step in self._steps]
        requests = [[message.plain() for message in request.messages] for request in self._sent.get(key_of(item), [])]
        return {"examples": examples, "requests": requests}
