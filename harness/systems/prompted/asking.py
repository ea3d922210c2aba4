"""Getting a reading for each request: scored, then written if the scores are unsure, then asked for once more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from harness.core.requests import Message, Reply, Request
from harness.engines.reasoning import final_part
from harness.engines.session import Model, Session
from harness.engines.watch import PATIENCE
from harness.systems.prompted.questions import Question
from harness.systems.prompted.reading.replies import Reading, confirmed, followed_up, read_panel, read_reply

Asked = Sequence[tuple[Question, Request]]
_LONGEST_QUOTE = 4000


class Asker:
    def __init__(self, session: Session, model: Model, asks_again: bool) -> None:
        self._session, self._model, self._asks_again = session, model, asks_again
        self._min_mass = model.config.min_label_mass

    def read(self, asked: Asked, title: str) -> list[Reading]:
        watch, local, readings = self._model.watch, self._model.is_local, {}
        unclear: dict[int, Reading] = {}
        for index, reading in self._readings(asked, title, hopeful=self._asks_again):
            readings[index] = reading
            if self._asks_again and not (watch.proven or local) and _is_unclear(asked[index][0], reading):
                unclear[index] = reading
            if len(unclear) == PATIENCE["unreadable"]:  # find out now whether the second question is of any use
                readings |= self._asked_again(asked, unclear, title)
                unclear.clear()
        readings |= self._in_words(asked, readings, title)
        if self._asks_again:
            readings |= self._asked_again(asked, readings, title)
        return [readings[index] for index in range(len(asked))]

    def _in_words(self, asked: Asked, readings: Mapping[int, Reading], title: str) -> dict[int, Reading]:
        """Where the labels hold little probability, the model may mean something else, so see what it writes."""
        unsure = [i for i, r in readings.items() if r.scored and r.details["label_mass"] < self._min_mass]
        written = self._readings(
            [(asked[i][0], replace(asked[i][1], choices=())) for i in unsure], f"{title}, in words"
        )
        return {unsure[place]: confirmed(readings[unsure[place]], reading) for place, reading in written}

    def _asked_again(self, asked: Asked, readings: Mapping[int, Reading], title: str) -> dict[int, Reading]:
        unread = [index for index, reading in readings.items() if _is_unclear(asked[index][0], reading)]
        again = [(asked[i][0], self._label_alone(*asked[i], str(readings[i].raw))) for i in unread]
        answers = dict(self._readings(again, f"{title}, asked again"))
        answers |= self._in_words(again, answers, f"{title}, asked again")
        return {unread[place]: followed_up(readings[unread[place]], second) for place, second in answers.items()}

    def _label_alone(self, question: Question, request: Request, said: str) -> Request:
        options = list(question.words.words.values())
        # With YES named first, a small model mostly took back a no that it had just written.
        named = options[::-1] if question.words.binary else options
        wanted = (
            f"the labels alone, one or more of {', '.join(options)}"
            if question.multi_label
            else f"the label alone: {', '.join(named[:-1])} or {named[-1]}"
        )
        turns = (
            Message("assistant", (final_part(said)[0].strip()[:_LONGEST_QUOTE],)),
            Message("user", (f"Going by what you just wrote, which is it? Reply with {wanted}.",)),
        )
        choices = () if question.multi_label else tuple(options)
        return replace(request, messages=(*request.messages, *turns), choices=choices, temperature=0.0)

    def _reading(self, question: Question, reply: Reply, request: Request | None = None) -> Reading:
        if (votes := question.prompt.declared.votes) > 1:
            return read_panel(reply, question.words, votes, question.multi_label)
        return read_reply(reply, question.words, self._min_mass, question.multi_label, request)

    def _readings(self, asked: Asked, title: str, hopeful: bool = False) -> Iterator[tuple[int, Reading]]:
        """While `hopeful`, a reply that may yet be cleared up does not count as one of no use."""
        questions = {question.words: question for question, _ in asked}.values()

        def readable(reply: Reply) -> bool | None:
            readings = [(question, self._reading(question, reply)) for question in questions]
            if any(reading.status == "ok" for _, reading in readings):
                return True
            return None if hopeful and any(_is_unclear(*pair) for pair in readings) else False

        replies = self._session.ask(self._model, [request for _, request in asked], title, readable) if asked else ()
        return ((index, self._reading(asked[index][0], reply, asked[index][1])) for index, reply in replies)


def _is_unclear(question: Question, reading: Reading) -> bool:
    has_words = reading.status == "unparsed" and final_part(reading.raw or "")[0].strip()
    return bool(has_words) and question.prompt.declared.votes == 1 and "asked_again" not in reading.details
