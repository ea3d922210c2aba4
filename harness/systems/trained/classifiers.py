"""From embeddings to probabilities and labels: the one prediction path of every trained model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from harness.core.decisions import Decision, decide
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.tasks import Task
from harness.scoring.calibration import fit_decision
from harness.scoring.registry import statistics, value_of
from harness.scoring.sheet import Array, sheet_of
from harness.support.files import digest
from harness.systems.trained.backbones import Tensors
from harness.systems.trained.description import Description
from harness.systems.trained.embeddings import Embedder, chunks, collate
from harness.systems.trained.heads import probabilities_of

Scorer = Callable[[Sequence[Tensors], int], Array]  # embeddings in order and a batch size -> items x classes
BATCH_SIZES = range(10, 181)
_ITEMS_AT_ONCE = 2048
_TOKEN_ITEMS_AT_ONCE = 16


@dataclass(frozen=True)
class NeuralScorer:
    head: Any
    spec: Description

    @torch.no_grad()
    def __call__(self, rows: Sequence[Tensors], batch_size: int) -> Array:
        device = next(self.head.parameters()).device
        whole_batches = max(1, _ITEMS_AT_ONCE // batch_size) * batch_size
        logits = [
            self.head({name: tensor.to(device) for name, tensor in collate(chunk).items()}, batch_size).cpu()
            for chunk in chunks(rows, _TOKEN_ITEMS_AT_ONCE if self.spec.with_tokens else whole_batches)
        ]
        return np.asarray(probabilities_of(torch.cat(logits, 1), self.spec.multi_label))


def sentence_scorer(embedder: Embedder, sentences: Sequence[str], multi_label: bool) -> Scorer:
    """Prompt-CLIP: a softmax over the image's similarity to one sentence per class.

    Where several can apply, each class is weighed against a sentence that says nothing.
    """

    @torch.no_grad()
    def score(rows: Sequence[Tensors], batch_size: int) -> Array:
        classes = normalize(collate(embedder.texts([*sentences, *["a meme"] * multi_label]))["text"], dim=-1)
        similarity = normalize(collate(rows)["image"], dim=-1) @ classes.T
        similarity = similarity[:, :-1] - similarity[:, -1:] if multi_label else similarity
        return np.asarray(
            probabilities_of(embedder.encoder.models[0].logit_scale.float().exp().cpu() * similarity[None], multi_label)
        )

    return score


def order_of(items: Sequence[Item], seed: int | None) -> list[int]:
    """Without a seed, the file's order. With one, an order that does not depend on the file's."""
    positions = range(len(items))
    return list(positions) if seed is None else sorted(positions, key=lambda i: digest([seed, items[i].id]))


@dataclass(frozen=True)
class Embedded:
    """One split, embedded. Its items share batches with each other alone."""

    task: Task
    items: Sequence[Item]
    rows: Sequence[Tensors]

    def predict(self, scorer: Scorer, batch_size: int, order_seed: int | None) -> list[Prediction]:
        if not self.items:
            return []
        order = order_of(self.items, order_seed)
        matrix = scorer([self.rows[index] for index in order], batch_size)[np.argsort(order)]
        if not np.isfinite(matrix).all():
            raise ArithmeticError("the model's output is not finite")
        task, shares = self.task, (dict(zip(self.task.labels, row, strict=True)) for row in matrix.tolist())
        return [
            Prediction.of(item, task, "ok", decide(task, probs), probs)
            for item, probs in zip(self.items, shares, strict=True)
        ]


def best_decision(task: Task, validation: Sequence[Prediction]) -> tuple[float, Decision]:
    """With the macro-F1 that it gives there."""
    decision = fit_decision(task, validation)
    return macro_f1_of(task, decision.apply(task, validation)), decision


def macro_f1_of(task: Task, predictions: Sequence[Prediction]) -> float:
    defined, _ = statistics(sheet_of(task, predictions), frozenset({"macro_f1"}))
    return value_of(defined["macro_f1"], len(predictions))
