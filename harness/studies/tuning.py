"""A search, and then the one look at test: its winner beside the plain default."""

from dataclasses import replace

from harness.config.settings import TuneSettings, readable_name
from harness.data.dataset import Dataset, content_hash, sample
from harness.data.splits import with_splits
from harness.engines.dry_run import DryRun, Plan
from harness.engines.session import Session
from harness.runs.entrants import Entrant, Field
from harness.runs.experiment import Experiment, with_labels
from harness.runs.folder import Run
from harness.scoring.registry import METRICS, check_metric
from harness.scoring.summary import check_metric_applies
from harness.studies.candidates import Candidate, plain
from harness.studies.comparison import Comparison, quoted
from harness.studies.findings import Findings, Tuning
from harness.studies.racing import FIRST_ROUND
from harness.studies.search import Search
from harness.support.destinations import Destination
from harness.support.files import digest
from harness.support.progress import say
from harness.systems.kinds import make_system


class Tuner:
    """Making one raises for any bad input, and spends nothing."""

    def __init__(self, session: Session, settings: TuneSettings, source: Dataset) -> None:
        check_metric(settings.metric)
        self._session, self._settings, default = session, settings, plain(settings, settings.model[0])
        source = with_splits(source, session.gallery, needs_validation=True).for_task(settings.task)
        budgeted = with_labels(session, source, default.but(calibrate=True).settings)
        self.dataset = replace(budgeted, budgeted=True)
        self._default = self._experiment(default)
        check_metric_applies(settings.metric, self._default.task, self.dataset.select("validation"), "tune")
        self._search = Search(session, settings, self.dataset, len(self._default.items))
        for model in settings.model[1:]:
            self._experiment(plain(settings, model))  # for its check of the test items' images
        session.check_ready(map(session.model, [*settings.model, *filter(None, [settings.writer])]))
        session.most_requests = settings.budget

    def _experiment(self, candidate: Candidate) -> Experiment:
        members = [member.settings for member in candidate.members]
        return Experiment(self._session, candidate.settings, self.dataset, members=members)

    def plan(self) -> Plan:
        """The first round and the default's test. What follows depends on the answers."""
        assert isinstance(self._session, DryRun)
        search = self._search
        for candidate in search.entrants:
            make_system(self._session, candidate.settings, self.dataset).rehearse(
                sample(search.items, FIRST_ROUND, self._default.task)
            )
        self._default.rehearse()
        return {**self._session.plan(len(self._default.items)), "cells": [each.name for each in search.entrants]}

    def run(self, name: str | None, overwrite: bool) -> tuple[Run, Comparison, Findings, Tuning]:
        settings, results = self._settings, self._session.config.results
        inputs = [settings.model_dump(exclude={"data"}), content_hash(self.dataset.items, self._default.task.name)]
        given = settings.model_dump(exclude_defaults=True, exclude={"prompt"}) | {
            "model": "tune_" + "+".join(settings.model)
        }
        sent = [self._search.allowance.rate(candidate).sent for candidate in self._search.entrants]
        identity = digest([inputs, sent, self._session.settings.max_cost])
        place = Destination(
            results, readable_name(given) if name is None else name, name is not None, identity, overwrite
        )
        winner = self._search.run()
        trials = self._search.trials(winner)
        say(f"Chosen on validation: {quoted(winner.name)}. Testing it, and the default.")
        run = self._experiment(winner).run(place, trials)
        runs = {winner.name: run}
        if winner != self._search.default:
            runs[self._search.default.name] = self._default.run(self._default.destination(None, False))
        comparison = Comparison(Field.of_runs([Entrant(label, each) for label, each in runs.items()]), settings.metric)
        result = comparison.result()
        tried = sum(trial["items"] > 0 for trial in trials)
        tuning = _judged(result, winner.name, list(runs.values())[-1].name, tried)
        return run, comparison, {**result, "verdict": tuning["verdict"], "search": trials}, tuning


def _judged(result: Findings, winner: str, default_run: str, candidates: int) -> Tuning:
    metric, pair = METRICS[result["metric"]], next(iter(result["pairs"]), None)
    ours, *default = (system[result["metric"]] for system in result["systems"])
    gain = pair["difference"] if pair else 0.0
    better = gain < 0 if metric.lower_is_better else gain > 0
    real = bool(pair and pair["significant"] and better)
    verdict = (
        f"No real gain: none of {candidates} candidates beat the default, whose {metric.title} on test is {ours:.3f}."
    )
    if pair:
        kind = "A real gain" if real else "Worse than the default" if pair["significant"] else "No real gain"
        verdict = (
            f"{kind}: of {candidates} candidates, {quoted(winner)} won on validation. On test its {metric.title} is "
            f"{ours:.3f}, against {default[0]:.3f} for the default (p = {pair['p_value']:.2g})."
        )
    if any(system["counts"]["error"] for system in result["systems"]):
        verdict, real = "Not final, as test items are in error. Run the command again to go on.", False
    return {
        "verdict": verdict,
        "winner": winner,
        "default_run": default_run,
        "metric": result["metric"],
        "gain": gain,
        "interval": pair["interval"] if pair else None,
        "p_value": pair["p_value"] if pair else 1.0,
        "real_gain": real,
        "candidates": candidates,
    }
