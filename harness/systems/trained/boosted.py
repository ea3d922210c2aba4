"""I2C-UHU-Altair's Pipeline A: XGBoost regression from embeddings to vote shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xgboost
from torch.nn.functional import normalize

from harness.config.recipe import Recipe
from harness.scoring.sheet import Array
from harness.support.errors import InputError
from harness.support.progress import Progress
from harness.systems.trained.backbones import Tensors
from harness.systems.trained.description import Description
from harness.systems.trained.embeddings import collate

FILE = "trees.ubj"


def _matrix(rows: Sequence[Tensors]) -> Array:
    return np.asarray(torch.cat([normalize(vectors, dim=-1) for _, vectors in sorted(collate(rows).items())], 1))


@dataclass(frozen=True)
class Trees:
    booster: Any
    spec: Description

    def __call__(self, rows: Sequence[Tensors], batch_size: int) -> Array:
        shares = self.booster.inplace_predict(_matrix(rows)).reshape(len(rows), -1).astype(float).clip(0, 1)
        if self.spec.multi_label:
            return np.asarray(shares)
        if shares.shape[1] == 1:
            return np.column_stack([shares, 1 - shares])
        shares[~shares.any(1)] = 1
        return np.asarray(shares / shares.sum(1, keepdims=True))

    @staticmethod
    def load(folder: Path, spec: Description) -> "Trees":
        try:
            return Trees(xgboost.Booster(model_file=folder / FILE), spec)
        except xgboost.core.XGBoostError:
            raise InputError(f"{folder / FILE} is missing or damaged.") from None

    @staticmethod
    def fit(rows: Sequence[Tensors], targets: Array, spec: Description, recipe: Recipe) -> "Trees":
        # Of two classes, the second's trees would mirror the first's.
        data = xgboost.QuantileDMatrix(
            _matrix(rows), targets[:, :1] if len(spec.labels) == 2 and not spec.multi_label else targets
        )
        options = {"max_depth": recipe.depth, "eta": recipe.learning_rate, "lambda": 1, "seed": recipe.seed}
        options |= {"subsample": recipe.row_share, "colsample_bytree": recipe.column_share}
        booster = xgboost.Booster(options, [data])
        with Progress("Trees", recipe.trees) as progress:
            for step in range(recipe.trees):
                booster.update(data, step)
                progress.advance()
        return Trees(booster, spec)
