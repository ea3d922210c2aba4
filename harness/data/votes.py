"""Gold labels from annotators' votes."""

from collections import Counter
from collections.abc import Sequence

from harness.core.tasks import NO, YES, Label, Task, classes_of
from harness.data.labels import label_of

Votes = Sequence[Label | None]  # None is a vote that was not cast


def count_votes(votes: Votes) -> Counter[str]:
    return Counter(name for vote in votes if vote for name in classes_of(vote))


def vote_shares(task: Task, votes: Votes) -> dict[str, float] | None:
    counts, known = count_votes(votes), sum(vote is not None for vote in votes)
    return {label: counts[label] / known for label in task.labels} if known else None


def majority(task: Task, votes: Votes, found: str | None) -> Label | None:
    """None for a tie. Under a parent, which gives `found`, only those who found something choose the class."""
    cast = [vote for vote in votes if vote is not None]
    if task.has_negative and (task.parent or task.multi_label):
        found = found if task.parent else _commonest(Counter(str(task.found(vote)) for vote in cast))
        if found != YES:
            return task.negative if found == NO else None
        cast = [vote for vote in cast if task.found(vote) == YES]
    counts = count_votes(cast)
    if not task.multi_label:
        return _commonest(counts)
    chosen = label_of(task, (name for name, count in counts.items() if 2 * count > len(cast)))
    undecided = not cast or len(cast) / 2 in counts.values() or (task.at_least_one and not chosen)
    return None if undecided else chosen


def verdict(task: Task, votes: Votes) -> Label | None:
    """The majority, where the votes alone must also say whether anything was found."""
    found = _commonest(Counter(str(task.found(vote)) for vote in votes if vote is not None))
    return majority(task, votes, found)


def _commonest(counts: Counter[str]) -> str | None:
    leaders = counts.most_common(2)
    return leaders[0][0] if len({count for _, count in leaders}) == len(leaders) > 0 else None


def agreement(votes: Votes, label: Label) -> float:
    """The share of annotators who gave exactly this label, or this very set of classes."""
    wanted = set(classes_of(label))
    return sum(vote is not None and set(classes_of(vote)) == wanted for vote in votes) / len(votes)
