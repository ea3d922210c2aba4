"""Finding the best system."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.api.arguments import REPORTS, Source, StrPath, tell
from harness.config.entries import load_config
from harness.config.settings import TuneSettings, split_options
from harness.engines.dry_run import open_session
from harness.reports.page import report_folder, write_report
from harness.runs.folder import TUNING
from harness.studies.tuning import Tuner
from harness.support.files import to_json, write_text


def tune(
    model: str | Sequence[str],
    dataset: Any,
    *,
    data: Any = None,
    name: str | None = None,
    out: StrPath | None = None,
    content: bool = True,
    overwrite: bool = False,
    **options: Any,
) -> Any:
    """Search on train and validation, and test the winner. Gives its Run, or with dry_run=True the plan."""
    source, (sending, rest) = Source.of(dataset, data), split_options(options, "tune")
    settings = TuneSettings.checked({"model": model, **source.settings, **rest}, "tune")
    with open_session(load_config(), sending) as session:
        tuner = Tuner(session, settings, source.load(session.config, settings.task))
        tell(tuner.dataset)
        if sending.dry_run:
            return tuner.plan()
        outputs = report_folder(Path(out), overwrite) if out else None
        run, comparison, result, tuning = tuner.run(name, overwrite)
    report = write_report(comparison, result, outputs or report_folder(REPORTS / run.name, overwrite), content)
    write_text(run.folder / TUNING, to_json({**tuning, "report": str(report)}, 2))
    return run
