"""The papers' own figures, for the splits that can be rebuilt exactly."""

from typing import Any

from harness.comparison import Comparison
from harness.errors import InputError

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
_TEST_SPLITS = {"mami": (1000, 500), "exist": (405, 266)}  # memes, and positives among them


def published_rows(comparison: Comparison) -> list[dict[str, Any]]:
    task, dataset = comparison.field.task, comparison.field.dataset
    sizes = len(comparison.items), sum(record.gold.label == "YES" for record in comparison.items)
    same_split = (dataset["subject"], dataset["split"], task.name) == ("meme", "test", "identification")
    if not same_split or sizes != _TEST_SPLITS.get(task.benchmark):
        raise InputError(
            "Published figures exist only for identification on all of MAMI's test set, or on the MemeWeaver paper's "
            f"405 EXIST test memes. These runs are {task.name} on {sizes[0]} {dataset['split']} items "
            f"of {dataset['name']}."
        )
    rows = []
    for name, figures in _FIGURES.items():
        mami, exist, english, spanish = (
            {metric: round(percent / 100, 3) for metric, percent in zip(_METRICS, each, strict=False)}
            for each in figures
        )
        values = (
            mami | {"slices": {}} if task.benchmark == "mami" else exist | {"slices": {"en": english, "es": spanish}}
        )
        rows.append({"name": f"{name} (published)", **values})
    return rows
