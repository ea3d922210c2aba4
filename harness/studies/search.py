"""The search for the best system. It is given no test item, so nothing that it chooses can depend on one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, combinations, groupby

import numpy as np

from harness.config.settings import TuneSettings
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.systems import System
from harness.core.tasks import Task
from harness.data.dataset import Dataset, sample
from harness.data.splits import FITTED_ON
from harness.engines.session import Session
from harness.scoring.calibration import Fit, check_fittable, cross_fitted, fit_decision, fit_of
from harness.scoring.registry import METRICS
from harness.scoring.sheet import Sheet, sheet_of
from harness.studies.allowance import Allowance
from harness.studies.candidates import Candidate, plain, variations
from harness.studies.findings import Trial
from harness.studies.proposals import proposals
from harness.studies.racing import FIRST_ROUND, Standing, race, standings
from harness.support.errors import InputError, Stopped
from harness.support.progress import say
from harness.systems.blend import Mixture
from harness.systems.kinds import make_system, prompted_in

_FEWEST_ITEMS = 12
_PROMPTS_SHARE, _PROPOSALS_SHARE = 0.5, 0.7  # of the allowance, so that some is left for readouts
_READOUTS_FIRST_ROUND = 144
_SEEN_BY_WRITER = 96
_BLENDED = 3
_MUCH_THE_SAME_COST = 1.25


@dataclass(frozen=True)
class Measured:
    predictions: Sequence[Prediction]
    usd: float  # for an item
    tokens: float
    seconds: float


class Search:
    """Making one raises for any bad input, and spends nothing."""

    def __init__(self, session: Session, settings: TuneSettings, dataset: Dataset, test_items: int) -> None:
        self._session, self._settings, self._task, self._metric = session, settings, dataset.task(), settings.metric
        self._dataset = dataset = replace(dataset, items=list(chain.from_iterable(map(dataset.of_split, FITTED_ON))))
        self.allowance = Allowance(session, dataset, test_items, settings.budget)
        self._plain = [plain(settings, model) for model in settings.model]
        self.default, self._systems = self._plain[0], dict[Candidate, System]()
        self._measured: dict[Candidate, Measured] = {}
        self._standings: dict[Candidate, Standing] = {}
        self._left_out: dict[Candidate, str] = {}
        self._finalists: list[Candidate] = []
        self._sent: set[str] = set()
        self._by_shares = METRICS[self._metric].soft or METRICS[self._metric].lower_is_better
        varied = (each for base in self._plain for each in variations(session, base, dataset, settings.prompt))
        self.entrants = self._admitted([*self._plain, *varied])
        self.items = self._affordable_items()
        check_fittable(self._task, [item.gold(self._task.name) for item in self.items], dataset.config.where)
        for candidate in self.entrants:
            self._system(candidate).check(self.items)

    def _admitted(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Without those that cannot run or that repeat another. What the user named must run."""
        admitted = []
        for candidate in candidates:
            try:
                sent = f"{self.allowance.rate(candidate).sent} {candidate.settings.probe} {candidate.settings.model}"
                self._system(candidate)
            except InputError as error:
                named = candidate.settings.prompt in (None, *self._settings.prompt)
                if named and candidate.but(prompt=None) in self._plain:
                    raise
                self._left_out[candidate] = str(error)
                continue
            admitted += [candidate] * (sent not in self._sent)
            self._sent.add(sent)
        return admitted

    def _system(self, candidate: Candidate) -> System:
        if candidate not in self._systems:
            self._systems[candidate] = make_system(self._session, candidate.settings, self._dataset)
        return self._systems[candidate]

    def _affordable_items(self) -> list[Item]:
        """All of validation, or as much of it as leaves two thirds of the allowance to the default's rivals."""
        items, tested = self._dataset.select("validation"), [self.default] * 2
        size = len(items)
        while size >= _FEWEST_ITEMS and not self.allowance.allows({self.default: size}, tested, 1 / 3):
            size = int(size * 0.9)
        if size < min(_FEWEST_ITEMS, len(items)):
            requests, usd = 3 * self.allowance.total({self.default: _FEWEST_ITEMS + 2}) + self.allowance.on_test(tested)
            raise InputError(
                f"The least search and its test take {requests:,.0f} requests{f' and up to ${usd:.4f}' * bool(usd)}. "
                "Raise --budget or --max-cost, or test on fewer items with --limit."
            )
        return sample(items, size, self._task)

    def run(self) -> Candidate:
        """Gives the winner, as the settings of an ordinary run."""
        self.allowance.note(self.default, len(self.items))
        best = self._race(self.entrants, _PROMPTS_SHARE) or self.default
        proposed = [best.but(**changes) for changes in self._proposals(best)]
        defined = [candidate for candidate in proposed if not candidate.settings.rubric]
        if not (reworded := self._admitted(defined)):  # the best prompt shows no definition; the default does
            self._left_out = {each: cause for each, cause in self._left_out.items() if each not in defined}
            reworded = self._admitted([each.but(prompt=None) for each in defined])
        if reworded:
            best = self._race([best, *reworded], _PROPOSALS_SHARE) or best
        local = [
            each
            for each in self._plain
            if self._session.config.model(each.settings.model).backend in ("vllm", "transformers")
        ]
        probes = [
            each.but(probe=True) for each in (best, *local) if plain(self._settings, each.settings.model) in local
        ]
        rubrics = [
            best.but(rubric=True),
            *(best.but(rubric=True, questions=c.settings.questions) for c in proposed if c.settings.rubric),
        ]
        readout = self._race(self._admitted([*probes, *rubrics]), 1, _READOUTS_FIRST_ROUND)
        if readout and self._is_whole(both := best.but(probe=True)):
            whole = [each for each in rubrics if self._is_whole(each)]
            self._race(
                self._admitted([both.but(rubric=True, questions=each.settings.questions) for each in whole]),
                1,
                len(self.items),
            )
        self._measure([self.default], len(self.items), 1)
        return self._choose()

    def _fit(self, candidate: Candidate) -> Fit:
        return fit_of(self._by_shares, candidate.settings.learns)

    def _is_whole(self, candidate: Candidate) -> bool:
        return candidate in self._measured and len(self._measured[candidate].predictions) == len(self.items)

    def _race(self, entrants: Sequence[Candidate], share: float, first_round: int = FIRST_ROUND) -> Candidate | None:
        """Gives the best of those that saw every item."""

        def measure(alive: Sequence[Candidate], size: int) -> dict[Candidate, Sheet]:
            say(f"Racing {len(alive)} candidates on {size} validation items.")
            return {
                name: sheet_of(self._task, _or_as_given(self._fit(name), self._task, said))
                for name, said in self._measure(alive, size, share).items()
            }

        table = race(entrants, measure, len(self.items), self._metric, first_round)
        self._standings |= table
        return next((name for name in table if self._is_whole(name) and table[name].score is not None), None)

    def _measure(self, alive: Sequence[Candidate], size: int, share: float) -> dict[Candidate, Sequence[Prediction]]:
        session, items, afforded = self._session, sample(self.items, size, self._task), list[Candidate]()
        for candidate in alive:
            # The leader must be able to finish, or the round would be spent for nothing.
            asked = dict.fromkeys([*afforded, candidate], size) | {(afforded or [candidate])[0]: len(self.items)}
            if candidate == self.default or self.allowance.allows(asked, [self.default, candidate], share):
                afforded.append(candidate)
            else:
                self._left_out[candidate] = "It would pass --budget or --max-cost."
        answers: dict[Candidate, Sequence[Prediction]] = {}
        in_turn = sorted(afforded, key=lambda each: (each.settings.model != session.loaded_name, each.settings.model))
        for _, group in groupby(in_turn, lambda each: each.settings.model):
            self._ask_together(candidates := list(group), items)
            answers |= {each: said for each in candidates if (said := self._answers(each, items))}
        return {candidate: answers[candidate] for candidate in afforded if candidate in answers}

    def _ask_together(self, candidates: Sequence[Candidate], items: Sequence[Item]) -> None:
        """Hidden states come with it where they are free, so that a probe needs no second pass."""
        prompted = [(whole, inner) for each in candidates if (inner := prompted_in(whole := self._system(each)))]
        if prompted:
            free = (model := prompted[0][1].model).config.backend == "transformers"
            requests = (inner.sure_requests([*items, *whole.train], free) for whole, inner in prompted)
            self._session.prefetch(model, chain.from_iterable(requests))

    def _answers(self, candidate: Candidate, items: Sequence[Item]) -> Sequence[Prediction] | None:
        session, system = self._session, self._system(candidate)
        session.begin_count()
        said = system.fit(items)
        self.allowance.note(candidate, len(items))
        if failed := next((p for p in said if p.status == "error"), None):
            cause = session.stopped or str(failed.details.get("error"))
            if session.stopped or candidate == self.default:
                raise Stopped(f"The search is not finished. {cause}")
            say(f"'{candidate.name}' is left out: {cause}")
            self._left_out[candidate] = cause
            self._measured.pop(candidate, None)
            return None
        used, count = session.used, len(items) + len(system.train)
        tokens = used.input_tokens - used.cached_tokens + used.output_tokens
        self._measured[candidate] = Measured(said, (used.cost or 0) / count, tokens / count, used.seconds / count)
        return said

    def _proposals(self, best: Candidate) -> list[dict[str, object]]:
        train, session = sample(self._dataset.of_split("train"), _SEEN_BY_WRITER, self._task), self._session
        if not self._settings.writer or not prompted_in(self._system(best)):
            return []
        if not (
            train
            and self.allowance.allows({best: len(self.items) + len(train)}, [self.default, best], _PROPOSALS_SHARE)
        ):
            say("The writer is not asked: it needs a training split, and room in --budget and --max-cost.")
            return []
        session.begin_count()
        said = _or_as_given(fit_decision, self._task, self._system(best).predict(train))
        errors = [(item, p) for item, p in zip(train, said, strict=True) if p.gold.label not in (None, p.label)]
        writer = session.model(self._settings.writer)
        changes = list(proposals(session, writer, self._task, self._dataset.subject, errors, self._settings.seed))
        self.allowance.note_other(session.used.requests, session.used.cost or 0)
        return changes

    def _choose(self) -> Candidate:
        """All that saw every item, each with its thresholds fitted out of fold, and blends of the best."""
        whole = {name: each for name, each in self._measured.items() if self._is_whole(name)}
        final = {self.default: (sheet_of(self._task, whole[self.default].predictions), whole[self.default])}

        def enter(candidate: Candidate, measured: Measured) -> None:
            with suppress(InputError):  # too few answers to fit on
                decided = cross_fitted(self._task, measured.predictions, self._fit(candidate))
                place = {p.id: row for row, p in enumerate(measured.predictions)}
                final[candidate] = sheet_of(self._task, sorted(decided, key=lambda p: place[p.id])), measured

        ready = {
            name: name if name.settings.learns and not self._by_shares else name.but(calibrate=True) for name in whole
        }
        for name, measured in whole.items():
            enter(ready[name], measured)
        ranking = list(standings({name: sheet for name, (sheet, _) in final.items()}, self._metric))
        best = sorted((name for name in whole if ready[name] in final), key=lambda name: ranking.index(ready[name]))
        for members in (each for count in (2, 3) for each in combinations(best[:_BLENDED], count)):
            if self.allowance.allows({}, [self.default, *members]):
                parts = [whole[member] for member in members]
                mixed = Mixture.fit(self._task, [part.predictions for part in parts])[1]
                cost = np.sum([(part.usd, part.tokens, part.seconds) for part in parts], 0).tolist()
                enter(Candidate(self.default.but(model="blend").settings, members), Measured(mixed, *cost))
        table = standings({name: sheet for name, (sheet, _) in final.items()}, self._metric)
        for name in whole.keys() - {self.default, *ready.values()}:  # listed as their calibrated forms
            self._standings.pop(name, None)
        self._standings = table | {name: each for name, each in self._standings.items() if name not in table}
        self._measured |= {name: measured for name, (_, measured) in final.items()}
        self._finalists = list(table)
        return self._cheapest([name for name, standing in table.items() if standing.level_with_best])

    def _cheapest(self, level: Sequence[Candidate]) -> Candidate:
        """By money, then by work. They come best first, which settles costs that are much the same."""
        for cost in (lambda each: self._measured[each].usd, self._work):
            least = min(map(cost, level))
            level = [each for each in level if cost(each) <= _MUCH_THE_SAME_COST * least]
        return level[0]

    def _work(self, candidate: Candidate) -> float:
        """Tokens computed, at the model's own pace, so that the noise of timing does not rank its prompts."""
        if candidate.members:
            return sum(map(self._work, candidate.members))
        own = [each for name, each in self._measured.items() if name.settings.model == candidate.settings.model]
        tokens, seconds = (sum(getattr(each, key) for each in own) for key in ("tokens", "seconds"))
        return self._measured[candidate].tokens * seconds / tokens if tokens else self._measured[candidate].seconds

    def trials(self, winner: Candidate) -> list[Trial]:
        def trial(candidate: Candidate, standing: Standing | None) -> Trial:
            measured, final = self._measured.get(candidate), candidate in self._finalists
            level = final and standing and standing.level_with_best
            outcome = (
                "level" if level else "behind" if final else "left out" if candidate in self._left_out else "dropped"
            )
            return {
                "name": candidate.name,
                "settings": [each.settings.changed() for each in candidate.members or [candidate]],
                "outcome": "winner" if candidate == winner else outcome,
                "reason": None if final else self._left_out.get(candidate),
                "items": standing.items if standing else 0,
                "score": standing.score if standing else None,
                "p_behind": standing.p_value if standing else None,
                "usd_per_item": measured.usd if measured else None,
                "tokens_per_item": measured.tokens if measured else None,
                "seconds_per_item": measured.seconds if measured else None,
            }

        return [trial(name, self._standings.get(name)) for name in dict.fromkeys([*self._standings, *self._left_out])]


def _or_as_given(fit: Fit, task: Task, said: Sequence[Prediction]) -> Sequence[Prediction]:
    try:
        return fit(task, said).apply(task, said)
    except InputError:  # too few answers to fit on
        return said
