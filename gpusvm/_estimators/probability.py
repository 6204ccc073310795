"""Class probabilities: a sigmoid for each problem, fitted by cross-validation, then coupling.

The sigmoid is Platt's (1999), with his softened targets. Pairwise probabilities are coupled by
the second method of Wu, Lin and Weng (2004).
"""

from typing import Any

import numpy as np
from scipy.special import expit

from .._backends.types import Array
from .._solvers.tasks import Tasks
from .decisions import Pairs

FOLDS = 5
SUREST = 1e-7
"""How near a pairwise probability may come to 0 or 1."""


def assign_folds(tasks: Tasks, random: np.random.RandomState) -> np.ndarray:
    """A fold for each data row, with each class's weighted rows dealt evenly."""
    folds = np.zeros(len(tasks.labels), np.int64)
    rows = np.flatnonzero(np.bincount(tasks.rows, tasks.weights))
    order = np.lexsort((random.permutation(len(rows)), tasks.labels[rows]))
    folds[rows[order]] = np.arange(len(rows)) % FOLDS
    return folds


def fit_sigmoids(tasks: Tasks, decisions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, tasks): A and B of P(positive) = 1 / (1 + exp(A·decision + B)), by damped Newton."""
    positive, total, spread = tasks.targets > 0, tasks.total, tasks.spread
    ups, downs = total(weights * positive), total(weights * ~positive)
    soft = np.where(positive, spread((ups + 1) / (ups + 2)), spread(1 / (downs + 2)))

    def assess(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = spread(line[0]) * decisions + spread(line[1])
        chance = expit(-z)
        softplus = np.maximum(-z, 0) - np.log(np.maximum(chance, 1 - chance))
        return total(weights * (soft * z + softplus)), chance

    # Decisions of ±1 lie on the margin, where about 90% is usual. Wilder ones start flatter.
    typical = np.sqrt(total(decisions**2) / np.diff(tasks.offsets))
    line = np.stack([-3 / np.maximum(typical, 1), np.zeros(len(tasks))])
    (loss, chance), damping = assess(line), np.ones(len(tasks))
    for _ in range(200):
        residual, bend = weights * (soft - chance), weights * chance * (1 - chance)
        slope = np.stack([total(residual * decisions), total(residual)])
        aa, ab, bb = (
            total(bend * decisions**2) + 1e-12,
            total(bend * decisions),
            total(bend) + 1e-12,
        )
        step = np.stack([ab * slope[1] - bb * slope[0], ab * slope[0] - aa * slope[1]])
        step *= damping / np.maximum(aa * bb - ab * ab, 1e-12 * aa * bb)
        if np.all(-(slope * step).sum(axis=0) <= 1e-8 * (1 + loss)):
            break
        new_loss, new_chance = assess(line + step)
        better = new_loss <= loss
        line, loss = np.where(better, line + step, line), np.where(better, new_loss, loss)
        chance = np.where(spread(better), new_chance, chance)
        damping = np.where(better, np.minimum(2 * damping, 1), damping / 4)
    return line


def sigmoid(xp: Any, z: Array) -> Array:
    """1 / (1 + exp(z)), kept off 0 and 1."""
    return xp.minimum(xp.maximum((1 - xp.tanh(z / 2)) / 2, SUREST), 1 - SUREST)


def couple(pairs: Pairs, first_wins: Array) -> Array:
    """(classes, samples): the p that minimises Σ (r[j,i] p[i] - r[i,j] p[j])² with Σp = 1."""
    xp, classes = pairs.xp, pairs.classes
    seated = pairs.by_class(first_wins)
    wins = xp.where(pairs.comes_first, seated, 1 - seated)
    # Seat k of class i is rival k + (k >= i), so a blank after every `classes` seats squares it.
    rows = xp.reshape(wins, (classes - 1, classes, -1))
    blank = xp.zeros((classes - 1, 1, rows.shape[2]), dtype=rows.dtype)
    flat = xp.reshape(xp.concat([blank, rows], axis=1), (classes**2 - 1, -1))
    r = xp.reshape(xp.concat([flat, blank[0, ...]]).T, (-1, classes, classes))

    diagonal = xp.eye(classes, dtype=r.dtype) * xp.sum(r * r, axis=1)[:, None, :]
    # Adding a constant leaves the minimiser on Σp = 1 as it is, and makes the form definite.
    form = diagonal - r * xp.matrix_transpose(r) + 1
    p = xp.linalg.solve(form, xp.ones((r.shape[0], classes, 1), dtype=r.dtype))[..., 0]
    p = xp.maximum(p, SUREST**2)
    return (p / xp.sum(p, axis=1, keepdims=True)).T
