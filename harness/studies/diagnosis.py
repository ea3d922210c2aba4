"""Where a system is weakest, how good people are at the same job, and which gold labels are in doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from harness.core.predictions import Prediction
from harness.core.tasks import Label, Task
from harness.data.votes import verdict
from harness.scoring.bootstrap import interval, resample
from harness.scoring.registry import statistics, value_of
from harness.scoring.sheet import Array, Sheet, label_matrix
from harness.scoring.significance import LEVEL, holm
from harness.scoring.summary import RESAMPLES
from harness.studies.findings import Scored, WeakSlice

ANNOTATOR = "One annotator"
_CEILING_METRICS = frozenset({"accuracy", "macro_f1"})


def worst_slices(sheet: Sheet, slices: Mapping[str, Array]) -> list[WeakSlice]:
    """By accuracy, which every slice has. Intervals and tests hold for all at once, and count a group as one item."""
    from scipy.special import betaincinv, ndtr

    def counted(rows: Array) -> tuple[float, int]:
        units = len(np.unique(sheet.groups[rows]))
        return (float(right[rows].mean()) * units if units else 0.0), units

    right, known = sheet.right, np.flatnonzero(sheet.has_gold)
    parts = {name: kept for name, rows in slices.items() if 0 < len(kept := rows[sheet.has_gold[rows]]) < len(known)}
    found, p_values, tail = list[WeakSlice](), [], LEVEL / 2 / max(len(parts), 1)
    for name, rows in parts.items():
        (hits, size), (other_hits, others) = counted(rows), counted(np.setdiff1d(known, rows, assume_unique=True))
        pooled, scale = (hits + other_hits) / (size + others), 1 / size + 1 / others
        gap = other_hits / others - hits / size - scale / 2  # corrected for continuity
        p_values.append(float(ndtr(-gap / max((pooled * (1 - pooled) * scale) ** 0.5, 1e-12))))
        low = float(betaincinv(hits, size - hits + 1, tail)) if hits else 0.0
        high = float(betaincinv(hits + 1, size - hits, 1 - tail)) if hits < size else 1.0
        found.append(
            {
                "name": name,
                "n": len(rows),
                "accuracy": hits / size,
                "interval": [low, high],
                "rest": other_hits / others,
                "p_holm": 1,
            }
        )
    tested: list[WeakSlice] = [{**each, "p_holm": p} for each, p in zip(found, holm(p_values), strict=True)]
    return sorted(tested, key=lambda each: (each["p_holm"] >= LEVEL, each["accuracy"], each["name"]))


def human_ceiling(task: Task, items: Sequence[Prediction], sheets: Mapping[str, Sheet]) -> list[Scored]:
    """Each vote against the majority of the item's other votes, and each system against those same majorities."""

    @cache
    def trials(votes: tuple[Label, ...]) -> list[tuple[Label, Label]]:
        others = ((vote, verdict(task, votes[:seat] + votes[seat + 1 :])) for seat, vote in enumerate(votes))
        return [(vote, gold) for vote, gold in others if gold is not None]

    cast = (tuple(sorted(vote for vote in item.votes or () if vote is not None)) for item in items)
    found = [(row, *trial) for row, votes in enumerate(cast) if len(votes) > 1 for trial in trials(votes)]
    if not found:
        return []
    places, votes, golds = zip(*found, strict=True)
    rows, gold, known = np.array(places), label_matrix(task, golds), np.ones(len(found), bool)
    views = {name: replace(sheet.take(rows), gold=gold, has_gold=known) for name, sheet in sheets.items()}
    first = next(iter(views.values()))
    people = replace(first, predicted=label_matrix(task, votes), answered=known)
    defined = [statistics(view, _CEILING_METRICS)[0] for view in (people, *views.values())]
    draws = resample(
        {(i, name): each for i, own in enumerate(defined) for name, each in own.items()}, first.groups, RESAMPLES
    )
    return [
        {"name": name, "votes": len(found), "intervals": {metric: interval(draws[i, metric]) for metric in own}}
        | {metric: value_of(each, len(found)) for metric, each in own.items()}
        for i, (name, own) in enumerate(zip([ANNOTATOR, *views], defined, strict=True))
    ]


def doubts(sheets: Sequence[Sheet]) -> Array:
    """For each item, the systems' mean probability against its gold label; 0 unless all give one and the same other."""
    first = sheets[0]
    agreed = np.all([sheet.answered & (sheet.predicted == first.predicted).all(1) for sheet in sheets], axis=0)
    graded = [sheet for sheet in sheets if sheet.has_probs.any()] or sheets
    against = np.mean([np.abs(sheet.submitted_probs - sheet.gold).max(1) for sheet in graded], axis=0)
    return np.where(agreed & first.has_gold & ~first.right, against, 0)
