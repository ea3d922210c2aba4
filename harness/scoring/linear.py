"""A linear score that starts from a model's own answer, and moves away only as far as the labels justify.

It is ridge regression on what that answer leaves unexplained, with a logistic link. How much weight the answer gets,
and how much the other evidence, are posterior means under the priors below, so few labels change little.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.scoring.calibration import regress
from harness.scoring.sheet import Array

_OWN_WEIGHTS = np.linspace(0.05, 0.95, 19)  # of the model's answer, as a correlation with the label
_OWN_PRIOR = -0.5 * ((_OWN_WEIGHTS - 0.4) / 0.15) ** 2
_LOG_RATIOS = np.linspace(-8, 4, 37)  # of the variance that one column explains to that which nothing does
_RATIO_PRIOR = -0.5 * (_LOG_RATIOS + 4) ** 2
_GROWTH = 0.4  # a block explains its width to this power: a few answers add little, and hidden states much
_LINK_SLOPE, _LINK_PENALTY = 1.2, 20.0
_MOST_DIRECTIONS = 3200


@dataclass(frozen=True)
class Linear:
    """Log-odds for each class. A value that is missing counts as the mean."""

    own_centre: Array
    own_weights: Array
    centre: Array
    weights: Array  # column of evidence x class
    offsets: Array

    def log_odds(self, own: Array, evidence: Array) -> Array:
        added = np.nan_to_num(own - self.own_centre) * self.own_weights
        return added + np.nan_to_num(evidence - self.centre) @ self.weights + self.offsets


def fit_linear(
    own: Array, blocks: Sequence[Array], targets: Array, families: Sequence[Sequence[int]]
) -> tuple[Linear, Array]:
    """With each row's log-odds as fitted without its family."""
    answer, own_centre, own_scale = _standard(own.astype(float))
    wanted, share, spread = _standard(targets.astype(float))
    evidence, centre, scale = _standard(np.hstack(blocks, dtype=np.float32))
    widths = np.concatenate([np.full(block.shape[1], block.shape[1] ** ((1 - _GROWTH) / 2)) for block in blocks])
    evidence /= widths.astype(np.float32)
    directions = _principal(evidence)
    basis = (evidence @ directions).astype(float)
    sizes = (basis**2).sum(0)
    basis /= np.sqrt(sizes)

    ratio, trust = _posterior(basis, sizes, answer, wanted)
    residual, kept = wanted - trust * answer, ratio * sizes / (1 + ratio * sizes)
    along = kept[:, None] * (basis.T @ residual)
    held_out = wanted - _left_out_errors(basis, kept, residual - basis @ along, families)

    share = (share * len(targets) + 0.5) / (len(targets) + 1)
    unit = np.where(np.isfinite(spread), spread, np.sqrt(share * (1 - share))) / (share * (1 - share))
    slopes, offsets = regress((held_out * unit)[..., None], targets, _LINK_PENALTY, _LINK_SLOPE)
    gain = slopes[:, 0] * unit
    weights = directions @ (along / np.sqrt(sizes)[:, None]).astype(np.float32) / (scale * widths)[:, None]
    return Linear(own_centre, trust * gain / own_scale, centre, weights * gain, offsets), held_out * gain + offsets


def _standard(values: Array) -> tuple[Array, Array, Array]:
    """In place, as many items' hidden states take gigabytes."""
    values[missing := np.isnan(values)] = 0
    known = np.maximum(len(values) - missing.sum(0), 1).astype(values.dtype)
    values -= (centre := values.sum(0) / known)
    values[missing] = 0
    spread = np.sqrt(np.einsum("ij,ij->j", values, values) / known)
    scale = np.where(spread > 1e-5 * (1 + np.abs(centre)), spread, np.inf)
    values /= scale
    return values, centre, scale


def _principal(rows: Array) -> Array:
    """Directions, as columns, along which the rows vary independently. Of very many rows, a sample finds them."""
    if min(rows.shape) > _MOST_DIRECTIONS:
        likely = _principal(rows[np.linspace(0, len(rows) - 1, _MOST_DIRECTIONS).astype(int)])
        return likely @ _principal(rows @ likely)
    wide = len(rows) < rows.shape[1]
    sizes, vectors = np.linalg.eigh((rows @ rows.T if wide else rows.T @ rows).astype(float))
    real = sizes > 1e-6 * max(sizes[-1], 1)
    vectors = (vectors[:, real] / (np.sqrt(sizes[real]) if wide else 1)).astype(np.float32)
    return rows.T @ vectors if wide else vectors


def _posterior(basis: Array, sizes: Array, answer: Array, wanted: Array) -> tuple[float, Array]:
    """The variance ratio, which the classes share, and each one's weight for the model's answer."""
    residuals = wanted[..., None] - answer[..., None] * _OWN_WEIGHTS  # row x class x weight
    along = ((basis.T @ wanted)[..., None] - (basis.T @ answer)[..., None] * _OWN_WEIGHTS) ** 2
    grown = 1 + np.exp(_LOG_RATIOS)[:, None] * sizes
    unexplained = (residuals**2).sum(0) - np.einsum("rk,kcw->rcw", 1 - 1 / grown, along)
    evidence = -(len(basis) - 1) / 2 * np.log(np.maximum(unexplained, 1e-9)) + _OWN_PRIOR
    evidence -= np.log(grown).sum(1)[:, None, None] / 2
    by_ratio = np.logaddexp.reduce(evidence, -1)
    varies = wanted.any(0)
    chances = _normalised(
        by_ratio[:, varies].mean(1) + _RATIO_PRIOR
    )  # a mean, as the classes' labels say much the same
    trust = np.einsum("r,rcw,w->c", chances, np.exp(evidence - by_ratio[..., None]), _OWN_WEIGHTS)
    return float(np.exp(chances @ _LOG_RATIOS)), np.where(varies, trust, _normalised(_OWN_PRIOR) @ _OWN_WEIGHTS)


def _normalised(logs: Array) -> Array:
    return np.exp(logs - np.logaddexp.reduce(logs))


def _left_out_errors(basis: Array, kept: Array, errors: Array, families: Sequence[Sequence[int]]) -> Array:
    """In closed form, so that every label serves both to fit and to judge."""
    left_out = errors / np.maximum(1 - (basis**2) @ kept - 1 / len(basis), 1e-6)[:, None]
    for rows in (list(family) for family in families if 1 < len(family) < len(basis)):
        pull = (basis[rows] * kept) @ basis[rows].T + 1 / len(basis)
        left_out[rows] = np.linalg.solve(np.eye(len(rows)) - pull, errors[rows])
    return left_out
