"""The content of metrics.json."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np

from harness.core.decisions import decide
from harness.core.items import Gold, Item
from harness.core.predictions import STATUSES, Prediction, as_label
from harness.core.tasks import YES, Label, Task
from harness.scoring.bootstrap import SEED, interval, resample
from harness.scoring.detection import precision_at
from harness.scoring.hard import per_class
from harness.scoring.registry import METRICS, metrics_that_are, statistics, value_of
from harness.scoring.sheet import Array, Sheet, label_matrix, sheet_of, value_matrix
from harness.support.errors import InputError

RESAMPLES = 1000
_PROTOCOL_METRICS = frozenset({"accuracy", "macro_f1", "auc"})
_FLAGS = ("partial", "irregular_votes", "generated", "asked_again", "conditional_missing", "cut")

Slice = tuple[str, ...]  # a language, or a column and its value


class Baseline(TypedDict):
    fitted_on: str
    label: Label
    probs: dict[str, float] | None


@dataclass(frozen=True)
class Rules:
    """What a benchmark lays down beside its metrics."""

    statement: str | None = None  # of the protocols that a comparison follows
    protocols: Mapping[str, str] = field(default_factory=dict)  # the rule of the golds, then that of the official ones
    fallback: str | None = None  # what an item without an answer counts as


def scores(sheet: Sheet, resamples: int = 0, only: frozenset[str] | None = None) -> dict[str, Any]:
    size = len(sheet.gold)
    defined, undefined = statistics(sheet, only)
    result: dict[str, Any] = {name: value_of(statistic, size) for name, statistic in defined.items()}
    result |= dict.fromkeys(undefined) | {"undefined": undefined}
    if resamples and defined:
        result["intervals"] = {
            name: interval(draws) for name, draws in resample(defined, sheet.groups, resamples).items()
        }
    return result


def describe(sheet: Sheet, statuses: Sequence[str], resamples: int) -> dict[str, Any]:
    counts = Counter(statuses)
    head = {"n": len(statuses), "counts": {status: counts[status] for status in STATUSES}}
    classes = {"per_class": per_class(sheet)} if sheet.has_gold.any() else {}
    return (
        head
        | {"n_gold": int(sheet.has_gold.sum()), "n_probs": int(sheet.has_probs.sum())}
        | ({"n_ties": int((sheet.voted & ~sheet.has_gold).sum())} if sheet.voted.any() and sheet.has_gold.any() else {})
        | scores(sheet, resamples)
        | classes
    )


def slice_rows(predictions: Sequence[Prediction]) -> dict[Slice, Array]:
    rows: dict[Slice, list[int]] = defaultdict(list)
    for row, prediction in enumerate(predictions):
        if prediction.lang:
            rows[prediction.lang,].append(row)
        for pair in (prediction.slices or {}).items():
            rows[pair].append(row)
    return {name: np.array(rows[name]) for name in sorted(rows, key=lambda name: (len(name), name))}


def fit_baseline(task: Task, golds: Sequence[Gold], fitted_on: str) -> Baseline | None:
    """The commonest label and the mean vote shares."""
    labels = Counter(gold.label for gold in golds if gold.label is not None)
    if not labels:
        return None
    soft = [gold.soft for gold in golds if gold.soft]
    shares = dict(zip(task.labels, value_matrix(task, soft).mean(0).tolist(), strict=True)) if soft else None
    return {"fitted_on": fitted_on, "label": labels.most_common(1)[0][0], "probs": shares}


def baseline_sheets(sheet: Sheet, baseline: Baseline) -> dict[str, Sheet]:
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


def baseline_scores(name: str, sheet: Sheet, only: frozenset[str] | None = None) -> Mapping[str, object]:
    """Constant shares mean something on soft metrics alone."""
    wanted = only or frozenset(METRICS)
    return scores(sheet, only=wanted & metrics_that_are("soft") if name == "constant" else wanted)


def summarise(task: Task, predictions: Sequence[Prediction], baseline: Baseline | None, rules: Rules) -> dict[str, Any]:
    sheet = sheet_of(task, predictions)
    statuses = np.array([prediction.status for prediction in predictions])

    def part(rows: Array) -> dict[str, Any]:
        view = sheet.take(rows)
        result = describe(view, statuses[rows].tolist(), RESAMPLES)
        if rules.protocols and view.has_gold.any():
            official = replace(view, gold=view.official, has_gold=np.asarray(view.official.any(1)))
            result["protocols"] = {
                name: {"rule": rule, "n": int(each.has_gold.sum())} | scores(each, RESAMPLES, _PROTOCOL_METRICS)
                for (name, rule), each in zip(rules.protocols.items(), (view, official), strict=True)
            }
        if baseline and view.has_gold.any():
            result["baselines"] = {
                name: baseline_scores(name, s) for name, s in baseline_sheets(view, baseline).items()
            }
        return result

    whole = part(np.arange(len(predictions)))
    result = whole.copy()
    result["slices"] = {}
    for (*column, value), rows in slice_rows(predictions).items():
        place = result["slices"].setdefault(column[0], {}) if column else result["slices"]
        place[value] = part(rows) if len(rows) < whole["n"] else whole
    result["bootstrap"] = {"resamples": RESAMPLES, "seed": SEED, "level": 0.95}
    if any(prediction.group for prediction in predictions):
        result["bootstrap"]["groups"] = len(np.unique(sheet.groups))
    result["flags"] = {flag: sum(bool(p.details.get(flag)) for p in predictions) for flag in _FLAGS}
    if rules.fallback:
        result["fallback"] = {"rule": rules.fallback, "n": result["n"] - result["counts"]["ok"]}
    if any("uncalibrated" in prediction.details for prediction in predictions):
        result["uncalibrated"] = scores(sheet_of(task, [p.uncalibrated() for p in predictions]), RESAMPLES)
    return result


def check_metric_applies(metric: str, task: Task, items: Sequence[Item], where: str) -> None:
    even = dict.fromkeys(task.labels, 1 / len(task.labels))
    guesses = [Prediction.of(item, task, "ok", decide(task, even), even) for item in items]
    scored = scores(sheet_of(task, guesses), only=frozenset({metric}))
    if scored.get(metric) is None:
        reason = scored["undefined"].get(metric, "it does not apply to them")
        raise InputError(f"{where}: {METRICS[metric].title} has no value on these items: {reason}.")


def restated(sheet: Sheet, prevalence: float) -> dict[str, object]:
    statistic = precision_at(sheet, prevalence)
    return {
        "prevalence": prevalence,
        "precision": statistic and value_of(statistic, len(sheet.gold)),
        "interval": statistic and interval(resample({"": statistic}, sheet.groups, RESAMPLES)[""]),
    }


def reviewed(task: Task, predictions: Sequence[Prediction]) -> dict[str, float | None]:
    """The items for review, and the recall if a person judges them rightly."""
    if not any("review" in p.details for p in predictions):
        return {}
    caught = [bool(p.details.get("review")) or task.found(p.label) == YES for p in predictions if p.gold.found == YES]
    return {
        "n_review": sum(bool(p.details.get("review")) for p in predictions),
        "recall_with_review": sum(caught) / len(caught) if caught else None,
    }
