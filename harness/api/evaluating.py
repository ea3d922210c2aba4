"""Running models on a dataset, and checking either."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from harness.api.arguments import Source, StrPath, tell
from harness.api.folders import load_runs
from harness.config.entries import Config, load_config
from harness.config.models import BackendName
from harness.config.settings import RunSettings, SessionSettings, split_options
from harness.config.tasks import EVERY_TASK
from harness.core.predictions import STATUSES
from harness.data.audit import audit
from harness.data.pictures import Gallery
from harness.engines.dry_run import DryRun, Plan, open_session
from harness.engines.session import Session
from harness.runs.captions import CaptionFile
from harness.runs.experiment import Experiment, ask_together, split_for
from harness.runs.folder import Run, open_run
from harness.support.cache import Cache
from harness.support.errors import InputError
from harness.systems.function import Function, name_of
from harness.systems.prompted.rewriting import Writer, Writing, caption_prompt


def run(
    model: str | Function | Run,
    dataset: Any,
    *,
    data: Any = None,
    name: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Any:
    """Evaluate a model on a dataset. `options` are those of `harness run`, with underscores.

    Gives a Run; with task="all" a list of them; and with dry_run=True what `plan` gives.
    """
    source, (sending, options) = Source.of(dataset, data), split_options(options, "run")
    function = model if callable(model) else None
    config = load_config()
    saved = None if function else _saved_run(model, config)
    given = {"model": name_of(function) if function else saved.name if saved else model, **source.settings, **options}
    settings = RunSettings.checked(given, "run")
    with open_session(config, sending) as session:
        loaded, every = source.load(session.config, settings.task), settings.task == EVERY_TASK
        loaded = split_for(session, loaded, [settings])
        tasks = [task.name for task in loaded.tasks] if every else [settings.task]
        each_task = (settings.model_copy(update={"task": task}) for task in tasks)
        experiments = [Experiment(session, each, loaded, function, saved=saved) for each in each_task]
        tell(*(experiment.dataset for experiment in experiments))
        if isinstance(session, DryRun):
            for experiment in experiments:
                experiment.rehearse()
            return session.plan(len({item.key for experiment in experiments for item in experiment.items}))
        session.check_spread()
        if not every:
            return experiments[0].run(experiments[0].destination(name, overwrite))
        places = [each.destination(name and f"{name}_{each.task.name}", overwrite) for each in experiments]
        ask_together(experiments)
        return [experiment.run(place) for experiment, place in zip(experiments, places, strict=True)]


def _saved_run(model: object, config: Config) -> Run | None:
    """A name that is no model's may be a run's."""
    if isinstance(model, Run):
        return model
    places = () if (name := str(model)) in config.models else (Path(name), config.results / name)
    return open_run(name, config.results) if any((place / "predictions.jsonl").is_file() for place in places) else None


def plan(model: str | Function, dataset: Any, **options: Any) -> Plan:
    """What `run` would send and cost, as `--dry-run` shows it. Calls nothing."""
    return run(model, dataset, dry_run=True, **options)


def blend(runs: Sequence[StrPath | Run], *, name: str | None = None, overwrite: bool = False) -> Run:
    """Combine runs that have validation predictions into a new run."""
    from harness.runs.blending import blend_runs

    return blend_runs(load_runs(runs), load_config().results, name, overwrite)


def caption(
    model: str,
    dataset: Any,
    *,
    prompt: str = "caption-a",
    out: StrPath | None = None,
    backend: BackendName | None = None,
    data: Any = None,
    split: str = "all",
    limit: int | None = None,
    overwrite: bool = False,
    **sending: Any,
) -> Mapping[str, Any]:
    """Write a CSV of captions. An item whose caption was refused or failed has an empty one, and says why."""
    source = Source.of(dataset, data)
    options = {"model": model, "backend": backend, "split": split, "limit": limit, "prompt": prompt}
    settings = RunSettings.checked(options | source.settings, "caption")
    with open_session(load_config(), SessionSettings.checked(sending, "caption")) as session:
        loaded = source.load(session.config)
        items = loaded.select(split, limit)
        writing = Writing(model=model, backend=backend, templates=caption_prompt(prompt).sources)
        writer = Writer(session, writing, loaded.task(), loaded.subject)
        path = Path(out or session.config.results / f"{settings.default_name()}.csv")
        file = CaptionFile(path, items, overwrite, session.cache)
        written = writer.write(items)
        if isinstance(session, DryRun):
            return session.plan(len(items))
        return {
            "file": str(file.save(written)),
            "n": len(items),
            "counts": {status: sum(each.status == status for each in written) for status in STATUSES},
            "usage": session.used.record(),
            "spent": session.spent.record(),
        }


def check(dataset: Any = None, *, data: Any = None, model: str | None = None) -> Mapping[str, Any]:
    """Of a dataset: counts, unusable images, and duplicates across splits. Of a model: what works."""
    if (dataset is None) == (model is None):
        raise InputError("Give either --dataset or --model.")
    config = load_config()
    if model is not None:
        from harness.studies.model_check import check_model

        with Session(config) as session:
            return check_model(session.model(model))
    loaded = Source.of(dataset, data).load(config)
    with closing(Cache(config.store)) as cache:
        return audit(loaded, Gallery(cache))
