"""Putting a run's system to work."""

from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.api.arguments import StrPath
from harness.api.folders import load_run
from harness.config.entries import load_config
from harness.config.settings import PredictSettings, split_options
from harness.data.unlabelled import NewRows
from harness.engines.dry_run import DryRun, open_session
from harness.runs.folder import Run
from harness.runs.labelled_file import LabelledFile


def predict(
    run: StrPath | Run, source: StrPath, *, out: StrPath, overwrite: bool = False, **options: Any
) -> Mapping[str, Any]:
    """Label a table or a folder of images into a file. For a pandas frame, use `Run.predict`."""
    opened, (sending, rest) = load_run(run), split_options(options, "predict")
    settings = PredictSettings.checked(rest, "predict")
    with open_session(load_config(), sending) as session:
        file = LabelledFile(Path(out), Path(source), opened.manifest["identity"], overwrite, session.cache)
        labelling = opened.labelling(session, NewRows(Path(source), {}), settings)
        if isinstance(session, DryRun):
            deque(labelling.chunks(), maxlen=0)
            return session.plan(labelling.survey.rows)
        path = file.write(labelling)
        return {
            "file": str(path),
            "n": labelling.survey.rows,
            "complete": not labelling.counts["error"],
            "counts": {"ok": 0, **labelling.counts},
            "flagged": labelling.flagged if opened.task.has_negative else None,
            "review": labelling.for_review if "review" in labelling.added else None,
            "problems": labelling.first_problems,
            "usage": session.used.record(),
            "spent": session.spent.record(),
        }
