"""Many token sequences in one forward pass, with every shared prefix computed once and no padding.

The sequences form a tree. Its nodes are laid out in a single row; each has its own position and attends only to its
ancestors, so it gets the same hidden state as it would alone.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from harness.engines.local.features import watching

ROOT = -1
Position = tuple[int, ...]  # one number, or Qwen's time, row and column


@dataclass(frozen=True, slots=True)
class Token:
    key: Hashable  # equal keys after equal prefixes mean equal hidden states
    id: int
    position: Position
    features: torch.Tensor | None = None  # an image's rows, of which this token is `row`
    row: int = 0


class TokenTree:
    def __init__(self, network: Any, step: int) -> None:
        """At most `step` nodes go through the decoder at once."""
        self._decoder, self._embed, self._step = network.get_decoder(), network.get_input_embeddings(), step
        self._device = self._embed.weight.device
        self.watches = False  # whether `states_along` is wanted; it may change only after `clear`
        self.clear()

    def clear(self) -> None:
        self._tokens: list[Token] = []
        self._parents: list[int] = []
        self._children: dict[tuple[int, Hashable], int] = {}
        self._cache = DynamicCache()
        self._computed = 0
        self._watched: list[torch.Tensor] = []  # node x layer x width, in pieces
        self._sees: dict[int, np.ndarray] = {}  # mask rows of the last step's nodes, the usual parents of the next

    @property
    def waiting(self) -> int:
        return len(self._tokens) - self._computed

    def add(self, parent: int, token: Token) -> int:
        node = self._children.setdefault((parent, token.key), len(self._tokens))
        if node == len(self._tokens):
            self._tokens.append(token)
            self._parents.append(parent)
        return node

    def add_path(self, tokens: Sequence[Token]) -> int:
        node = ROOT
        for token in tokens:
            node = self.add(node, token)
        return node

    def follow(self, parent: int, token_id: int) -> int:
        """Add a text token after a text token."""
        position = tuple(axis + 1 for axis in self._tokens[parent].position)
        # A key of its own: a longer prompt may hold the same tokens, and their states are gone by now.
        return self.add(parent, Token(("followed", token_id), token_id, position))

    def _lineage(self, node: int) -> list[int]:
        lineage = []
        while node != ROOT:
            lineage.append(node)
            node = self._parents[node]
        return lineage[::-1]

    def keep_prefix(self, node: int, upcoming: Sequence[Token]) -> None:
        """Drop all but the ancestors of `node` that also begin `upcoming`, which are then not computed again."""
        kept = []
        for ancestor, token in zip(self._lineage(node), upcoming, strict=False):
            if self._tokens[ancestor].key != token.key:
                break
            kept.append(ancestor)
        tokens, cache = [self._tokens[ancestor] for ancestor in kept], self._cache
        watched = [torch.cat(self._watched)[kept]] if self._watched else []
        self.clear()
        if kept:
            index = torch.tensor(kept, device=self._device)
            for layer in cache.layers:
                layer.keys, layer.values = layer.keys.index_select(2, index), layer.values.index_select(2, index)
            self.add_path(tokens)
            self._cache, self._computed, self._watched = cache, len(kept), watched

    def compute(self, wanted: Sequence[int]) -> torch.Tensor:
        """Run all waiting nodes; gives the last hidden states of the wanted ones, which must be among them."""
        first, states = self._computed, []
        assert min(wanted) >= first
        while self.waiting:
            start, end = self._computed, self._computed + min(self.waiting, self._step)
            tokens = self._tokens[start:end]
            positions = torch.tensor([token.position for token in tokens], device=self._device).T
            # A packed layer takes no empty input, so the last row always counts.
            rows = sorted({node - start for node in [*wanted, end - 1] if start <= node < end})
            with (
                watching(self._decoder, self.watches) as seen,
                nullcontext() if self.watches else self._finishing(rows),
            ):
                output = self._decoder(
                    inputs_embeds=self._embeddings(tokens)[None],
                    attention_mask=self._mask(start, end)[None, None],
                    position_ids=positions if len(positions) == 1 else positions[:, None],
                    cache=self._cache,
                    use_cache=True,
                )
            self._watched += [torch.stack(seen, 1)] if seen else []
            states.append(output.last_hidden_state[0])
            self._computed = end
        return torch.cat(states)[[node - first for node in wanted]]

    @contextmanager
    def _finishing(self, rows: list[int]) -> Iterator[None]:
        """Only these rows go through the last feed-forward block, since no later layer attends to the others."""
        block, sizes = self._decoder.layers[-1].mlp, []

        def narrow(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
            sizes.append(inputs[0].shape)
            return inputs[0][:, rows]

        def widen(_: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
            whole = output.new_zeros(sizes.pop())
            whole[:, rows] = output
            return whole

        with block.register_forward_pre_hook(narrow), block.register_forward_hook(widen):
            yield

    def states_along(self, node: int) -> torch.Tensor:
        """The watched layers' states of a node and all before it."""
        if self.waiting:
            self.compute([len(self._tokens) - 1])
        self._watched = [torch.cat(self._watched)] if len(self._watched) > 1 else self._watched
        return self._watched[0][self._lineage(node)]

    def _embeddings(self, tokens: Sequence[Token]) -> torch.Tensor:
        embeddings = self._embed(torch.tensor([token.id for token in tokens], device=self._device))
        rows = {i: token.features[token.row] for i, token in enumerate(tokens) if token.features is not None}
        if rows:
            embeddings[list(rows)] = torch.stack(list(rows.values()))
        return embeddings

    def _mask(self, start: int, end: int) -> torch.Tensor:
        mask = np.zeros((end - start, end), dtype=bool)
        for row, parent in enumerate(self._parents[start:end]):
            if parent >= start:
                mask[row] = mask[parent - start]
            elif parent in self._sees:
                mask[row, :start] = self._sees[parent]
            else:
                mask[row, self._lineage(parent)] = True
            mask[row, start + row] = True
        self._sees = dict(enumerate(mask, start))
        # Additive, so that attention does not convert it again in every layer.
        dtype = self._embed.weight.dtype
        hidden = torch.from_numpy(~mask).to(self._device)
        return torch.zeros(mask.shape, dtype=dtype, device=self._device).masked_fill_(hidden, torch.finfo(dtype).min)
