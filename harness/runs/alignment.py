"""Lining up several runs on the same items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from harness.core.items import same_content
from harness.core.predictions import Prediction
from harness.runs.folder import Run
from harness.support.errors import InputError, listing


def check_same_task(runs: Sequence[Run]) -> None:
    for run in runs[1:]:
        if run.task != runs[0].task:
            first, other = (f"{r.task.name} of {r.manifest['dataset']['name']}" for r in (runs[0], run))
            raise InputError(f"Run {runs[0].name} is on {first}, but {run.name} is on {other}.")


class Lineup:
    """One system's items in id order, so that no result depends on the order of rows or of runs.

    Others are matched to it one at a time, so that they need not all be in memory. An item is the same if its id,
    its gold and its content are.
    """

    def __init__(self, name: str, records: Sequence[Prediction], common: bool = False, advice: str = "") -> None:
        self._name, self._common, self._advice = name, common, advice
        self.items = sorted(records, key=lambda record: record.id)
        self._shared = np.ones(len(records), bool)

    def _differ(self, problem: str, ids: Sequence[str]) -> None:
        if ids and not self._common:
            raise InputError(f"{problem}: {listing(ids)}. {self._advice}".strip())

    def match(self, name: str, records: Sequence[Prediction]) -> list[Prediction]:
        """A prediction for each of the lineup's items. Those in rows that are not `shared` mean nothing."""
        by_id = {record.id: record for record in records}
        matched = [by_id.pop(item.id, None) for item in self.items]
        pairs = [(item, other) for item, other in zip(self.items, matched, strict=True) if other]
        absent = [item.id for item, other in zip(self.items, matched, strict=True) if other is None]
        foreign = [item.id for item, other in pairs if not same_content(item.content, other.content)]
        relabelled = [item.id for item, other in pairs if item.gold != other.gold]
        self._differ(f"{len(absent)} items of {self._name} are not in {name}", absent)
        self._differ(f"{len(by_id)} items of {name} are not in {self._name}", list(by_id))
        self._differ(f"{self._name} and {name} have different texts or images under the same ids", foreign)
        self._differ(f"{self._name} and {name} have different gold labels", relabelled)
        if unshared := {*absent, *foreign, *relabelled}:
            self._shared &= [item.id not in unshared for item in self.items]
        if not self._shared.any():
            raise InputError(f"{name} has no item in common with the others.")
        for row, (item, other) in enumerate(zip(self.items, matched, strict=True)):
            if other and other.content and len(other.content) > len(item.content or ""):  # it knows the image too
                self.items[row] = item = replace(item, content=other.content)
            if other and other.votes and not item.votes:
                self.items[row] = replace(item, votes=other.votes)
        return [other or item for item, other in zip(self.items, matched, strict=True)]

    @property
    def shared(self) -> np.ndarray:
        return np.flatnonzero(self._shared)


def align(named: Mapping[str, Sequence[Prediction]]) -> list[list[Prediction]]:
    """Each run's predictions in id order. They must be on the very same items."""
    lineup = Lineup(*next(iter(named.items())))
    return [lineup.match(name, records) for name, records in named.items()]
