"""The audit that ends every fit of weights: how far can they be from the best?

The solver judges itself by running residuals, so a slip in those would certify itself. The audit
computes the primal objective from the final weights, and the dual one from the multipliers. It
takes every row, and multiplies on the host with NumPy and SciPy, not with the solver's products.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._backends import Backend
from ..._backends.types import Csr, Matrix
from ..._kernels.layout import spans
from .objective import Objective, Sides

TILE_BYTES, ENTRIES_PER_SUM = 4 << 20, 16
"""A tile of rows takes so much, or so many times as much as its sums."""

SLACK = 1e-9
"""How far rounding may move a sum, relative to its terms."""


class Sums(NamedTuple):
    """Over some rows, for each vector of weights."""

    loss: np.ndarray
    pull: np.ndarray  # (vectors, width) Xᵀb
    gain: np.ndarray  # b·targets
    spent: np.ndarray  # Σ b² / 4·cost, under a squared loss
    infeasible: np.ndarray  # multipliers that the loss does not allow


def _tile(backend: Backend, matrix: Matrix, run: slice) -> np.ndarray | sparse.csr_array:
    """A run of the rows on the host, in float64."""
    if not isinstance(matrix, Csr):
        return backend.download(matrix[run, :])[0].astype(float, copy=False)
    (edges,) = backend.download(matrix.indptr[run.start : run.stop + 1])
    own = slice(int(edges[0]), int(edges[-1]))
    values, indices = backend.download(matrix.values[own], matrix.indices[own])
    edges = (edges - edges[0]).astype(np.int32 if len(values) < 2**31 else np.int64)
    arrays = values.astype(float, copy=False), indices, edges
    return sparse.csr_array(arrays, (len(edges) - 1, matrix.shape[1]))


def _products(
    backend: Backend, matrix: Matrix, intercept: float, weights: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Xw and Xᵀb."""
    height, features = matrix.shape
    columns = np.ascontiguousarray(weights[:, :features].T)
    scores, pull = np.empty_like(b), np.zeros(weights.shape[::-1])

    def multiply(run: slice) -> np.ndarray:
        tile = _tile(backend, matrix, run)
        scores[:, run] = (tile @ columns).T
        return np.asarray(tile.T @ b[:, run].T)

    entries = matrix.values.shape[0] / height if isinstance(matrix, Csr) else features
    runs = spans(height, 8 * entries, max(TILE_BYTES, ENTRIES_PER_SUM * columns.nbytes))
    pull[:features] = sum(backend.each(multiply, runs))
    if intercept:
        scores += intercept * weights[:, features:]
        pull[features] = intercept * b.sum(axis=1)
    return scores, pull.T


def sums_over(
    backend: Backend,
    matrix: Matrix,
    objective: Objective,
    run: slice,
    weights: np.ndarray,
    b: np.ndarray,
) -> Sums:
    """The terms of both objectives, for a run of the problems."""
    sides, repeats = objective.sides(run), objective.places_per_row
    by_row = b if repeats == 1 else b[:, ::2] + b[:, 1::2]
    scores, pull = _products(backend, matrix, objective.intercept, weights, by_row)
    r = sides.targets - (scores if repeats == 1 else scores.repeat(repeats, axis=1))
    gain = np.vecdot(b, sides.targets)
    spent = np.zeros_like(gain)
    if objective.coupled:
        loss = np.vecdot(sides.upper, r - r.min(axis=0))
        infeasible = (b > sides.upper) | (np.abs(b.sum(axis=0)) > SLACK * objective.costs)
    elif objective.squared:
        loss = _linear_loss(sides, r * np.abs(r))
        spent = np.vecdot(b, b / (4 * (sides.upper - sides.lower) + (b == 0)))
        spent *= 2 if objective.loss == "tube" and repeats == 1 else 1  # Both bounds are costs.
        infeasible = (b > 0) & (sides.upper == 0) | (b < 0) & (sides.lower == 0)
    else:
        loss = _linear_loss(sides, r)
        infeasible = (b > sides.upper) | (b < sides.lower)
    return Sums(loss, pull, gain, spent, np.count_nonzero(infeasible, axis=1))


def _linear_loss(sides: Sides, r: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(sides.lower * r, sides.upper * r).sum(axis=1))


def both_objectives(
    objective: Objective, weights: np.ndarray, sums: Sums
) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's primal objective, and its dual one, below which no primal one can be."""
    if objective.lasso:
        primal = np.abs(weights).sum(axis=1) + sums.loss
        scale = 1 / np.maximum(np.abs(sums.pull).max(axis=1), 1)
        dual = scale * sums.gain - scale**2 * sums.spent
    else:
        primal = np.vecdot(weights, weights) / 2 + sums.loss
        dual = sums.gain - sums.spent - np.vecdot(sums.pull, sums.pull) / 2
    dual = np.where(sums.infeasible > 0, -np.inf, dual)
    if objective.coupled:
        primal, dual = primal.sum(keepdims=True), dual.sum(keepdims=True)
    return primal, np.maximum(dual, 0.0)  # That is what multipliers of zero prove.
