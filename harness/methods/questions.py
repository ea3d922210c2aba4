"""What a model is asked about an item, and how the answers add up to a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness.core import NO, YES, Item, Label, Status, Task, classes_of
from harness.prompting import Prompt
from harness.reading.replies import Reading
from harness.reading.vocabulary import Vocabulary
from harness.tasks import Decision, certain, decide, positive_label

_CATEGORY_VOTES = 1 / 6 + 1e-6  # a category needs more than one vote in six, as in the organisers' gold


@dataclass(frozen=True, eq=False)
class Question:
    task: Task
    prompt: Prompt
    words: Vocabulary  # the answers on offer
    given_sexist: bool = False  # the second step of a cascade
    category: str | None = None  # a yes-or-no question about this one category

    @property
    def multi_label(self) -> bool:
        return self.task.multi_label and self.category is None

    def right_answer(self, item: Item) -> Label | None:
        """For a training item shown as an example; None if it cannot be one."""
        label = item.gold(self.task.name).label
        if label is None or (self.given_sexist and NO in classes_of(label)):
            return None
        if self.category:
            return YES if self.category in label else NO
        return self.task.negative if NO in classes_of(label) else label or None

    def spell(self, answers: Sequence[Label]) -> str:
        spelt = [", ".join(self.words.words[name] for name in classes_of(answer)) for answer in answers]
        return spelt[0] if self.prompt.declared.votes == 1 else ", ".join(f"[{answer}]" for answer in spelt)


def _failed(readings: Sequence[Reading]) -> Reading:
    order: list[Status] = ["error", "refused", "unparsed"]
    return min((reading for reading in readings if reading.status != "ok"), key=lambda r: order.index(r.status))


def _merged(readings: Sequence[Reading]) -> tuple[str | None, dict[str, Any]]:
    details: dict[str, Any] = {}
    for reading in readings:
        for key, value in reading.details.items():
            if key == "label_mass":
                details[key] = min(value, details.get(key, value))
            else:
                details[key] = value if key == "votes" else details.get(key) or value
    return "\n".join(reading.raw for reading in readings if reading.raw) or None, details


def pool_voters(question: Question, readings: Sequence[Reading]) -> Reading:
    """The mean over personas or samples. Those that could not be read are left out, and the item is flagged."""
    if len(readings) == 1:
        return readings[0]
    read = [reading for reading in readings if reading.status == "ok"]
    if not read or any(reading.status == "error" for reading in readings):
        return _failed(readings)
    rows = [reading.probs or certain(question.words.words, reading.label or ()) for reading in read]
    probs = {label: sum(row[label] for row in rows) / len(rows) for label in question.words.words}
    raw, details = _merged(readings)
    details["votes"] = [vote for reading in read for vote in reading.details.get("votes", [reading.label])]
    details["irregular_votes"] = details.get("irregular_votes") or len(read) < len(readings)
    return Reading("ok", None, probs, raw, details)


def settle(questions: Sequence[Question], readings: Sequence[Reading]) -> Reading:
    """One step's answers as a label and probabilities, which in a cascade's second step leave out NO."""
    first, task = questions[0], questions[0].task
    raw, details = _merged(readings)
    if any(reading.status != "ok" for reading in readings):
        return replace(_failed(readings), raw=raw)
    if first.category:
        chances = {
            str(question.category): reading.probs[YES] if reading.probs else float(reading.label == YES)
            for question, reading in zip(questions, readings, strict=True)
        }
        details.pop("votes", None)
        label = positive_label(task, chances)
        if not first.given_sexist:
            chances[NO] = 1 - max(chances.values())
            label = task.negative if chances[NO] > 0.5 else label
        return Reading("ok", label, chances if any(reading.probs for reading in readings) else None, raw, details)
    (reading,) = readings
    if reading.label == () and task.benchmark != "mami":  # only there can a meme be misogynous and of no type
        return replace(reading, status="unparsed", label=None)
    if reading.label is not None or reading.probs is None:
        return reading
    cuts = dict.fromkeys(task.positives, _CATEGORY_VOTES)
    pooled = positive_label(task, reading.probs, cuts) if first.given_sexist else decide(task, reading.probs, cuts=cuts)
    return replace(reading, label=pooled)


def decision_for(step: Sequence[Question], voters: int) -> Decision:
    """How the probabilities of a last step become its labels."""
    lists_voted_on = step[0].multi_label and max(voters, step[0].prompt.declared.votes) > 1
    return Decision(cuts=dict.fromkeys(step[0].task.positives, _CATEGORY_VOTES) if lists_voted_on else None)


def chance_of_yes(identification: Reading) -> float:
    return identification.probs[YES] if identification.probs else float(identification.label == YES)


def cascade(task: Task, identification: Reading, second: Reading | None) -> Reading:
    """The label follows identification, and each class gets P(YES) times its conditional probability."""
    if identification.status != "ok":
        return identification
    raw, details = _merged([identification, *filter(None, [second])])
    details["identification"] = identification.label
    if second and second.status != "ok" and (second.status == "error" or identification.label == YES):
        return Reading(second.status, raw=raw, details=details)
    label = second.label if second and identification.label == YES else task.negative
    if not identification.probs and not (second and second.probs):
        return Reading("ok", label, None, raw, details)
    conditional: Mapping[str, float]
    if second and second.label is not None:
        conditional = second.probs or certain(task.labels, second.label)
    else:  # the label is NO whatever the second step says; only the small remainder has to be shared out
        conditional = dict.fromkeys(task.positives, 1 / len(task.positives))
        details["conditional_missing"] = second is not None
    chance = chance_of_yes(identification)
    probs = {name: chance * conditional[name] for name in task.positives}
    return Reading(
        "ok", label, probs | {NO: identification.probs[NO] if identification.probs else 1 - chance}, raw, details
    )
