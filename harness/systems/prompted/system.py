"""Classifying items by prompting a chat model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

from harness.config.settings import RunSettings
from harness.config.strict import Strict
from harness.core.items import Item, Key
from harness.core.predictions import Prediction
from harness.core.requests import Reply, Request
from harness.core.systems import System, Transcript
from harness.core.tasks import Task
from harness.data.dataset import Dataset, content_hash
from harness.engines.session import Session
from harness.systems.prompted.asking import Asker
from harness.systems.prompted.concept import task_context
from harness.systems.prompted.design import Design, Step, design_of, rubric_questions, steps_of
from harness.systems.prompted.fewshot import Examples
from harness.systems.prompted.questions import Question, cascade, chance_found, decision_for, pool_voters, settle
from harness.systems.prompted.reading.replies import Reading
from harness.systems.prompted.rewriting import Rewriter
from harness.systems.prompted.templates import Prompt
from harness.systems.prompted.turns import Composer, Shown
from harness.systems.saving import read_examples, read_system, write_examples, write_system

Rewritten = Mapping[Key, Item | Reading]


class _Saved(Strict):
    design: Design
    orders: list[Sequence[str]]
    with_images: bool


class PromptedSystem(System):
    def __init__(
        self,
        session: Session,
        design: Design,
        prompts: Sequence[Prompt],
        pool: Sequence[Item],
        orders: Sequence[Sequence[str]] = (),
    ) -> None:
        self._session, self._design, self.task, settings = session, design, design.task, design.settings
        self.model = session.model(settings.model, settings.backend)
        if "image" in design.inputs:
            self.model.backend.most_images = max(self.model.backend.most_images, settings.shots + 1)
        self._steps = steps_of(design, prompts)
        self._questions = [question for step in self._steps for question in step]
        self._rubric = rubric_questions(design, prompts[-1])
        self.decision = decision_for(self._steps[-1], settings.samples * (1 + settings.personas))
        self._asker = Asker(session, self.model, design.asks_again)
        self._rewriter = Rewriter(session, design.rewriting, self.task, design.subject)
        self._reads_images = "image" in design.inputs or self._rewriter.needs_images
        self.needs = frozenset({"text"} & set(design.inputs) | ({"image"} if self._reads_images else set()))
        self._composer = Composer(design, [*self._questions, *self._rubric], self.model.config, session.gallery)
        self._examples = Examples(session, design, self._questions, pool, orders)
        self._sent: dict[Key, list[Request]] = {}
        if self._rewriter.models:
            session.check_ready([self.model, *self._rewriter.models])

    @classmethod
    def of(cls, session: Session, settings: RunSettings, dataset: Dataset) -> Self:
        design, prompts = design_of(session, settings, dataset)
        return cls(session, design, prompts, dataset.select("train") if settings.shots else [])

    @classmethod
    def load(cls, session: Session, folder: Path) -> Self:
        saved = read_system(folder, _Saved)
        prompts = list(map(Prompt.of, saved.design.templates))
        pool = read_examples(folder, session.gallery, saved.with_images) if saved.orders else []
        return cls(session, saved.design, prompts, pool, saved.orders)

    def save(self, folder: Path) -> None:
        pool, orders = self._examples.worth_saving()
        design = self._design.model_copy(update={"rewriting": self._rewriter.saved})
        saved = _Saved(design=design, orders=orders, with_images=self._reads_images)
        write_system(folder, "prompted", saved, [self.model, *self._rewriter.models])
        if pool:
            pool = [replace(item, caption=self._rewriter.given_caption(item)) for item in pool]
            write_examples(folder, pool, self._session.gallery, self._reads_images)

    def _look_at(self, items: Sequence[Item]) -> list[Item]:
        """Checks the images, and gives the items followed by their examples."""
        if self._reads_images:
            self._session.gallery.require([*items, *self._examples.pool])
        return [*items, *self._examples.shown_for(items)]

    def check(self, items: Sequence[Item]) -> None:
        self._rewriter.check(shown := self._look_at(items))
        for item in items[:1]:
            self._composer.check_definition(self._questions[0], item)
        if len(self._steps) > 1 or self._rewriter.models:  # later requests are built only after others were paid for
            for question in self._questions:
                for item in shown:
                    self._composer.trial_turn(question, item)

    def record(self, items: Sequence[Item], validation: Sequence[Item]) -> Mapping[str, object]:
        design, model, examples = self._design, self.model, self._examples.shown_for([*items, *validation])
        templates = {name: text for sources in design.templates for name, text in sources.items()}
        # What the templates do not read is left out, so that it is no part of the run's identity.
        source, optional = "".join(templates.values()), ("words", "term", "question", "meaning")
        context: dict[str, object] = {
            "dataset": {
                k: v for k, v in self._composer.dataset.items() if k not in optional or f"dataset.{k}" in source
            }
        }
        read = {name for question in self._questions for name in question.prompt.variables} - {"task"}
        context |= {name: value for name, value in task_context(self.task, design.subject).items() if name in read}
        pictured = [*items, *validation, *self._examples.pool] if self._reads_images else []
        composer = self._composer
        return {
            "model": {"name": model.name, **model.fingerprint, "min_label_mass": model.config.min_label_mass},
            "decoding": {"max_tokens": composer.max_tokens(self._questions[-1]), "temperature": composer.temperature},
            "inputs": design.inputs,
            "templates": templates,
            "label_words": [step[0].words.words for step in self._steps],
            "template_context": context,
            "selection": design.selection,
            "examples": [example.id for example in examples],
            "examples_hash": content_hash(examples, self.task.name) if examples else None,
            "images_hash": self._session.gallery.hash_of(pictured),
            **self._rewriter.record(),
            **({"rubric": design.rubric} if design.rubric else {}),
        }

    def findings(self) -> Mapping[str, object]:
        return {"server": learnt} if (learnt := self.model.backend.learnt()) else {}

    def _rewrite(self, items: Sequence[Item]) -> Rewritten:
        """An example whose caption or translation is refused gives way to the next; one that failed stops all items."""
        done: dict[Key, Item | Reading] = {}
        while True:
            shown = self._look_at(items)
            done |= self._rewriter.rewrite(list({item.key: item for item in shown if item.key not in done}.values()))
            failed = {item.id: r for item in shown[len(items) :] if isinstance(r := done[item.key], Reading)}
            if error := next((reading for reading in failed.values() if reading.status == "error"), None):
                return dict.fromkeys(done, error)
            if not failed:
                return done
            self._examples.drop(failed)

    def prepare(self, items: Sequence[Item]) -> None:
        self._rewrite(items)

    def rehearse(self, items: Sequence[Item]) -> None:
        self.predict(items)

    def sure_requests(self, items: Sequence[Item], features: bool = False) -> Iterator[Request]:
        """Those that will be sent whatever the replies are. `features` adds hidden states to passes yet to be made."""
        return iter(()) if self._rewriter.models else self._sure(items, self._rewrite(items), features)

    def _sure(self, items: Sequence[Item], rewritten: Rewritten, features: bool = False) -> Iterator[Request]:
        steps = [*(self._steps if self._asks_both_steps else self._steps[:1]), self._rubric]
        shown: Shown = {}
        for item in items:  # so that an item's requests are in one job, however many items there are
            asked = [request for step in steps for *_, request in self._requests(step, [item], rewritten, shown)]
            yield from asked
            if self._design.settings.probe or (
                features and not all(self._session.has_reply(self.model, request) for request in asked[:1])
            ):
                yield from self._feature_requests([item], rewritten, shown).values()

    def _feature_requests(self, items: Sequence[Item], rewritten: Rewritten, shown: Shown) -> dict[Key, Request]:
        """On the first question, which the tasks of a hierarchy share."""
        question, requests = self._questions[0], dict[Key, Request]()
        for key, _, request in self._requests([question], items, rewritten, shown):
            if key not in requests:
                requests[key] = self._composer.for_features(question, request, not self._design.settings.shots)
        return requests

    def features(self, items: Sequence[Item]) -> Iterator[tuple[Key, Reply]]:
        """In any order."""
        requests = self._feature_requests(items, self._rewrite(items), {})
        keys, replies = list(requests), self._session.ask(self.model, list(requests.values()), "Hidden states")
        return ((keys[index], reply) for index, reply in replies)

    @property
    def _asks_both_steps(self) -> bool:
        """Exact probabilities are never zero, so every item gets the second step."""
        return len(self._steps) > 1 and self.model.backend.capabilities.scores_choices and self._questions[0].scored

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        self._sent, rewritten = {}, self._rewrite(items)
        if self._asks_both_steps or self._design.settings.learns:
            self._session.prefetch(self.model, self._sure(items, rewritten))
        readings = self._ask(self._steps[0], items, rewritten)
        if len(self._steps) > 1:
            # Soft values need the second step wherever YES has any chance, not only where it won.
            root = self.task.root
            still_open = {key for key, r in readings.items() if chance_found(root, r) > 0 or "planned" in r.details}
            second = self._ask(self._steps[1], [item for item in items if item.key in still_open], rewritten)
            readings = {key: cascade(self.task, first, second.get(key)) for key, first in readings.items()}
        readings = self._with_rubric(readings, items, rewritten) if self._rubric else readings
        readings |= {key: failed for key, failed in rewritten.items() if isinstance(failed, Reading)}
        outcomes = (readings[item.key] for item in items)
        predictions = [
            Prediction.of(item, self.task, r.status, r.label, r.probs, r.raw, r.details)
            for item, r in zip(items, outcomes, strict=True)
        ]
        return self.decision.apply(self.task, predictions)

    def _with_rubric(self, main: Mapping[Key, Reading], items: Sequence[Item], done: Rewritten) -> dict[Key, Reading]:
        readings = {}
        for key, answers in self._answers(self._rubric, items, done).items():
            failed = next((answer for answer in answers if answer.status == "error"), None)
            chances = (chance_found(Task("rubric"), answer) if answer.status == "ok" else None for answer in answers)
            rubric = dict(zip(self._design.rubric, chances, strict=True))
            readings[key] = failed or replace(main[key], details={**main[key].details, "rubric": rubric})
        return readings

    def _requests(
        self, step: Step, items: Sequence[Item], done: Rewritten, shown: Shown
    ) -> Iterator[tuple[Key, Question, Request]]:
        for item in items:
            if isinstance(ready := done[item.key], Item):
                for question in step:
                    examples = [cast(Item, done[each.key]) for each in self._examples.of(item).get(question, ())]
                    yield from (
                        (item.key, question, r) for r in self._composer.requests(question, ready, examples, shown)
                    )

    def _ask(self, step: Step, items: Sequence[Item], rewritten: Rewritten) -> dict[Key, Reading]:
        return {key: settle(step, answers) for key, answers in self._answers(step, items, rewritten).items()}

    def _answers(self, step: Step, items: Sequence[Item], rewritten: Rewritten) -> dict[Key, list[Reading]]:
        asked = list(self._requests(step, items, rewritten, {}))
        readings = self._asker.read([(question, request) for _, question, request in asked], step[0].task.name)
        voters: dict[Key, dict[Question, list[Reading]]] = {}
        for (key, question, request), reading in zip(asked, readings, strict=True):
            if key not in voters and step is not self._rubric:
                self._sent.setdefault(key, []).append(request)
            voters.setdefault(key, {}).setdefault(question, []).append(reading)
        return {key: [pool_voters(q, answers[q]) for q in step] for key, answers in voters.items()}

    def transcript(self, item: Item) -> Transcript:
        """The examples and the first request of each step."""
        examples = [[example.id for example in self._examples.of(item).get(step[0], ())] for step in self._steps]
        requests = [[message.plain() for message in request.messages] for request in self._sent.get(item.key, [])]
        return {"examples": examples, "requests": requests}
