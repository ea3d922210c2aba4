"""Gold labels from annotators' votes, by the EXIST organisers' rule."""

from collections import Counter
from collections.abc import Mapping, Sequence

from harness.core import NO, YES, Gold, Label, Task, classes_of

Votes = Sequence[Label | None]


def golds_from_votes(tasks: Mapping[str, Task], votes: Mapping[str, Votes], ties_are_sexist: bool) -> dict[str, Gold]:
    """With six votes, a hard label needs more than three (identification), two (intention) or one (categories)."""
    counts = {name: Counter(c for vote in cast if vote for c in classes_of(vote)) for name, cast in votes.items()}
    yes, no = counts["identification"][YES], counts["identification"][NO]
    majority = YES if yes > no else NO if no > yes else None
    by_protocol = majority or (YES if ties_are_sexist and yes else None)
    golds = {}
    for name, cast in votes.items():
        task, known = tasks[name], sum(vote is not None for vote in cast)
        official = _hard(task, counts[name], len(cast), majority)
        golds[name] = Gold(
            label=by_protocol if name == "identification" else official,
            official=official,
            soft={label: counts[name][label] / known for label in task.labels} if known else None,
            identification=by_protocol,
        )
    return golds


def _hard(task: Task, counts: Counter[str], voters: int, majority: str | None) -> Label | None:
    if majority is None or task.name == "identification":
        return majority
    if majority == NO:
        return task.negative
    if task.multi_label:
        return tuple(label for label in task.positives if counts[label] * 6 > voters) or None
    # most_common keeps the order of first appearance among equals, which is how the organisers break a tie.
    return next((label for label, n in counts.most_common() if label != NO and n * 3 > voters), None)


def agreement(votes: Votes, label: Label) -> float:
    """The share of annotators who gave exactly this label, or this very set of categories."""
    wanted = set(classes_of(label))
    return sum(vote is not None and set(classes_of(vote)) == wanted for vote in votes) / len(votes)
