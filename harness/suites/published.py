"""The papers' own figures, for the splits that can be rebuilt exactly."""

from collections.abc import Mapping, Sequence

from harness.core.predictions import Prediction
from harness.core.tasks import YES, Task
from harness.data.dataset import DatasetRecord
from harness.support.errors import InputError

_METRICS = ("accuracy", "macro_f1", "auc")
# MemeWeaver (Italiani et al.), in percent: MAMI, then EXIST overall, in English and in Spanish.
_FIGURES: dict[str, tuple[tuple[float, ...], ...]] = {
    "Phi-4": ((69.8, 70.0), (61.4, 62.5), (66.4, 65.8), (58.3, 56.3)),
    "GPT-4o-mini": ((71.7, 73.1), (64.4, 64.4), (70.1, 70.1), (57.8, 58.2)),
    "Qwen2.5-VL": ((74.4, 74.8), (71.4, 70.0), (72.5, 72.1), (70.1, 66.7)),
    "MemeWeaver": ((77.6, 77.4, 83.4), (73.3, 67.9, 76.9), (71.6, 68.4, 77.0), (75.3, 66.3, 76.5)),
    "MemeWeaver, no graph": ((71.9, 71.8, 79.4), (71.1, 60.5, 71.2), (69.2, 61.6, 74.8), (73.2, 58.3, 65.9)),
    "MemeWeaver + caption A": ((74.8, 74.4, 80.1), (76.3, 71.6, 75.7), (76.3, 73.6, 72.9), (75.3, 67.2, 66.4)),
    "MemeWeaver + caption B": ((76.3, 76.6, 83.5), (73.6, 67.3, 78.9), (73.9, 71.3, 80.4), (73.2, 59.1, 76.4)),
}
_OTHERS_ON_MAMI = {  # as that paper's Table 4 quotes them
    "EF-CaTrBERT": (67.8, 67.2, 74.9),
    "PromptHate": (71.1, 70.8, 80.8),
    "Pro-Cap": (73.3, 72.4, 83.2),
    "HyperHatePrompt": (75.3, 75.1, 84.3),
}
_LEADERBOARDS = {"edos-identification": 0.8746, "edos-category": 0.7326, "edos-vector": 0.5606}  # macro-F1
_TEST_SPLITS = {"mami": (1000, 500), "exist": (405, 266)}  # memes, and positives among them


def leaderboard(task: Task, dataset: DatasetRecord) -> Mapping[str, object] | None:
    if (dataset["name"], dataset["split"]) != ("edos", "test") or task.entry not in _LEADERBOARDS:
        return None
    name = "Best of SemEval-2023 on the whole test set (published)"
    return {"name": name, "macro_f1": _LEADERBOARDS[task.entry], "slices": {}}


def _fractions(percents: Sequence[float]) -> dict[str, object]:
    return {metric: round(percent / 100, 3) for metric, percent in zip(_METRICS, percents, strict=False)}


def published_rows(task: Task, dataset: DatasetRecord, items: Sequence[Prediction]) -> list[Mapping[str, object]]:
    if best := leaderboard(task, dataset):
        return [best]
    sizes = len(items), sum(record.gold.label == YES for record in items)
    same_split = (dataset["subject"], dataset["split"], task.name) == ("meme", "test", "identification")
    if not same_split or sizes != _TEST_SPLITS.get(task.benchmark):
        raise InputError(
            "Published figures exist only for identification on all of MAMI's test set, or on the MemeWeaver paper's "
            f"405 EXIST test memes. These runs are {task.name} on {sizes[0]} {dataset['split']} items "
            f"of {dataset['name']}."
        )
    rows: list[Mapping[str, object]] = []
    for name, figures in _FIGURES.items():
        mami, exist, english, spanish = map(_fractions, figures)
        values = (
            mami | {"slices": {}} if task.benchmark == "mami" else exist | {"slices": {"en": english, "es": spanish}}
        )
        rows.append({"name": f"{name} (published)", **values})
    others = _OTHERS_ON_MAMI.items() if task.benchmark == "mami" else ()
    return rows + [{"name": f"{name} (published)", **_fractions(each), "slices": {}} for name, each in others]
