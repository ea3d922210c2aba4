"""The MemeWeaver paper's analyses of its graph, from stored embeddings."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import normalize

from harness.core.items import Item
from harness.core.tasks import YES
from harness.reports.plotting import COLOURS, drawing, legend
from harness.runs.experiment import Experiment
from harness.scoring.sheet import Array
from harness.support.errors import InputError
from harness.support.files import to_json, write_text
from harness.support.ownership import Outputs
from harness.systems.trained.checkpoints import open_checkpoint
from harness.systems.trained.classifiers import BATCH_SIZES, Embedded, NeuralScorer, order_of
from harness.systems.trained.embeddings import collate
from harness.systems.trained.system import TrainedSystem

_FIGURES = ("batch-size", "order", "loss", "tsne", "affinity")
_FOLDS = 5
_MOST_POINTS = 1500
_PAIRS = ("NO and NO", "YES and NO", "YES and YES")


def analyse_checkpoint(experiment: Experiment, twin: str | None, folder: Path, overwrite: bool) -> Mapping[str, object]:
    session, settings, system = experiment.session, experiment.settings, experiment.system
    if not isinstance(system, TrainedSystem) or not system.spec.graph_layers:
        raise InputError(f"{settings.checkpoint} has no graph layer to analyse.")
    classes = [item.gold(system.task.name).found == YES for item in experiment.items]
    if min(sum(classes), len(classes) - sum(classes)) < _FOLDS:
        raise InputError(f"The analyses need {_FOLDS} labelled memes each of YES and NO in the {settings.split} split.")
    losses = {"with the graph": system.spec.training.get("losses")}
    if twin:
        other = open_checkpoint(twin, settings.backbone, session.config.model(settings.model), session, system.task)
        if other.spec.graph_layers:
            raise InputError(f"{twin} has a graph layer. Train its twin with --no-graph.")
        losses["without the graph"] = other.spec.training.get("losses")
    outputs = Outputs(folder, "analysis", overwrite, (folder / "analysis.json").is_file)
    outputs.check(["analysis.json", *(f"{stem}.{suffix}" for stem in _FIGURES for suffix in ("svg", "pdf"))])
    with outputs.replaced() as draft:
        experiment.fit()
        result = {"folder": str(folder), **_analyse(system, experiment.items, losses, draft)}
        write_text(draft / "analysis.json", to_json(result, 2))
    return result


def _analyse(
    system: TrainedSystem, items: Sequence[Item], losses: Mapping[str, Any], folder: Path
) -> Mapping[str, object]:
    memes, scorer = system.embedded(items), system.checkpoint.scorer
    assert isinstance(scorer, NeuralScorer)
    by_size = {size: system.score(memes, size, system.order_seed) for size in (1, *BATCH_SIZES)}
    by_order = dict(enumerate(system.scores_over_orders(memes)))
    order = order_of(memes.items, system.order_seed)
    positive = np.array([memes.items[index].gold(system.task.name).found == YES for index in order])
    with torch.no_grad():
        fused = scorer.head.fuse(collate([memes.rows[index] for index in order]))
        spaces = {"before": fused.numpy(), "after": scorer.head.reason(fused, system.batch_size).numpy()}
        correlation = _affinity(folder / "affinity", scorer.head.rs_gcn_layers[0], fused, positive, system.batch_size)
        inverted = _inverted(system, memes, scorer.head.rs_gcn_layers)
    _sweeps(folder, by_size, by_order, system.batch_size)
    curves = {name: np.array(curve) for name, curve in losses.items() if curve}
    if curves:
        _losses(folder / "loss", curves)
    return {
        "figures": [stem for stem in _FIGURES if curves or stem != "loss"],
        "threshold": system.decision.threshold,
        "batch_size": system.batch_size,
        "macro_f1_by_batch_size": by_size,
        "macro_f1_by_order": by_order,
        "macro_f1": system.score(memes, system.batch_size, system.order_seed),
        "macro_f1_with_inverted_affinity": inverted,
        **_tsne(folder / "tsne", spaces, positive),
        "affinity_similarity_correlation": correlation,
        "encoded": system.embedder.encoded,
    }


def _inverted(system: TrainedSystem, memes: Embedded, layers: Any) -> float:
    """Turning the sign of one factor turns that of every affinity."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.phi.register_forward_hook(lambda module, inputs, output: -output))
        return system.score(memes, system.batch_size, system.order_seed)


def _sweeps(folder: Path, by_size: Mapping[int, float], by_order: Mapping[int, float], chosen: int) -> None:
    with drawing(folder / "batch-size") as figure:
        axes = figure.subplots()
        axes.plot(list(by_size), list(by_size.values()))
        legend(figure, [axes.axvline(chosen, linestyle="--", color="grey")], ["the checkpoint's batch size"])
        axes.set(xlabel="Inference batch size", ylabel="Macro-F1")
    with drawing(folder / "order") as figure:
        axes = figure.subplots()
        axes.plot(list(by_order), list(by_order.values()), "o")
        axes.set(xlabel="Seed of the meme order", ylabel="Macro-F1", xticks=list(by_order)[::2])


def _losses(path: Path, curves: Mapping[str, Array]) -> None:
    with drawing(path) as figure:
        axes = figure.subplots()
        smoothed = (np.array([part.mean(0) for part in np.array_split(c, min(len(c), 50))]) for c in curves.values())
        legend(figure, [axes.plot(*curve.T)[0] for curve in smoothed], list(curves))
        axes.set(xlabel="Epoch", ylabel="Training loss")


def _tsne(path: Path, spaces: Mapping[str, Array], positive: Array) -> dict[str, dict[str, float]]:
    accuracy, on_points, folds = {}, {}, StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    with drawing(path, 7, 3.8) as figure:
        for axes, (name, vectors) in zip(figure.subplots(1, 2), spaces.items(), strict=True):
            reduced = PCA(min(50, *vectors.shape), random_state=0).fit_transform(vectors)
            accuracy[name] = float(cross_val_score(probe, reduced, positive, cv=folds).mean())
            points = TSNE(perplexity=min(30, (len(reduced) - 1) / 3), random_state=0).fit_transform(reduced)
            on_points[name] = float(cross_val_score(probe, points, positive, cv=folds).mean())
            dots = [axes.plot(*points[side].T, ".", markersize=4)[0] for side in (~positive, positive)]
            axes.set(title=f"{name.capitalize()} the graph: probe accuracy {accuracy[name]:.3f}", xticks=[], yticks=[])
        legend(figure, dots, ["NO", "YES"])
    return {"probe_accuracy": accuracy, "probe_accuracy_on_tsne": on_points}


def _affinity(path: Path, layer: Any, fused: torch.Tensor, positive: Array, size: int) -> dict[str, float | None]:
    """Over the pairs of different memes that share a batch."""
    rows = []
    for batch, labels in zip(fused.split(size), torch.tensor(positive).float().split(size), strict=True):
        units, affinity = normalize(batch, dim=-1), layer.affinity(layer.phi(batch), layer.psi_param(batch))
        rows.append(
            torch.stack([units @ units.T, affinity, labels[:, None] + labels], -1)[~torch.eye(len(batch)).bool()]
        )
    pairs = torch.cat(rows).numpy()
    correlation = {"all": _pearson(pairs[:, :2])}
    with drawing(path, 8, 3) as figure:
        for kind, (axes, name) in enumerate(zip(figure.subplots(1, 3, sharex=True, sharey=True), _PAIRS, strict=True)):
            points = pairs[pairs[:, 2] == kind, :2]
            correlation[name] = _pearson(points)
            shown = np.random.default_rng(0).permutation(points)[:_MOST_POINTS]
            axes.plot(*shown.T, ".", markersize=2, alpha=0.4, color=COLOURS[kind])
            title = f"{name}, r = {correlation[name]:.2f}" if correlation[name] is not None else name
            axes.set(title=title, xlabel="Cosine similarity", ylabel="" if kind else "Affinity")
    return correlation


def _pearson(points: Array) -> float | None:
    return float(np.corrcoef(points.T)[0, 1]) if len(points) > 2 and np.ptp(points, axis=0).all() else None
