"""Decision thresholds, and a map from a model's output to vote shares. Both are fitted on validation alone."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from harness.core.decisions import Decision, p_yes
from harness.core.items import Gold
from harness.core.predictions import Details, Prediction, submitted_probs
from harness.core.tasks import NO, YES, Task
from harness.scoring.bootstrap import one_thread
from harness.scoring.registry import Undefined
from harness.scoring.sheet import Array, group_numbers, label_matrix, sheet_of
from harness.scoring.soft import SoftScorer
from harness.support.errors import InputError

FOLDS = 5
_PENALTIES = (1.0, 10.0, 100.0, 1000.0)
_LOGIT_LIMIT = 15
_CURVE_COUNTS_AS = 300  # labels


def best_threshold(scores: Array, positive: Array, both_classes: bool = True) -> float:
    """The cut between two scores with the best macro-F1 (or F1 of the positives); of equals, the nearest to 0.5.
    `positive` may hold chances, which give the expected counts."""
    distinct, place = np.unique(scores, return_inverse=True)
    cuts, positive = (distinct[1:] + distinct[:-1]) / 2, positive.astype(float)
    if not len(cuts) or not positive.any():
        return 0.5
    missed, rejected = (np.bincount(place, weights).cumsum()[:-1] for weights in (positive, 1 - positive))
    hits, wrong = positive.sum() - missed, missed + (1 - positive).sum() - rejected
    quality = 2 * hits / (2 * hits + wrong) + both_classes * 2 * rejected / np.maximum(2 * rejected + wrong, 1)
    best = cuts[quality >= quality.max() - 1e-12]
    return float(best[np.abs(best - 0.5).argmin()])


def _features(task: Task, predictions: Sequence[Prediction]) -> Array:
    """Item x class x feature. Each feature should raise its class's share: its own chance and P(YES), two ways each."""
    sheet = sheet_of(task, predictions)
    own = sheet.submitted_probs
    found = np.where(np.arange(own.shape[1]) < own.shape[1] - 1, 1 - own[:, -1:], own)
    chances = np.stack([own, found] if task.has_negative else [own], axis=-1)
    return np.concatenate([chances, logit(chances) * ~np.isnan(sheet.probs)[..., None]], axis=-1)


def logit(chances: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.clip(np.log(chances) - np.log1p(-np.minimum(chances, 1)), -_LOGIT_LIMIT, _LOGIT_LIMIT)


def sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(values / 2)


def _log_loss(logits: Array, targets: Array) -> float:
    return float((np.logaddexp(0, logits) - targets * logits).sum())


def regress(features: Array, targets: Array, penalty: float, prior: float = 0) -> tuple[Array, Array]:
    """Logistic regression for each class, with weights kept non-negative so that the map never reverses an order."""
    from scipy.optimize import minimize

    classes, width = features.shape[1:]

    def loss(flat: Array) -> tuple[float, Array]:
        weights, offsets = flat[classes:].reshape(classes, width), flat[:classes]
        logits = (features * weights).sum(-1) + offsets
        errors = sigmoid(logits) - targets
        slope = (errors[..., None] * features).sum(0) + penalty * (weights - prior)
        return _log_loss(logits, targets) + penalty * ((weights - prior) ** 2).sum() / 2, np.append(
            errors.sum(0), slope
        )

    bounds = [(-_LOGIT_LIMIT, _LOGIT_LIMIT)] * classes + [(1e-6, None)] * (classes * width)
    with one_thread():
        best = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, method="L-BFGS-B").x
    return best[classes:].reshape(classes, width), best[:classes]


def _shares(logits: Array, floor: float, task: Task, threshold: float = 0.5) -> Array:
    """P(YES) rises with the model's own and with nothing else, so a hierarchy's tasks cross thresholds together."""
    classes = sigmoid(logits[:, : len(task.positives)])
    no = sigmoid(logits[:, -1:]) if task.has_negative else np.zeros((len(logits), 1))
    # ICM-Soft charges for any value above zero, however small. No item is rounded across the threshold.
    no = np.where(no < min(floor, 1 - threshold), 0, np.where(1 - no < min(floor, threshold - 1e-9), 1, no))
    if not task.multi_label:
        classes = classes / classes.sum(1, keepdims=True)
    small = (classes if task.multi_label else classes * (1 - no)) < floor
    classes = np.where(small & (classes < classes.max(1, keepdims=True)), 0, classes)
    classes = classes if task.multi_label else (1 - no) * classes / classes.sum(1, keepdims=True)
    return np.hstack([classes, no]) if task.has_negative else classes


def _coordinate_search(
    start: list[float], grids: Sequence[Array], quality: Callable[[list[float]], float]
) -> list[float]:
    point, best = start, quality(start)
    for _ in range(3):
        before = best
        for axis, grid in enumerate(grids):
            for value in grid.tolist():
                trial = [*point[:axis], value, *point[axis + 1 :]]
                if (score := quality(trial)) > best + 1e-12:
                    point, best = trial, score
        if best == before:
            break
    return point


@dataclass(frozen=True)
class ShareMap:
    weights: list[list[float]]
    offsets: list[float]
    floor: float

    @staticmethod
    def fit(task: Task, validation: Sequence[Prediction], for_icm: bool = True) -> "ShareMap":
        """A cross-validated regression on the vote shares (or hard labels), then tuned for ICM-Soft out of fold."""
        rows = [p for p in validation if p.status == "ok" and (p.gold.soft or p.gold.label is not None)]
        if len(rows) < FOLDS - 1:  # a fold of the fewest allowed is held out when a grid's cell is cross-fitted
            raise InputError(f"Calibration needs {FOLDS} validation items that the model answered; it has {len(rows)}.")
        targets, raw = validation_targets(task, rows), _features(task, rows)
        centre, scale = raw.mean(0), np.where(raw.std(0) > 1e-9, raw.std(0), np.inf)
        features, folds = (raw - centre) / scale, group_numbers(rows) % FOLDS

        def held_out(penalty: float) -> Array:
            signal = np.zeros(targets.shape)
            for fold in range(FOLDS):
                weights, _ = regress(features[folds != fold], targets[folds != fold], penalty)
                signal[folds == fold] = (features[folds == fold] * weights).sum(-1)
            return signal

        fits = [(*regress(features, targets, penalty), held_out(penalty)) for penalty in _PENALTIES]
        weights, offsets, signal = min(fits, key=lambda fit: _log_loss(fit[2] + fit[1], targets))
        gain, floor, shifts = 1.0, 0.0, [0.0] * len(offsets)
        if for_icm and all(row.gold.soft for row in rows):
            with suppress(Undefined):
                scorer = SoftScorer(targets, task)
                grids = [np.linspace(0.25, 2, 8), np.linspace(0, 0.15, 4), *[np.linspace(-1.5, 1.5, 21)] * len(offsets)]
                gain, floor, *shifts = _coordinate_search(
                    [gain, floor, *shifts],
                    grids,
                    lambda x: scorer.score(_shares(x[0] * signal + offsets + x[2:], x[1], task)).mean(),
                )
        weights = gain * weights / scale
        return ShareMap(weights.tolist(), (offsets + shifts - (weights * centre).sum(-1)).tolist(), floor)

    def apply(self, task: Task, predictions: Sequence[Prediction], threshold: float = 0.5) -> Array:
        return _shares(self._logits(task, predictions), self.floor, task, threshold)

    def _logits(self, task: Task, predictions: Sequence[Prediction]) -> Array:
        return np.asarray((_features(task, predictions) * self.weights).sum(-1) + self.offsets)

    def image_of(self, task: Task, threshold: float) -> float:
        """Where a threshold on the model's P(YES) lies on the scale of shares."""
        if not (task.has_negative and any(self.weights[-1])):  # or validation got the same answer throughout
            return 0.5
        probs = dict.fromkeys(task.positives, 0.0) | {NO: 1 - threshold}
        return 1 - float(sigmoid(self._logits(task, [Prediction("", "ok", probs=probs)]))[0, -1])


def validation_targets(task: Task, predictions: Sequence[Prediction]) -> Array:
    sheet = sheet_of(task, predictions)
    return np.where(np.isnan(sheet.soft), sheet.gold, sheet.soft)


def check_fittable(task: Task, golds: Sequence[Gold], where: object) -> None:
    """Before anything is spent on the validation items."""
    labels = [label for gold in golds if (label := gold.found if task.has_negative else gold.label) is not None]
    if len(labels) < FOLDS or len(set(labels)) < 2:
        kinds, counts = "more than one label", f"{len(labels)}, with {len(set(labels))}"
        if task.has_negative:
            kinds, counts = "both YES and NO", f"{labels.count(YES)} YES and {labels.count(NO)} NO"
        raise InputError(
            f"Calibration needs {FOLDS} or more validation items, with {kinds} among them. {where} gives {counts}."
        )


@dataclass(frozen=True)
class Calibration:
    """The threshold and cuts are on the scale of the shares, which become the run's probabilities."""

    threshold: float
    cuts: dict[str, float]
    shares: ShareMap
    validation_items: int

    @staticmethod
    def fit(task: Task, validation: Sequence[Prediction]) -> "Calibration":
        shares = ShareMap.fit(task, validation)
        answered = [p for p in validation if p.status == "ok"]
        threshold = shares.image_of(task, yes_threshold(task, answered))
        mapped = _with_shares(task, answered, shares.apply(task, answered, threshold))
        return Calibration(threshold, fit_cuts(task, mapped, threshold), shares, len(answered))

    @property
    def decision(self) -> Decision:
        return Decision(self.threshold, self.cuts)

    def apply(self, task: Task, predictions: Sequence[Prediction]) -> list[Prediction]:
        shares = self.shares.apply(task, predictions, self.threshold)
        return self.decision.apply(task, _with_shares(task, predictions, shares))


def _with_shares(task: Task, predictions: Sequence[Prediction], shares: Array) -> list[Prediction]:
    def mapped(p: Prediction, row: list[float]) -> Prediction:
        details: Details = {**p.details, "uncalibrated": {"label": p.label, "probs": p.probs}}
        return replace(p, probs=dict(zip(task.labels, row, strict=True)), details=details)

    return [mapped(p, row) if p.status == "ok" else p for p, row in zip(predictions, shares.tolist(), strict=True)]


def fit_decision(task: Task, validation: Sequence[Prediction], smooth: bool = False) -> Decision:
    threshold = yes_threshold(task, validation, smooth)
    return Decision(threshold, fit_cuts(task, validation, threshold))


Fit = Callable[[Task, Sequence[Prediction]], Calibration | Decision]


def fit_of(calibrated: bool, readout: bool) -> Fit:
    """What a test run fits on validation, so that a system is judged there by the rule that it will use."""
    return Calibration.fit if calibrated else partial(fit_decision, smooth=readout)


def cross_fitted(task: Task, validation: Sequence[Prediction], fit: Fit) -> list[Prediction]:
    """Each item as decided by what was fitted on the others, so that fitting brings no false gain."""
    order = sorted(validation, key=lambda p: (p.status, str(p.gold.found if task.has_negative else p.gold.label)))
    folds, decided = (group_numbers(order) % FOLDS).tolist(), []
    for fold in sorted(set(folds)):
        fitted = fit(task, [p for p, own in zip(order, folds, strict=True) if own != fold])
        decided += fitted.apply(task, [p for p, own in zip(order, folds, strict=True) if own == fold])
    return decided


def yes_threshold(task: Task, validation: Sequence[Prediction], smooth: bool = False) -> float:
    known = [p for p in validation if p.status == "ok" and p.gold.found]
    chances = np.array([p_yes(submitted_probs(task, p)) for p in known])
    positive = np.array([p.gold.found == YES for p in known], dtype=bool)
    return best_threshold(chances, smoothed(chances, positive) if smooth else positive)


def smoothed(chances: Array, positive: Array) -> Array:
    """The labels, drawn towards a logistic curve through them, since the best cut of a few labels is mostly luck."""
    if not (positive.any() and (spread := (scores := logit(chances)).std())):
        return positive
    scores = (scores - scores.mean()) / spread
    slope, offset = regress(scores[:, None, None], positive[:, None], penalty=1, prior=1)
    curve = sigmoid(slope[0] * scores + offset)
    return np.asarray(np.average([positive, curve], 0, [len(positive), _CURVE_COUNTS_AS]))


def fit_cuts(task: Task, validation: Sequence[Prediction], threshold: float) -> dict[str, float]:
    """For each class but NO, the cut on its conditional probability that gives it the best F1."""
    known = [(submitted_probs(task, p), p.gold.label) for p in validation if p.gold.label is not None]
    passed = [(probs, label) for probs, label in known if p_yes(probs) >= threshold]
    if task.binary or not passed:
        return dict.fromkeys(task.positives, 0.5)
    gold = label_matrix(task, [label for _, label in passed])[:, : len(task.positives)]
    conditional = np.array(
        [[probs[name] / max(p_yes(probs), 1e-300) for name in task.positives] for probs, _ in passed]
    )
    if task.multi_label:
        cuts = [best_threshold(conditional[:, i], gold[:, i], both_classes=False) for i in range(len(task.positives))]
    else:

        def macro_f1(trial: list[float]) -> float:
            said = np.eye(len(trial), dtype=bool)[(conditional / trial).argmax(1)]
            return float((2 * (said & gold).sum(0) / np.maximum(said.sum(0) + gold.sum(0), 1)).mean())

        cuts = _coordinate_search(
            [0.5] * len(task.positives), [np.geomspace(1e-3, 10, 81)] * len(task.positives), macro_f1
        )
    return {name: max(cut, 1e-9) for name, cut in zip(task.positives, cuts, strict=True)}
