"""What a search may still ask for. Stored replies count too, so that a resumed search takes the same course."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from harness.data.dataset import Dataset
from harness.engines.dry_run import DryRun
from harness.engines.session import Session
from harness.scoring.sheet import Array
from harness.studies.candidates import Candidate
from harness.support.files import digest
from harness.systems.kinds import make_system, prompted_in

_SAMPLE = 6


@dataclass(frozen=True)
class Rate:
    per_item: Array  # requests, and USD if every reply reaches its limit
    sent: str  # equal for candidates that send the very same


class Allowance:
    def __init__(self, session: Session, dataset: Dataset, test_items: int, requests: int | None) -> None:
        self._session, self._dataset, self._test_items = session, dataset, test_items
        self._limits = np.array([np.inf if limit is None else limit for limit in (requests, session.settings.max_cost)])
        self._rates: dict[Candidate, Rate] = {}
        self._asked: dict[Candidate, int] = {}  # validation items
        self._besides = np.zeros(2)

    def rate(self, candidate: Candidate) -> Rate:
        """From a dry run on a few items, which also raises for whatever would keep it from running."""
        if candidate not in self._rates:
            settings = candidate.settings.model_copy(update={"probe": False})
            items = self._dataset.select("validation", _SAMPLE)
            with DryRun(self._session.config, self._session.settings, blind=True) as planner:
                planner.gallery = self._session.gallery
                system = make_system(planner, settings, self._dataset)
                (inner := prompted_in(system) or system).check(items)
                inner.rehearse(items)
                plan = planner.plan(len(items))
            per_item = np.array([plan["requests"], plan["estimated_cost"] or 0]) / len(items)
            self._rates[candidate] = Rate(per_item, digest([settings.model, sorted(planner.seen)]))
        return self._rates[candidate]

    def total(self, asked: Mapping[Candidate, int]) -> Array:
        """A readout also asks about train; what it shares with the system under it counts once."""
        train, most = len(self._dataset.of_split("train")), dict[Candidate, int]()
        total = self._besides.copy()
        for candidate, items in asked.items():
            base = candidate.but(probe=False, rubric=False, questions=None)
            items += train * candidate.settings.learns
            most[base] = max(most.get(base, 0), items)
            total += (self.rate(candidate).per_item - self.rate(base).per_item) * items
        return total + sum(self.rate(base).per_item * items for base, items in most.items())

    def on_test(self, candidates: Iterable[Candidate]) -> Array:
        return sum((self.rate(each).per_item for each in candidates), np.zeros(2)) * self._test_items

    def allows(self, asked: Mapping[Candidate, int], tested: Iterable[Candidate], share: float = 1.0) -> bool:
        """Whether these, with all so far, take no more than that share of what the test leaves."""
        wanted = self._asked | {name: max(items, self._asked.get(name, 0)) for name, items in asked.items()}
        return bool((self.total(wanted) <= share * (self._limits - self.on_test(tested)) + 1e-12).all())

    def note(self, candidate: Candidate, items: int) -> None:
        self._asked[candidate] = max(items, self._asked.get(candidate, 0))

    def note_other(self, requests: int, cost: float) -> None:
        self._besides += (requests, cost)
