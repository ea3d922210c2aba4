"""EXIST's subtasks, and its organisers' rule from votes to gold."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from harness.config.tasks import TaskConfig, task_of
from harness.core.items import Gold
from harness.core.tasks import NO, YES, Label, Task
from harness.data.votes import Votes, count_votes, vote_shares
from harness.scoring.summary import Rules

NAME = "exist"
SUBTASKS = ("identification", "intention", "categories")
FALLBACK_RULE = "NO; or, where a cascade had already answered YES, DIRECT or STEREOTYPING-DOMINANCE"
CATEGORY_VOTES = 1 / 6
_TIES_STAY = "MemeWeaver protocol (ties are sexist); ICM by the official protocol (ties dropped)"


def exist_tasks(entries: Mapping[str, TaskConfig], subject: str) -> dict[str, Task]:
    first, second, third = (replace(task_of(entries, f"exist-{name}"), benchmark=NAME) for name in SUBTASKS)
    intentions = tuple(label for label in second.labels if subject == "tweet" or label != "REPORTED")
    return {
        "identification": first,
        "intention": replace(second, parent=first, labels=intentions, fallback="DIRECT"),
        "categories": replace(third, parent=first, fallback=("STEREOTYPING-DOMINANCE",), vote_share=CATEGORY_VOTES),
    }


def exist_rules(task: Task, subject: str) -> Rules:
    if task.binary and subject == "meme":
        return Rules(_TIES_STAY, {"memeweaver": "ties are sexist", "official": "ties dropped"}, FALLBACK_RULE)
    return Rules("Official protocol (ties dropped)", fallback=FALLBACK_RULE)


def golds_from_votes(tasks: Mapping[str, Task], votes: Mapping[str, Votes], ties_are_sexist: bool) -> dict[str, Gold]:
    """With six votes, a hard label needs more than three (identification), two (intention) or one (categories)."""
    counts = {name: count_votes(cast) for name, cast in votes.items()}
    yes, no = counts["identification"][YES], counts["identification"][NO]
    verdict = YES if yes > no else NO if no > yes else None
    by_protocol = verdict or (YES if ties_are_sexist and yes else None)
    golds = {}
    for name, cast in votes.items():
        official = _hard(task := tasks[name], counts[name], len(cast), verdict)
        golds[name] = Gold(by_protocol if task.binary else official, official, vote_shares(task, cast), by_protocol)
    return golds


def _hard(task: Task, counts: Counter[str], voters: int, verdict: str | None) -> Label | None:
    if verdict is None or task.binary:
        return verdict
    if verdict == NO:
        return task.negative
    if task.multi_label:
        return tuple(label for label in task.positives if counts[label] * 6 > voters) or None
    # most_common keeps the order of first appearance among equals, which is how the organisers break a tie.
    return next((label for label, n in counts.most_common() if label != NO and n * 3 > voters), None)
