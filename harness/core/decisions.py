"""The one rule that turns probabilities into a label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.core.predictions import Prediction
from harness.core.tasks import NO, Label, Task


def positive_label(task: Task, conditional: Mapping[str, float], cuts: Mapping[str, float] | None = None) -> Label:
    """The label of an item that is not NO, from each class's probability given that."""
    margins = {name: conditional[name] / (cuts[name] if cuts else 0.5) for name in task.positives}
    best = max(margins, key=margins.__getitem__)
    if not task.multi_label:
        return best
    chosen = tuple(name for name, margin in margins.items() if margin >= 1 - 1e-9)
    return (best,) if task.at_least_one and not chosen else chosen


def p_yes(probs: Mapping[str, float]) -> float:
    return 1 - probs.get(NO, 0.0)


def decide(
    task: Task, probs: Mapping[str, float], threshold: float = 0.5, cuts: Mapping[str, float] | None = None
) -> Label:
    """NO unless P(YES) reaches the threshold, so that the tasks of a hierarchy never contradict each other."""
    if p_yes(probs) < threshold - 1e-15:
        return task.negative
    return positive_label(task, {name: probs[name] / max(p_yes(probs), 1e-300) for name in task.positives}, cuts)


@dataclass(frozen=True)
class Decision:
    """What turns a run's stored probabilities into its stored labels. Its fields stand in the manifest."""

    threshold: float = 0.5
    cuts: Mapping[str, float] | None = None

    def apply(self, task: Task, predictions: Sequence[Prediction]) -> list[Prediction]:
        return [self._one(task, prediction) if prediction.probs else prediction for prediction in predictions]

    def _one(self, task: Task, prediction: Prediction) -> Prediction:
        label = decide(task, prediction.probs or {}, self.threshold, self.cuts)
        if label == prediction.label:
            return prediction
        details = prediction.details.copy()
        if "found" in details:
            details["found"] = task.found(label)
        if details.get("conditional_missing") and label != task.negative:
            return replace(prediction, status="unparsed", label=None, probs=None, details=details)
        return replace(prediction, label=label, details=details)
