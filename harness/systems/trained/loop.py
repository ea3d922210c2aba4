"""The training loop of every neural model, frozen or end to end, on one device or several."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from harness.config.recipe import Recipe
from harness.scoring.sheet import Array
from harness.support.errors import Stopped
from harness.support.files import derived_seed, replacing
from harness.support.progress import Progress, say
from harness.systems.trained.backbones import Encoder, Tensors
from harness.systems.trained.embeddings import chunks, prepared_ahead
from harness.systems.trained.heads import loss_of

_SAVING_SHARE = 0.05  # of the time, at most, goes to saving progress
_SHORTEST_SAVE_INTERVAL = 2.0


class Network(torch.nn.Module):
    """Without an encoder, its inputs are embeddings already."""

    def __init__(self, head: Any, encoder: Encoder | None, precision: str) -> None:
        super().__init__()
        self.head, self.encoder, self._precision = head, encoder, getattr(torch, precision)

    def autocast(self) -> Any:
        device = next(self.parameters()).device.type
        return torch.autocast(device, self._precision, enabled=self._precision != torch.float32)

    def forward(self, inputs: dict[str, Any]) -> torch.Tensor:
        features: Tensors = inputs
        if self.encoder is not None:
            with self.autocast():
                features = self.encoder.text(inputs["text"])
                features |= self.encoder.image(inputs["image"]) if "image" in inputs else {}
        device = next(self.head.parameters()).device
        features = {k: v.to(device, torch.float32 if v.is_floating_point() else None) for k, v in features.items()}
        return self.head(features, len(features["text"]))


@dataclass
class History:
    step: int = 0
    losses: list[list[float]] = field(default_factory=list)  # the epoch so far, and that step's loss
    validation_macro_f1: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        return int(np.argmax(self.validation_macro_f1)) + 1


class Loop:
    def __init__(self, network: Network, recipe: Recipe, accelerator: Accelerator, progress_file: Path) -> None:
        self._network, self._recipe, self._accelerator, self._file = network, recipe, accelerator, progress_file
        network.to(accelerator.device)
        head_rate = recipe.head_learning_rate or recipe.learning_rate
        groups: list[dict[str, Any]] = [
            {"params": [weight], "lr": (name.startswith("rs_gcn_layers") and recipe.graph_learning_rate) or head_rate}
            for name, weight in network.head.named_parameters()
        ]
        if network.encoder is not None:
            groups.append({"params": list(network.encoder.parameters()), "lr": recipe.learning_rate})
            wanted = recipe.gradient_checkpointing
            if accelerator.device.type == "cuda" if wanted is None else wanted:
                for model in network.encoder.models:
                    model.gradient_checkpointing_enable({"use_reentrant": False})
        self._rates = [group["lr"] for group in groups]
        self._optimizer = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        self._history, self._best = History(), {}
        if progress_file.exists():
            saved = torch.load(progress_file, map_location="cpu", weights_only=True)
            network.load_state_dict(saved["weights"])
            self._optimizer.load_state_dict(saved["optimizer"])
            self._history, self._best = History(**saved["history"]), saved["best"]
            say(f"Resuming at step {self._history.step}.")
        self._wrapped, self._stepper = accelerator.prepare(network, self._optimizer)
        self._next_save = time.monotonic() + _SHORTEST_SAVE_INTERVAL

    def fit(
        self,
        inputs_of: Callable[[Sequence[int]], Any],
        targets: Array,
        multi_label: bool,
        validate: Callable[[], float],
    ) -> History:
        """Leaves the network with the weights of its best epoch. A resumed job ends as an unbroken one would."""
        recipe, history = self._recipe, self._history
        steps = len(self._batches(len(targets), 0))
        total, shares = steps * recipe.epochs, torch.tensor(targets, dtype=torch.float32)

        def extras() -> str:
            best = f", best validation macro-F1 {max(history.validation_macro_f1):.3f}" if self._best else ""
            return f", loss {np.mean([loss for _, loss in history.losses[-20:]]):.4f}{best}" if history.losses else ""

        with Progress("Training", total - history.step, extras) as progress:
            while (epoch := len(history.validation_macro_f1)) < recipe.epochs and not self._out_of_patience():
                self._network.train()
                remaining = self._batches(len(targets), epoch)[history.step - epoch * steps :]
                for batch, inputs in prepared_ahead(inputs_of, remaining):
                    loss = self._step(inputs, shares[list(batch)], multi_label, total)
                    history.step += 1
                    history.losses.append([round(history.step / steps, 4), round(loss, 5)])
                    progress.advance()
                    self._save_if_due()
                self._network.eval()
                history.validation_macro_f1.append(validate())
                if history.best_epoch == epoch + 1:
                    self._best = {k: v.to("cpu", copy=True) for k, v in self._network.state_dict().items()}
                self._save_if_due()
        self._network.load_state_dict(self._best)
        self._network.eval()
        return history

    def _out_of_patience(self) -> bool:
        history, patience = self._history, self._recipe.patience
        return bool(patience and self._best and len(history.validation_macro_f1) - history.best_epoch >= patience)

    def _batches(self, size: int, epoch: int) -> list[Sequence[int]]:
        """This process's share. All take as many steps, so the first batches fill up the last round."""
        order = np.random.default_rng(derived_seed(self._recipe.seed, epoch)).permutation(size).tolist()
        batches, processes = chunks(order, self._recipe.batch_size), self._accelerator.num_processes
        ends = math.ceil(len(batches) / processes) * processes
        return [batches[index % len(batches)] for index in range(self._accelerator.process_index, ends, processes)]

    def _step(self, inputs: Any, targets: torch.Tensor, multi_label: bool, total: int) -> float:
        accelerator, step = self._accelerator, self._history.step
        torch.manual_seed(derived_seed(self._recipe.seed, step, accelerator.process_index))
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * (1 - step / total if self._recipe.schedule == "linear" else 1)
        smoothing = self._recipe.label_smoothing
        targets = (1 - smoothing) * targets + smoothing / (2 if multi_label else targets.shape[1])
        loss = loss_of(self._wrapped(inputs), targets.to(accelerator.device), multi_label)
        if not loss.isfinite():
            raise Stopped(f"The loss is not finite at step {step}. Try a lower learning rate.")
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(self._network.parameters(), 1.0)
        self._stepper.step()
        self._stepper.zero_grad()
        return float(loss.detach())

    def _save_if_due(self) -> None:
        if (started := time.monotonic()) < self._next_save or not self._accelerator.is_main_process:
            return
        state = {"weights": self._network.state_dict(), "optimizer": self._optimizer.state_dict()}
        with replacing(self._file) as draft:
            torch.save(state | {"history": asdict(self._history), "best": self._best}, draft)
        self._next_save = started + max(_SHORTEST_SAVE_INTERVAL, (time.monotonic() - started) / _SAVING_SHARE)
