"""One run, from its settings to its folder."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain

from harness.config.settings import RunSettings
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.systems import System
from harness.data.dataset import Dataset, content_hash
from harness.data.splits import as_cut_before, marks_of_cut, with_splits, within_budget
from harness.engines.session import Session
from harness.runs.folder import Run
from harness.runs.records import Sent
from harness.runs.reusing import Reused
from harness.runs.saving import Outcome, save_run
from harness.scoring.calibration import check_fittable, cross_fitted, fit_of
from harness.scoring.detection import check_prevalence
from harness.scoring.summary import Baseline, fit_baseline
from harness.scoring.targets import Target
from harness.support.destinations import Destination
from harness.support.errors import InputError
from harness.support.files import digest
from harness.systems.blend import Blend
from harness.systems.calibrated import Calibrated
from harness.systems.function import Function
from harness.systems.kinds import make_system, prompted_in
from harness.systems.targeted import Targeted, check_target
from harness.systems.wrapping import unfinished


def split_for(session: Session, dataset: Dataset, runs: Iterable[RunSettings]) -> Dataset:
    """With any splits cut that these runs need and the dataset lacks."""
    runs = list(runs)
    needs_validation = any(settings.needs_validation or settings.split == "validation" for settings in runs)
    fits = needs_validation or any(settings.shots or settings.learns or settings.split == "train" for settings in runs)
    return with_splits(dataset, session.gallery, needs_validation) if fits else dataset


def with_labels(session: Session, dataset: Dataset, settings: RunSettings) -> Dataset:
    """Only those that --labels allows. Examples come from a quarter of them, unless nothing else is fitted."""
    if not settings.labels or dataset.budgeted:
        return dataset
    fits = settings.needs_validation or settings.learns
    if not (fits or settings.shots):
        raise InputError(
            "--labels bounds what is fitted, and this run fits nothing. Add --probe, --rubric or the like."
        )
    if settings.split in ("train", "all"):
        raise InputError(f"--labels takes a sample of the training split, so it cannot report on '{settings.split}'.")
    shares = (
        {"train": 1.0} if settings.split == "validation" else {"train": 0.25 if fits else 1, "validation": 0.75 * fits}
    )
    return within_budget(dataset, session.gallery, settings.labels, settings.seed, shares)


class Experiment:
    """Making one raises for any bad input, and spends nothing."""

    def __init__(
        self,
        session: Session,
        settings: RunSettings,
        source: Dataset,
        function: Function | None = None,
        members: Sequence[RunSettings] = (),
        saved: Run | None = None,
    ) -> None:
        source = split_for(session, source, [settings])
        dataset = with_labels(session, source.for_task(settings.task), settings)
        self.task = dataset.task()
        # A dataset's first task gives the same run, named or not.
        settings = settings.model_copy(update={"task": None if self.task == source.task() else self.task.name})
        self.session, self.settings = session, settings
        blended = [make_system(session, member, dataset) for member in members]
        self.system: System = (
            Reused(session, saved, settings, self.task)
            if saved
            else Blend(blended)
            if blended
            else make_system(session, settings, dataset, function)
        )
        self.dataset = dataset = as_cut_before(dataset, self.system.learnt_from)
        self.items = dataset.select(settings.split, settings.limit)
        fits = settings.needs_validation or (
            settings.split not in ("validation", "all")
            and self.system.uses_validation
            and dataset.of_split("validation")
        )
        self.validation = dataset.select("validation", None if dataset.budgeted else settings.limit) if fits else []
        # The whole split even under --limit, so that a sample gets the threshold of the full run.
        self._fitted_on = dataset.of_split("validation") if fits and self.system.fits_threshold else self.validation
        if settings.calibrate:
            check_fittable(self.task, [item.gold(self.task.name) for item in self.validation], dataset.config.where)
        check_prevalence(settings.prevalence, self.task)
        aims = settings.precision or settings.recall
        self._target = Target(settings.precision, settings.recall, settings.prevalence) if aims else None
        if self._target:
            check_target(self._target, self.task, self._fitted_on)
        for items in (self.items, self._fitted_on):
            self.system.check(items)

    def destination(self, name: str | None, overwrite: bool) -> Destination:
        # Paths are left out: what they point at is in the hashes, and a folder may move.
        settings = self.settings.model_dump(
            exclude_defaults=True, exclude={"data", "captions", "checkpoint", "backbone", "backend"}
        )
        content = content_hash([*self.items, *self.validation], self.task.name)
        identity = digest([settings, content, self.system.record(self.items, self._fitted_on)])
        chosen = self.settings.default_name() if name is None else name
        return Destination(self.session.config.results, chosen, name is not None, identity, overwrite)

    @property
    def asked_about(self) -> list[Item]:
        return [*self.items, *self._fitted_on, *self.system.train]

    def prepare(self) -> None:
        self.system.prepare([*self.items, *self._fitted_on])

    def rehearse(self) -> None:
        """Asks for all that `run` would, and saves nothing."""
        for items in filter(None, (self._fitted_on, self.items)):
            self.system.rehearse(items)

    def fit(self) -> list[Prediction]:
        return self.system.fit(self._fitted_on)

    def held_out(self, calibrate: bool) -> list[Prediction]:
        """Of a run on validation: each item's prediction, with what a test run fits there fitted on the others."""
        self.fit()
        predictions = self.system.predict(self.items)
        if not (calibrate or self.system.fits_threshold) or any(p.status == "error" for p in predictions):
            return predictions
        try:
            return cross_fitted(self.task, predictions, fit_of(calibrate, self.settings.learns))
        except InputError as error:
            return unfinished(predictions, error)

    def run(self, destination: Destination, search: Sequence[Mapping[str, object]] = ()) -> Run:
        session, dataset, settings, task = self.session, self.dataset, self.settings, self.task
        system = Calibrated(self.system) if settings.calibrate else self.system
        system = Targeted(system, self._target) if self._target else system
        session.served_by.clear()
        if self.validation:
            self.prepare()
        if settings.probe or (self.validation and session.settings.batch):  # one start of an engine, or one wait
            ask_together([self])
        session.begin_count()
        fitted = self._marked(self._fitted_on, system.fit(self._fitted_on))
        fitting, sampled = session.used, {item.id for item in self.validation}
        session.begin_count()
        predictions = self._marked(self.items, system.predict(self.items))
        record = {
            "settings": settings.model_dump() | {"task": task.name},
            **system.record(self.items, self._fitted_on),
            "calibration": None,
            **system.findings(),
            **asdict(system.decision),
            "served_by": sorted(session.served_by),
            "usage": session.used.record(),
            "fitting": fitting.record() if fitted or self.system.train else None,
            "spent": session.spent.record(),
            "stopped": session.stopped,
            "cut": marks_of_cut(dataset) or self.system.learnt_from,
        }
        outcome = Outcome(
            task,
            {**dataset.record(settings.split), "hash": content_hash(self.items, task.name)},
            baseline_of(dataset, self.items),
            record,
            predictions,
            [prediction for prediction in fitted if prediction.id in sampled],
            map(self._sent, self.items),
            search,
            settings.prevalence,
        )
        return save_run(destination, outcome, None if any(p.status == "error" for p in fitted) else system.save)

    def _sent(self, item: Item) -> Sent:
        picture = self.session.gallery.of(item)
        return {
            "id": item.id,
            "text": item.text,
            "image": picture.plain() if picture else None,
            **self.system.transcript(item),
        }

    def _marked(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> list[Prediction]:
        content_of = self.session.gallery.content_of
        return [replace(p, content=content_of(item)) for item, p in zip(items, predictions, strict=True)]


def ask_together(experiments: Sequence[Experiment]) -> None:
    """The requests of experiments on one model, as one job."""
    prompted = [(e, system) for e in experiments if (system := prompted_in(e.system))]
    if prompted:
        requests = chain.from_iterable(system.sure_requests(e.asked_about) for e, system in prompted)
        experiments[0].session.prefetch(prompted[0][1].model, requests)


def baseline_of(dataset: Dataset, items: Sequence[Item]) -> Baseline | None:
    task = dataset.task()
    sources = {"train": dataset.of_split("train"), "validation": dataset.of_split("validation"), "these items": items}
    fitted = (fit_baseline(task, [item.gold(task.name) for item in part], name) for name, part in sources.items())
    return next(filter(None, fitted), None)
