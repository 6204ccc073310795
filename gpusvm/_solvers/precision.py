"""The precision rule: float32 kernel values wherever their error is measured to be harmless.

A worst-case bound would forbid float32 everywhere, and a full float64 pass costs as much as
the fit. So the error is measured twice: on sampled kernel values before the fit, and on sampled
scores by the audit. If that is too large, only the rows near the margin are redone in float64.
"""

from typing import Any

import numpy as np

from .._backends.types import Array
from .._kernels.jobs import offsets_of, product_jobs, ranges
from .._kernels.training import OVERFLOW, FeatureSet, TrainingSet
from .audit import DEVIATIONS, HARMLESS
from .batch import Batch
from .problem import Problems
from .smo import Smo
from .solution import Solution

SMALL = 2048
"""Up to this many rows, float32 would gain less than measuring it costs."""

HOPELESS = 30.0
"""The expected error of the scores, in tolerances, over which float32 is no use even as a start."""

SIX_DIGITS = 5e-7
"""The expected relative error over which a reported objective is computed again."""

BAND = 128
"""Support vectors in a band of the triangle of their kernel matrix."""


def choose_dtype(data: TrainingSet, problems: Problems, precision: str, tol: float) -> Any:
    """The type of the kernel values to train with."""
    xp = data.backend.xp
    if not isinstance(data, FeatureSet) or precision == "float64":
        return xp.float64
    if precision == "float32":
        if data.rounding is None:
            raise ValueError(OVERFLOW + ' They would fit with precision="float64".')
        return xp.float32
    if data.size <= SMALL or data.rounding is None:
        return xp.float64
    # Errors of many terms add like a random walk; one extreme row may do worse alone.
    error = max(data.rounding.typical * problems.counts.max() ** 0.5, data.rounding.worst)
    return xp.float32 if error * problems.reach < HOPELESS * tol else xp.float64


def too_coarse(solution: Solution, tol: float) -> np.ndarray:
    """The problems whose scores may be too far off for the model that is made of them."""
    return ~(solution.error <= HARMLESS * tol * np.minimum(np.abs(solution.scale), 1))


def unfinished(solution: Solution, tol: float) -> np.ndarray:
    """The coarse problems in which float32 has scored a row within its error of the margin."""
    p, coarse = solution.problems, too_coarse(solution, tol)
    if not coarse.any():
        return coarse
    near = solution.rounded & (solution.clearance <= p.spread(solution.error))
    return np.asarray(coarse & p.reduce(np.logical_or, near[None]))


def is_sound(solution: Solution, tol: float) -> bool:
    """Whether an audited solution can be returned without computing all its scores again."""
    finished = solution.problems.reduce(np.logical_or, solution.rounded[None])
    coarse = too_coarse(solution, tol) & ~finished
    return not (solution.fault or coarse.any() or unfinished(solution, tol).any())


def finish(rounded: Smo, exact: Smo, batch: Batch, last: Solution, tol: float) -> Array:
    """Solve on until every row within twice its problem's error of the margin is exact.

    The batch starts at `last`. Returns a mask of the positions with float64 scores.
    """
    doubtful, windows = np.flatnonzero(unfinished(last, tol)), last.windows
    redone, tols = batch.backend.asarray(~last.rounded), np.full(len(batch), tol)
    while doubtful.size:
        wide = windows + 2 * last.error[:, None, None] * np.array([-1.0, 1.0])
        near, _ = batch.screen(doubtful, wide[doubtful])
        fresh = batch.where(near & ~redone)
        if not fresh.offsets[-1]:
            break
        scores = batch.products(exact.gram, batch.net, fresh)
        batch.backend.scatter(batch.variables.scores, fresh.positions, scores)
        redone = redone | near
        rounded.shrink(batch, redone, tols, inner=exact)
        windows = exact.descend(batch, tols, nearly_done=True)
    return redone


def with_exact_norms(data: TrainingSet, solution: Solution) -> Solution:
    """Compute bᵀKb again where float32 would show in the objective.

    That needs only the rows of support vectors with float32 scores, and one triangle of theirs.
    """
    if not solution.rounded.any():
        return solution
    p, net, send = solution.problems, solution.net, data.backend.asarray
    inexact = np.sqrt(p.reduce(np.add, (net * net * solution.rounded)[None]))
    expected = inexact * solution.error / (2 * DEVIATIONS)
    doubtful = expected > SIX_DIGITS * np.abs(solution.objective)
    if not doubtful.any():
        return solution
    # In each problem, the support vectors with float32 scores come first, and are cut into bands.
    support = np.flatnonzero((net != 0) & p.spread(doubtful))
    keys = 2 * p.owners(support) + ~solution.rounded[support]
    support, edges = (
        support[keys.argsort(kind="stable")],
        offsets_of(np.bincount(keys, minlength=2 * len(p))),
    )
    bands = -(-np.diff(edges)[::2] // BAND)
    starts, middles, ends = (at.repeat(bands) for at in (edges[:-1:2], edges[1::2], edges[2::2]))
    starts += BAND * ranges(0 * bands, bands)
    sizes, rows, b = np.minimum(middles - starts, BAND), send(p.rows[support]), net[support]

    rounded, exact = solution.rounded[support], data.gram(data.backend.xp.float64)
    sums = send(np.where(rounded, 0.0, solution.scores[support]))
    diagonal = product_jobs(starts, sizes, starts, sizes)
    beyond = product_jobs(starts, sizes, starts + sizes, ends - starts - sizes)
    exact.add_products(rows, rows, send(b[None]), diagonal, sums)
    exact.add_products(rows, rows, send((b + b * rounded)[None]), beyond, sums)
    norms = np.bincount(p.owners(support), b * data.backend.download(sums)[0], len(p))
    norms = np.where(doubtful, norms, solution.squared_norm)
    possible = DEVIATIONS * solution.error * p.reduce(np.add, np.abs(net[None]))
    if not (np.abs(norms - solution.squared_norm) <= possible).all():
        return solution.noting(fault="the objective does not agree with the scores")
    return solution.noting(squared_norm=norms)
