"""The working folder, and the runs in it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.api.arguments import REPORTS, StrPath
from harness.config.entries import BUILTIN, load_config
from harness.runs.folder import Run, open_run, run_folders
from harness.scoring.registry import METRICS, in_order
from harness.support.errors import InputError
from harness.support.files import read_text, write_text
from harness.support.ownership import keep_out_of_git
from harness.support.progress import say


def load_run(run: StrPath | Run) -> Run:
    """Open a run by its name or folder."""
    return run if isinstance(run, Run) else open_run(run, load_config().results)


def load_runs(runs: Sequence[StrPath | Run]) -> list[Run]:
    return [load_run(run) for run in ([runs] if isinstance(runs, str | Path | Run) else runs)]


def list_runs() -> list[dict[str, object]]:
    """The runs in results/, with their headline scores."""
    results, rows = load_config().results, []
    for folder in run_folders(results):
        try:
            run = open_run(folder, results)
        except InputError as error:
            say(f"Warning: {error} It is left out.")
            continue
        dataset = run.manifest["dataset"]
        head = {"name": run.name, "dataset": dataset["name"], "split": dataset["split"], "task": run.task.name}
        rows.append(
            head | {"complete": run.complete} | {key: run.metrics.get(key) for key in ("n", *in_order(METRICS))}
        )
    return rows


def init() -> list[Path]:
    """Write a starter harness.toml and a copy of the prompts, and give the new files. Nothing is overwritten."""
    written = []
    if not (config := Path("harness.toml")).exists():
        write_text(config, read_text(Path(__file__).with_name("starter.toml")))
        written.append(config)
    paths = load_config()
    folders = (Path("data"), REPORTS, paths.results, paths.checkpoints, paths.store)
    if keep_out_of_git(Path(), [f"/{folder.as_posix()}/" for folder in folders if not folder.is_absolute()]):
        written.append(Path(".gitignore"))
    for folder in ("prompts", "results"):
        Path(folder).mkdir(exist_ok=True)
    for template in sorted((BUILTIN / "prompts").glob("*.j2")):
        if not (copy := Path("prompts") / template.name).exists():
            written.append(shutil.copyfile(template, copy))
    return written
