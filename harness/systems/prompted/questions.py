"""What a model is asked about an item, and how the answers add up to a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from harness.core.decisions import Decision, decide, p_yes, positive_label
from harness.core.items import Item
from harness.core.predictions import Details, Status, certain
from harness.core.tasks import NO, YES, Label, Task, classes_of
from harness.systems.prompted.reading.replies import Reading
from harness.systems.prompted.reading.vocabulary import Vocabulary
from harness.systems.prompted.templates import Prompt


@dataclass(frozen=True, eq=False)
class Question:
    task: Task
    prompt: Prompt
    words: Vocabulary  # the answers on offer
    scored: bool  # whether their probabilities are asked for
    given_found: bool = False  # the second step of a cascade
    category: str | None = None  # a yes-or-no question about this one class

    @property
    def multi_label(self) -> bool:
        return self.task.multi_label and self.category is None

    def right_answer(self, item: Item) -> Label | None:
        """For a training item shown as an example; None if it cannot be one."""
        label = item.gold(self.task.name).label
        if label is None or (self.given_found and NO in classes_of(label)):
            return None
        if self.category:
            return YES if self.category in classes_of(label) else NO
        return self.task.negative if NO in classes_of(label) else label or None

    def spell(self, answers: Sequence[Label]) -> str:
        spelt = [", ".join(self.words.words[name] for name in classes_of(answer)) for answer in answers]
        return spelt[0] if self.prompt.declared.votes == 1 else ", ".join(f"[{answer}]" for answer in spelt)


def _failed(readings: Sequence[Reading]) -> Reading:
    order: list[Status] = ["error", "refused", "unparsed"]
    return min((reading for reading in readings if reading.status != "ok"), key=lambda r: order.index(r.status))


def _merged(readings: Sequence[Reading]) -> tuple[str | None, Details]:
    details: dict[str, Any] = {}
    for reading in readings:
        for key, value in cast(Mapping[str, Any], reading.details).items():
            if key == "label_mass":
                details[key] = min(value, details.get(key, value))
            else:
                details[key] = value if key == "votes" else details.get(key) or value
    return "\n".join(reading.raw for reading in readings if reading.raw) or None, cast(Details, details)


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
    details["votes"] = [vote for reading in read for vote in reading.details.get("votes") or [reading.label]]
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
        found = max(chances.values())
        asks_no = task.has_negative and not first.given_found
        if not task.multi_label:
            if not (found or asks_no):
                return Reading("unparsed", raw=raw, details=details)
            scale = (found if asks_no else 1) / (sum(chances.values()) or 1)
            chances = {name: chance * scale for name, chance in chances.items()}
        label = positive_label(task, chances)
        if asks_no:
            chances[NO] = 1 - found
            label = task.negative if chances[NO] > 0.5 else label
        return Reading("ok", label, chances if any(reading.probs for reading in readings) else None, raw, details)
    (reading,) = readings
    if reading.label == () and task.at_least_one:
        return replace(reading, status="unparsed", label=None)
    if reading.label is not None or reading.probs is None:
        return reading
    cuts = _vote_cuts(task)
    pooled = positive_label(task, reading.probs, cuts) if first.given_found else decide(task, reading.probs, cuts=cuts)
    return replace(reading, label=pooled)


def _vote_cuts(task: Task) -> dict[str, float]:
    return dict.fromkeys(task.positives, task.vote_share + 1e-6)


def decision_for(step: Sequence[Question], voters: int) -> Decision:
    """How the probabilities of a last step become its labels."""
    lists_voted_on = step[0].multi_label and max(voters, step[0].prompt.declared.votes) > 1
    return Decision(cuts=_vote_cuts(step[0].task) if lists_voted_on else None)


def chance_found(root: Task, first: Reading) -> float:
    if not first.probs:
        return float(root.found(first.label) == YES)
    return first.probs[YES] if root.binary else p_yes(first.probs)


def cascade(task: Task, first: Reading, second: Reading | None) -> Reading:
    """The label follows the first step, and each class gets P(YES) times its conditional probability."""
    if first.status != "ok":
        return first
    raw, details = _merged([first, *filter(None, [second])])
    details["found"] = found = task.root.found(first.label)
    if second and second.status != "ok" and (second.status == "error" or found == YES):
        return Reading(second.status, raw=raw, details=details)
    label = second.label if second and found == YES else task.negative
    if not first.probs and not (second and second.probs):
        return Reading("ok", label, None, raw, details)
    conditional: Mapping[str, float]
    if second and second.label is not None:
        conditional = second.probs or certain(task.labels, second.label)
    else:  # the label is NO whatever the second step says; only the small remainder has to be shared out
        conditional = dict.fromkeys(task.positives, 1 / len(task.positives))
        details["conditional_missing"] = second is not None
    chance = chance_found(task.root, first)
    probs = {name: chance * conditional[name] for name in task.positives}
    return Reading("ok", label, probs | {NO: first.probs[NO] if first.probs else 1 - chance}, raw, details)
