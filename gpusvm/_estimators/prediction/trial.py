"""Trying a predictor against the textbook formula, before it predicts for anyone.

A predictor chooses its own layout and centre, from the support vectors alone, so the audit of the
fit says nothing about it. Rounding does most harm near a long support vector with a large
coefficient, or near one that repeats. So the trial's rows are such vectors, some others, and rows
close beside them all.
"""

import numpy as np

from ..._backends.types import Csr
from ..._kernels.direct import DirectExpansion, squared_lengths
from ..._kernels.expansion import FeatureExpansion
from ..._kernels.formulas import Decaying, Formula, Kernel
from ..._kernels.reference import MOST_CANCELLATION
from ..._solvers.checks.audit import SLACK, largest_error
from ..._solvers.checks.sampling import CANDIDATES, unlike
from ..model import FittedModel, HostMatrix, dense
from .predictor import Predictor

RISKIEST, OTHERS = 8, 16
"""The support vectors in a trial: those that round worst, and others that differ."""

MOST_SUMS = 1 << 22
"""Rows times problems. Hundreds of classes get fewer rows."""

SAMPLED_SHARE, OWN_SHARE = 1 / 3, 1 / 2
"""Of the tolerance: for the trial's errors, which the worst of thousands of rows can pass 2.7 times
over, and for the bound on one vector's own term."""

NUDGE = 0.013
"""How far the values of a row beside a vector are moved: a share of each, or of the kernel's reach.
The row is then neither binary nor on levels, and so takes the most general loops."""

STRIDE = 0.2
"""The share of the way that some rows lie from a vector to another. Those first vectors are evenly
spaced, so one that repeats gets many such rows, even if it is all zeros and cannot be nudged."""


def _beside(rows: HostMatrix, kernel: Kernel) -> HostMatrix:
    nudged = rows.copy()
    values = nudged if isinstance(nudged, np.ndarray) else nudged.data
    reach = kernel.reach if isinstance(kernel, Decaying) else np.inf
    shares = NUDGE * np.sin(np.arange(values.size)).reshape(values.shape)
    values += shares * np.minimum(np.abs(values), reach / 10)
    return nudged


def _projections(rows: HostMatrix) -> np.ndarray:
    """A number for each row, which only rows that are alike share."""
    if isinstance(rows, np.ndarray):
        return np.asarray(np.einsum("ij,j->i", rows, np.cos(np.arange(rows.shape[1]))))
    entries = rows.tocoo()
    return np.bincount(entries.row, entries.data * np.cos(entries.col), rows.shape[0])


def _own_errors(model: FittedModel, predictor: Predictor, largest: np.ndarray) -> np.ndarray:
    """In epsilons, how far each support vector's own term may be off, in a row beside it."""
    assert isinstance(model.kernel, Formula)
    expansion = predictor.expansion
    if isinstance(expansion, FeatureExpansion):
        (norms,) = predictor.backend.download(expansion.norms)
        matrix = expansion.vectors.matrix
        entries = (matrix.values if isinstance(matrix, Csr) else matrix).size
    elif isinstance(expansion, DirectExpansion):
        norms, entries = expansion.norms.astype(float), model.support_vectors.size
    else:
        norms, entries = squared_lengths(model.support_vectors), model.support_vectors.size
    # A dot product's own errors add like a random walk. At 80 terms they equal the rest.
    walk = max((entries / len(norms) / 80) ** 0.5, 0.7)
    return np.asarray(walk * largest * model.kernel.sensitivity(norms, expansion.width))


def _tolerance(model: FittedModel, sums: np.ndarray, sizes: np.ndarray, tol: float) -> np.ndarray:
    """For each problem. A margin is 1, but other models may have smaller units."""
    if model.classes is not None:
        return np.full(len(sums), tol)
    coefficient = sizes.sum(axis=1) / np.maximum(np.count_nonzero(sizes, axis=1), 1)
    return np.asarray(tol * np.minimum(np.minimum(sums.std(axis=1), coefficient), 1))


def passes(model: FittedModel, predictor: Predictor, textbook: Predictor, tol: float) -> bool:
    """Whether a predictor agrees with the host's textbook, as far as that can be told."""
    if not (count := len(model.support)):
        return True
    backend, vectors = predictor.backend, model.support_vectors
    sizes = np.abs(dense(model.dual_coef))
    own = _own_errors(model, predictor, sizes.max(axis=0))
    step = max(count // (CANDIDATES * OTHERS), 1)
    others = step * unlike(_projections(vectors[::step]), OTHERS)
    chosen = np.concatenate([np.argsort(-own)[:RISKIEST], others])
    chosen = chosen[: max(MOST_SUMS // len(model.intercept), 2)]
    starts = np.linspace(0, count - 1, len(chosen) // 2).astype(np.int64)
    between = (1 - STRIDE) * vectors[starts] + STRIDE * vectors[chosen[-len(starts) :]]
    tiles = [vectors[chosen], _beside(vectors[chosen], model.kernel), between]
    try:
        expected = np.hstack([textbook.sums(tile) for tile in tiles])
    except ValueError:  # Even its own vectors overflow. So will the caller's rows, and say so.
        return True
    try:
        found = np.hstack(backend.download(*(predictor.sums(tile) for tile in tiles)))
    except ValueError:
        return False

    tolerance = _tolerance(model, expected, sizes, tol)
    allowed = SAMPLED_SHARE * tolerance
    if getattr(predictor.expansion, "dtype", None) == np.float32:
        if np.finfo(np.float32).eps * own.max() > OWN_SHARE * tolerance.min():
            return False
    else:
        units = MOST_CANCELLATION * sizes.max(axis=0) if model.kernel.decays else own
        allowed = np.maximum(allowed, SLACK * np.finfo(float).eps * units.sum())
    coefficients = model.coefficient_rows()
    length = np.sqrt(squared_lengths(coefficients))
    owners = np.arange(len(found)).repeat(found.shape[1])
    return bool((largest_error(np.abs(found - expected).ravel(), owners, length) <= allowed).all())
