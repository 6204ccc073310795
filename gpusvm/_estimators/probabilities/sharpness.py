"""One factor on all sigmoids of a model of several classes, fitted to held-out rows.

Each sigmoid is softened on its own. Joined, every rival class then takes a little probability,
and many classes leave the winner far too little. A common factor mends that, and the model is still
one that LIBSVM can hold.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from ..._kernels.layout import spans
from ..._solvers.clock import Clock
from ..._solvers.problem.tasks import Tasks
from ..prediction.predictor import Predictor
from .coupling import chances

BOUNDS, TRIES = (0.5, 8.0), 6

SAMPLES = (2000, 2e6), (250, 1e7)
"""Limits on the sample's rows and on its decisions. The pair that allows more rows holds."""

TILE_BYTES = 4 << 20


def _sample(weights: np.ndarray, problems: int) -> np.ndarray:
    rows = np.flatnonzero(weights)
    count = int(max(min(most, decisions / problems) for most, decisions in SAMPLES))
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def _decisions(
    predictor: Predictor, tasks: Tasks, held_out: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """(problems, rows): decisions of models that never saw these rows.

    A class pair never saw the rows of other classes. For its own there are the folds' decisions.
    """
    backend, decisions = predictor.backend, np.zeros((len(tasks), len(rows)))
    if predictor.pairs is not None:
        decisions[:] = backend.download(predictor.decisions(backend.asarray(rows)))[0]
    positions = np.flatnonzero(np.isin(tasks.rows, rows))
    columns = rows.searchsorted(tasks.rows[positions])
    decisions[tasks.owners(positions), columns] = held_out[positions]
    return decisions


def sharpness(
    predictor: Predictor, tasks: Tasks, held_out: np.ndarray, sigmoids: np.ndarray, clock: Clock
) -> float:
    """The factor on `sigmoids` with the least log loss, given each position's held-out decision."""
    backend, weights = predictor.backend, np.zeros(len(tasks.labels))
    weights[tasks.rows] = tasks.weights
    rows = _sample(weights, len(tasks))
    labels, shares = tasks.labels[rows], weights[rows] / weights[rows].sum()
    slopes, offsets = sigmoids[..., None]
    exponents = slopes * _decisions(predictor, tasks, held_out, rows) + offsets
    runs = spans(len(rows), 8 * len(tasks), TILE_BYTES)
    tiles = [backend.asarray(np.ascontiguousarray(exponents[:, run])) for run in runs]

    tried: list[float] = []

    def loss(logarithm: float) -> float:
        if tried and clock.check():
            return 1e9
        tried.append(logarithm)
        factor = float(np.exp(logarithm))
        found = backend.download(*(chances(backend, predictor.pairs, factor * z) for z in tiles))
        right = np.hstack(found)[labels, np.arange(len(rows))]
        # As with Platt's targets, one row more is taken to be wrong. Or no error means certainty.
        wrong = np.maximum(1 - right, 1e-12)
        return float(-shares @ (np.log(right) + np.log(wrong) / (len(rows) + 1)))

    best = minimize_scalar(
        loss, bounds=np.log(BOUNDS), method="bounded", options={"maxiter": TRIES}
    )
    return float(np.exp(best.x))
