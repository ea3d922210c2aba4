"""The content of metrics.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from harness.core import STATUSES, Gold, Label, Prediction, Task
from harness.metrics.bootstrap import SEED, interval, resample
from harness.metrics.sheet import Sheet, label_matrix, sheet_of, value_matrix
from harness.metrics.statistics import per_class, statistics, value_of
from harness.tasks import FALLBACK_RULE

RESAMPLES = 1000
TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "auc": "AUC",
    "mami_a": "MAMI A",
    "mami_b": "MAMI B",
    "icm": "ICM",
    "icm_norm": "ICM Norm",
    "f1_official": "Official F1",
    "f1_without_ties": "F1 without ties",
    "icm_soft": "ICM-Soft",
    "icm_soft_norm": "ICM-Soft Norm",
    "cross_entropy": "Cross entropy",
    "calibration_error": "Calibration error",
}
SOFT_METRICS = frozenset({"icm_soft", "icm_soft_norm", "cross_entropy"})
LOWER_IS_BETTER = frozenset({"cross_entropy", "calibration_error"})
_PROTOCOL_METRICS = frozenset({"accuracy", "macro_f1", "auc"})


def scores(sheet: Sheet, resamples: int = 0, only: frozenset[str] | None = None) -> dict[str, Any]:
    size = len(sheet.gold)
    defined, undefined = statistics(sheet, only)
    result: dict[str, Any] = {name: value_of(statistic, size) for name, statistic in defined.items()}
    result |= dict.fromkeys(undefined) | {"undefined": undefined}
    if resamples and defined:
        result["intervals"] = {name: interval(draws) for name, draws in resample(defined, size, resamples).items()}
    return result


def describe(sheet: Sheet, statuses: Sequence[str], resamples: int) -> dict[str, Any]:
    counts = Counter(statuses)
    head = {"n": len(statuses), "counts": {status: counts[status] for status in STATUSES}}
    classes = {"per_class": per_class(sheet)} if sheet.has_gold.any() else {}
    return (
        head
        | {"n_gold": int(sheet.has_gold.sum()), "n_probs": int(sheet.has_probs.sum())}
        | scores(sheet, resamples)
        | classes
    )


def language_rows(languages: Sequence[str | None]) -> dict[str, np.ndarray]:
    column = np.array([lang or "" for lang in languages])
    return {lang: np.flatnonzero(column == lang) for lang in sorted({lang for lang in languages if lang})}


def fit_baseline(task: Task, golds: Sequence[Gold], fitted_on: str) -> dict[str, Any] | None:
    """The commonest label and the mean vote shares."""
    labels = Counter(gold.label for gold in golds if gold.label is not None)
    if not labels:
        return None
    soft = [gold.soft for gold in golds if gold.soft]
    shares = dict(zip(task.labels, value_matrix(task, soft).mean(0).tolist(), strict=True)) if soft else None
    return {"fitted_on": fitted_on, "label": labels.most_common(1)[0][0], "probs": shares}


def as_label(value: Any) -> Label | None:
    return tuple(value) if isinstance(value, list) else value


def baseline_sheets(sheet: Sheet, baseline: Mapping[str, Any]) -> dict[str, Sheet]:
    size = len(sheet.gold)
    labels = label_matrix(sheet.task, [as_label(baseline["label"])]).repeat(size, 0)
    majority = replace(
        sheet,
        predicted=labels,
        answered=np.ones(size, bool),
        submitted=labels,
        probs=np.full(labels.shape, np.nan),
        submitted_probs=labels.astype(float),
    )
    if not baseline["probs"]:
        return {"majority": majority}
    probs = value_matrix(sheet.task, [baseline["probs"]]).repeat(size, 0)
    return {"majority": majority, "constant": replace(majority, probs=probs, submitted_probs=probs)}


def _protocols(sheet: Sheet, resamples: int) -> dict[str, Any]:
    official = replace(sheet, gold=sheet.official, has_gold=np.asarray(sheet.official.any(1)))
    return {
        name: {"rule": rule, "n": int(view.has_gold.sum())} | scores(view, resamples, _PROTOCOL_METRICS)
        for name, rule, view in (("memeweaver", "ties are sexist", sheet), ("official", "ties dropped", official))
    }


def summarise(
    task: Task, predictions: Sequence[Prediction], baseline: Mapping[str, Any] | None, two_protocols: bool = False
) -> dict[str, Any]:
    sheet = sheet_of(task, predictions)
    statuses = np.array([prediction.status for prediction in predictions])

    def part(rows: np.ndarray) -> dict[str, Any]:
        view = sheet.take(rows)
        result = describe(view, statuses[rows].tolist(), RESAMPLES)
        if two_protocols and view.has_gold.any():
            result["protocols"] = _protocols(view, RESAMPLES)
        if baseline and view.has_gold.any():
            result["baselines"] = {
                name: scores(flat, only=SOFT_METRICS if name == "constant" else None)
                for name, flat in baseline_sheets(view, baseline).items()
            }
        return result

    result = part(np.arange(len(predictions)))
    languages = language_rows([prediction.lang for prediction in predictions])
    result["slices"] = {
        lang: part(rows) if len(rows) < result["n"] else dict(result) for lang, rows in languages.items()
    }
    result["bootstrap"] = {"resamples": RESAMPLES, "seed": SEED, "level": 0.95}
    flags = ("partial", "irregular_votes", "generated", "asked_again", "conditional_missing")
    result["flags"] = {flag: sum(bool(p.details.get(flag)) for p in predictions) for flag in flags}
    if task.benchmark == "exist":
        result["fallback"] = {"rule": FALLBACK_RULE, "n": result["n"] - result["counts"]["ok"]}
    if any("uncalibrated" in prediction.details for prediction in predictions):
        result["uncalibrated"] = scores(sheet_of(task, [uncalibrated(p) for p in predictions]), RESAMPLES)
    return result


def uncalibrated(prediction: Prediction) -> Prediction:
    details = dict(prediction.details)
    if (raw := details.pop("uncalibrated", None)) is None:
        return prediction
    return replace(prediction, status="ok", label=as_label(raw["label"]), probs=raw["probs"], details=details)
