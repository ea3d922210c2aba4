"""The benchmarks' classes, and the one rule that turns probabilities into a label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.core import NO, YES, Benchmark, Label, Prediction, Task, TaskName, classes_of

MEME_INTENTIONS = ("DIRECT", "JUDGEMENTAL")
TWEET_INTENTIONS = ("DIRECT", "REPORTED", "JUDGEMENTAL")
EXIST_CATEGORIES = (
    "IDEOLOGICAL-INEQUALITY",
    "STEREOTYPING-DOMINANCE",
    "OBJECTIFICATION",
    "SEXUAL-VIOLENCE",
    "MISOGYNY-NON-SEXUAL-VIOLENCE",
)
MAMI_TYPES = ("shaming", "stereotype", "objectification", "violence")
FALLBACK_RULE = "NO; or, where a cascade had already answered YES, DIRECT or STEREOTYPING-DOMINANCE (MAMI: no type)"


def tasks_of(benchmark: Benchmark, subject: str = "meme") -> dict[str, Task]:
    positives: dict[TaskName, tuple[str, ...]] = {"identification": (YES,)}
    if benchmark == "exist":
        positives["intention"] = TWEET_INTENTIONS if subject == "tweet" else MEME_INTENTIONS
        positives["categories"] = EXIST_CATEGORIES
    elif benchmark == "mami":
        positives["categories"] = MAMI_TYPES
    return {name: Task(name, benchmark, (*labels, NO)) for name, labels in positives.items()}


def positive_label(task: Task, conditional: Mapping[str, float], cuts: Mapping[str, float] | None = None) -> Label:
    """The label of an item known to be sexist, from each class's probability given that it is."""
    margins = {name: conditional[name] / (cuts[name] if cuts else 0.5) for name in task.positives}
    best = max(margins, key=margins.__getitem__)
    if not task.multi_label:
        return best
    chosen = tuple(name for name, margin in margins.items() if margin >= 1 - 1e-9)
    # MAMI has misogynous memes of no type; EXIST has no sexist item without a category.
    return chosen if chosen or task.benchmark == "mami" else (best,)


def p_yes(probs: Mapping[str, float]) -> float:
    return 1 - probs[NO]


def decide(
    task: Task, probs: Mapping[str, float], threshold: float = 0.5, cuts: Mapping[str, float] | None = None
) -> Label:
    """NO unless P(YES) reaches the threshold, so that the three tasks never contradict each other."""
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
        details = dict(prediction.details)
        if "identification" in details:
            details["identification"] = NO if label == task.negative else YES
        if details.get("conditional_missing") and label != task.negative:
            return replace(prediction, status="unparsed", label=None, probs=None, details=details)
        return replace(prediction, label=label, details=details)


def certain(classes: Iterable[str], label: Label) -> dict[str, float]:
    return {name: float(name in classes_of(label)) for name in classes}


def submitted_label(task: Task, prediction: Prediction) -> Label:
    """What ICM and exports use, since both need a label for every item. See FALLBACK_RULE."""
    if prediction.label is not None:
        return prediction.label
    if prediction.details.get("identification") != YES:
        return task.negative
    if task.benchmark == "mami":
        return ()
    return ("STEREOTYPING-DOMINANCE",) if task.multi_label else "DIRECT"


def submitted_probs(task: Task, prediction: Prediction) -> Mapping[str, float]:
    return prediction.probs or certain(task.labels, submitted_label(task, prediction))
