"""The Python API. Each function does what the command of the same name does, and raises InputError on bad input."""

# ruff: noqa: F401

from harness.api.ablating import ablate
from harness.api.evaluating import blend, caption, check, plan, run
from harness.api.folders import init, list_runs, load_run
from harness.api.predicting import predict
from harness.api.reporting import annotators, compare, export, report, score
from harness.api.training import analyse, train
from harness.api.tuning import tune
from harness.runs.folder import Run
from harness.support.errors import InputError
