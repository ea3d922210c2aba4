"""transformers with work shared between requests: vision features, prefixes, and label spellings."""

import math
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from harness.config.models import ModelConfig
from harness.core.requests import Reply, Request
from harness.engines.local.chat_format import Chat
from harness.engines.local.cpu_kernels import speed_up
from harness.engines.local.engine import Engine, isolating
from harness.engines.local.features import shared_length
from harness.engines.local.load_errors import brief
from harness.engines.local.spellings import Edges
from harness.engines.local.transformers.plain import ChatModel, PlainEngine, Sampler, sharp_logits
from harness.engines.local.transformers.token_tree import ROOT, Token, TokenTree
from harness.engines.local.transformers.vision_features import VisionFeatures
from harness.support.errors import InputError

# Architectures on which the tests show sharing to be exact. Any other takes the plain pass.
_EXACT = {"idefics3", "qwen2_5_vl", "llama", "mistral", "qwen2", "qwen3"}
_LOOK_AHEAD = 4
_WRITTEN_AT_ONCE = 32


def can_share(model: ChatModel) -> bool:
    window = getattr(model.text_config, "sliding_window", None)
    rope = (getattr(model.text_config, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        model.network.config.model_type in _EXACT
        and (window is None or window >= model.max_length)
        and rope not in ("dynamic", "longrope")  # these rescale by the longest sequence in the pass
        and model.text_config._attn_implementation in ("sdpa", "eager")
    )


@dataclass
class _Job:
    request: Request
    chat: Chat
    tokens: list[Token]
    room: int


class SharingEngine:
    most_images = math.inf

    def __init__(self, model: ChatModel, store: Path) -> None:
        self._model = model
        speed_up(model.network)
        # Attention is over the whole row, so on a CPU a longer one costs more than the batching saves.
        self._budget = model.config.batch_tokens or (512 if model.device.type == "cpu" else 4096)
        self._tree = TokenTree(model.network, 2 * self._budget)
        self._tip = ROOT
        self._head = model.network.get_output_embeddings()
        self._vision = VisionFeatures(model, store) if model.config.vision else None

    def close(self) -> None:
        if self._vision:
            self._vision.close()

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        batch: dict[int, _Job] = {}
        previous: list[Hashable] = []
        size = 0
        if (watches := any(request.blank for request in requests)) != self._tree.watches:
            self._tree.clear()
            self._tree.watches, self._tip = watches, ROOT

        def flush() -> Iterator[tuple[Request, Reply]]:
            if batch:
                yield from isolating(
                    lambda part: self._run([batch[id(r)] for r in part]), [j.request for j in batch.values()]
                )
                batch.clear()

        for index, request in enumerate(requests):
            if self._vision:
                self._vision.prepare(p for ahead in requests[index : index + _LOOK_AHEAD] for p in ahead.pictures)
            try:
                job = self._job(request)
            except InputError:
                raise
            except Exception as error:
                yield request, Reply(brief(error), "error")
                continue
            keys = [token.key for token in job.tokens]
            new, limit = len(keys) - shared_length(previous, keys), self._budget * (8 if request.writes else 1)
            other_kind = any(other.request.writes != request.writes for other in batch.values())
            full = size + new > limit or sum(not other.request.blank for other in batch.values()) == _WRITTEN_AT_ONCE
            if other_kind or (full and (new or not request.blank)):
                yield from flush()
                size = 0
            batch[id(request)], size, previous = job, size + new, keys
        yield from flush()

    @torch.inference_mode()
    def _job(self, request: Request) -> _Job:
        chat = self._model.format.render(request)
        waiting = deque(request.pictures)
        image_token = self._model.network.config.image_token_id if waiting else None
        entries: list[tuple[Hashable, int, torch.Tensor | None, int]] = []
        grids = []
        for token in chat.tokens:
            if token != image_token:
                entries.append((token, token, None, 0))
                continue
            assert self._vision
            picture = waiting.popleft()
            encoded, row = self._vision[picture], 0
            grids += [encoded["grid"]] if "grid" in encoded else []
            for inner in encoded["tokens"].tolist():
                is_patch = inner == image_token
                entries.append(
                    ((picture.digest, row), inner, encoded["features"], row) if is_patch else (inner, inner, None, 0)
                )
                row += is_patch
        if waiting:
            raise ValueError("the model's chat template left out an image")
        room = self._model.room(len(entries), chat)
        positions = self._positions([entry[1] for entry in entries], grids)
        tokens = [Token(key, id_, at, rows, row) for (key, id_, rows, row), at in zip(entries, positions, strict=True)]
        return _Job(request, chat, tokens, room)

    def _positions(self, token_ids: list[int], grids: list[torch.Tensor]) -> list[tuple[int, ...]]:
        network = self._model.network
        if not grids:
            axes = 3 if hasattr(network.model, "get_rope_index") else 1
            return [(position,) * axes for position in range(len(token_ids))]
        ids = torch.tensor([token_ids])
        is_image = (ids == network.config.image_token_id).int()
        positions, _ = network.model.get_rope_index(ids, mm_token_type_ids=is_image, image_grid_thw=torch.cat(grids))
        return [tuple(position) for position in positions[:, 0].T.tolist()]

    @torch.inference_mode()
    def _run(self, jobs: Sequence[_Job]) -> list[Reply]:
        tip, self._tip = self._tip, ROOT  # a pass that fails leaves nothing to build on
        self._tree.keep_prefix(tip, jobs[0].tokens[: min(len(job.tokens) for job in jobs) - 1])
        tips, cached = [], []
        for job in jobs:
            before = self._tree.waiting
            tips.append(self._tree.add_path(job.tokens))
            cached.append(len(job.tokens) - (self._tree.waiting - before))
        replies = (self._write if jobs[0].request.writes else self._score)(jobs, tips, cached)
        self._tip = tips[-1]
        return replies

    def _score(self, jobs: Sequence[_Job], tips: list[int], cached: list[int]) -> list[Reply]:
        """Spellings can outnumber a prompt's own tokens, so only those that begin well are followed."""
        trees = {i: job.chat.spellings for i, job in enumerate(jobs) if job.chat.spellings}
        nodes: list[dict[tuple[int, ...], int]] = [{(): tip} for tip in tips]
        edges: list[Edges] = [{} for _ in jobs]
        while steps := [(i, path) for i, tree in trees.items() for path in tree.next_pass(edges[i])]:
            for i, path in steps:
                if path:
                    nodes[i][path] = self._tree.follow(nodes[i][path[:-1]], path[-1])
            following = [trees[i].branches[path] for i, path in steps]
            chances = iter(self._probabilities(self._tree.compute([nodes[i][path] for i, path in steps]), following))
            for (i, path), tokens in zip(steps, following, strict=True):
                edges[i][path] = {token: next(chances) for token in tokens}
        return [
            job.chat.scored(edges[i], len(job.tokens), cached[i]) if i in trees else self._features(job, tips[i])
            for i, job in enumerate(jobs)
        ]

    def _features(self, job: _Job, tip: int) -> Reply:
        span = self._model.format.span(job.request, job.chat)
        return span.pool([token.id for token in job.tokens], self._tree.states_along(tip))

    def _probabilities(self, states: torch.Tensor, following: list[list[int]]) -> list[float]:
        rows = [row for row, tokens in enumerate(following) for _ in tokens]
        columns = [token for tokens in following for token in tokens]
        logits = sharp_logits(self._head, states, self._head(states), sorted(set(columns)))
        chosen = logits[rows, columns] - logits.logsumexp(-1)[rows]
        self._model.check_finite(chosen)
        return [math.exp(value) for value in chosen.tolist()]

    def _write(self, jobs: Sequence[_Job], tips: list[int], cached: list[int]) -> list[Reply]:
        samplers = [Sampler(job.request, self._model) for job in jobs]
        written: list[list[int]] = [[] for _ in jobs]
        live = dict(enumerate(tips))
        while live:
            logits = self._head(self._tree.compute(list(live.values())))
            for (i, node), row in zip(list(live.items()), logits, strict=True):
                written[i].append(token := samplers[i](row))
                if token in self._model.end_tokens or len(written[i]) == min(jobs[i].request.max_tokens, jobs[i].room):
                    del live[i]
                else:
                    live[i] = self._tree.follow(node, token)
        return [
            self._model.written(tokens, job.chat, len(job.tokens), reused)
            for tokens, job, reused in zip(written, jobs, cached, strict=True)
        ]


def load_engine(config: ModelConfig, store: Path) -> Engine:
    model = ChatModel(config)
    return SharingEngine(model, store) if can_share(model) else PlainEngine(model)
