"""The precision rule: float32 kernel values wherever their error is measured to be harmless.

A worst-case bound would forbid float32 everywhere, and a full float64 pass costs as much as
the fit. So the error is measured twice: on sampled kernel values before the fit, and on sampled
scores after it. If that is too large, only the rows near the margin are redone in float64.
"""

from typing import Any

import numpy as np

from .._kernels.training import OVERFLOW, FeatureSet, TrainingSet
from .batch import Batch, Subset
from .problem import Problems, ranges
from .smo import Smo
from .solution import Solution

SMALL = 2048
"""Up to this many rows, float32 would gain less than measuring it costs."""

HOPELESS = 30.0
"""The expected error of the scores, in tolerances, over which float32 is no use even as a start."""

HARMLESS = 1 / 3
"""The sampled error, in tolerances, under which the true violation is within two tolerances."""

SAMPLE_ONE_IN, FEWEST_SAMPLES = 200, 16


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


def suffices(solution: Solution, tol: float) -> bool:
    """Whether float32 kernel values can also make this solution's predictions."""
    return solution.rounding is not None and solution.rounding <= tol / 2


def score_error(data: FeatureSet, batch: Batch, problems: Problems, tol: float) -> np.ndarray:
    """Each problem's error: a bound where all of those are harmless, and else a measurement."""
    if data.kernel.name == "rbf" and data.rounding is not None:  # Its values are at most one.
        weight = problems.reduce(np.add, np.abs(batch.download()[0]))
        if (bound := (data.rounding.worst + 2e-7) * weight).max() <= HARMLESS * tol:
            return bound
    return _measure(data, batch, problems.rows)


def _measure(data: FeatureSet, batch: Batch, rows: np.ndarray) -> np.ndarray:
    """Each problem's largest score error, on evenly spaced positions and the longest rows."""
    backend, xp = batch.backend, batch.backend.xp
    counts = np.minimum(batch.counts, np.maximum(batch.counts // SAMPLE_ONE_IN, FEWEST_SAMPLES))
    steps = np.repeat(batch.counts / counts, counts)
    even = np.repeat(batch.offsets[:-1], counts) + ranges(0 * counts, counts) * steps
    extreme = np.zeros(data.size, bool)
    extreme[data.extremes] = True
    positions = np.union1d(even.astype(np.int64), np.flatnonzero(extreme[rows]))
    sample = Subset(backend.asarray(positions), np.searchsorted(positions, batch.offsets))

    exact = batch.products(data.gram(xp.float64), batch.net, sample)
    (errors,) = backend.download(xp.abs(exact - xp.take(batch.variables.scores, sample.positions)))
    return np.maximum.reduceat(errors, sample.offsets[:-1])


def finish(
    rounded: Smo, exact: Smo, batch: Batch, windows: np.ndarray, error: np.ndarray, tol: float
) -> None:
    """Solve again until every row within twice its problem's error of the margin is exact."""
    xp, doubtful = batch.backend.xp, np.flatnonzero(error > HARMLESS * tol)
    redone, tols = xp.zeros(batch.variables.rows.shape, dtype=xp.bool), np.full(len(batch), tol)
    while doubtful.size:
        wide = windows + 2 * error[:, None, None] * np.array([-1.0, 1.0])
        near, _ = batch.screen(doubtful, wide[doubtful])
        fresh = batch.where(near & ~redone)
        if not fresh.offsets[-1]:
            return
        scores = batch.products(exact.gram, batch.net, fresh)
        batch.backend.scatter(batch.variables.scores, fresh.positions, scores)
        redone = redone | near
        rounded.shrink(batch, redone, tols, inner=exact)
        windows = exact.descend(batch, tols, nearly_done=True)
