"""What the values in a column of labels mean. Datasets and prediction files both ask here."""

from collections.abc import Iterable

from harness.config import DatasetConfig
from harness.core import NO, YES
from harness.datasets.rows import TRUTH, folded
from harness.errors import InputError

_CONCEPTS = ("sexist", "misogynous", "misogynistic")


def declared_values(config: DatasetConfig) -> dict[str, str]:
    """By `folded` value: the entry's own `labels` or, without them, the usual ones."""
    if not config.labels:
        return usual_values(config)
    values: dict[str, str] = {}
    for label, spellings in config.labels.items():
        for value in map(folded, spellings):
            if values.setdefault(value, label) != label:
                raise InputError(
                    f"harness.toml: the label value '{value}' of {config.path} is listed as both YES and NO."
                )
    return values


def usual_values(config: DatasetConfig) -> dict[str, str]:
    values = {value: YES if flag else NO for value, flag in TRUTH.items()}
    for word in _CONCEPTS:
        values |= {word: YES, f"not {word}": NO, f"non {word}": NO}
    return values | {folded(word): str(label) for label, word in config.words.items()}


def values_for(config: DatasetConfig, found: Iterable[str]) -> dict[str, str]:
    """For a column from elsewhere: the dataset's own values if it uses any of them, else the usual ones."""
    declared = declared_values(config)
    return declared if any(folded(value) in declared for value in found) else usual_values(config)
