"""Moving an RBF model's vectors to where they fit best, by L-BFGS.

At each step the coefficients are solved for, so the gradient is only in the vectors. There are two
errors to lower. That on the rows follows the data, but is overfitted once the vectors have more
coordinates than there are rows. That in the kernel's own space (Burges, 1996) needs no rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import minimize

from ..model import FittedModel, dense
from .blocks import Block
from .vectors import MovableVectors, rbf

MOST_MOVES, FEWEST_MOVES, MOVING_WORK = 50, 5, 2e11
"""The steps of one descent. They get so many multiply-adds in all: a few seconds."""

VALUE_COST, BLOCK_COST = 200, 3e6
"""In multiply-adds: NumPy's passes over a kernel value, and its calls for a block."""

ROWS_RIDGE, SPACE_RIDGE = 1e-9, 1e-7
"""Relative to a column's squared length. They keep coefficients from growing until they cancel."""


class Goal(NamedTuple):
    """What a block's vectors are to fit: rows and their targets, or the original's terms."""

    block: Block
    points: np.ndarray  # their numbers
    values: np.ndarray  # (points, problems): targets or coefficients


Error: TypeAlias = Callable[[MovableVectors, Goal, np.ndarray], tuple[float, np.ndarray]]
"""A goal's error with its vectors at these points, and the gradient in those."""


def _slopes(others: np.ndarray, points: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The gradient in `points` of the sum of `terms`, which are multiples of `rbf` values."""
    return np.asarray(2 * (terms.T @ others - terms.sum(axis=0)[:, None] * points))


def _solved(matrix: np.ndarray, ridge: float, sides: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrix + ridge * np.eye(len(matrix)), sides)


def _on_rows(vectors: MovableVectors, goal: Goal, points: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted squared error of the decision values."""
    block, rows = goal.block, vectors.rows[goal.points]
    roots, ridge = np.sqrt(block.weights[:, None]), ROWS_RIDGE * block.weights.sum()
    values, targets = rbf(rows, points), roots * goal.values
    values *= roots
    coefficients = _solved(values.T @ values, ridge, values.T @ targets)
    residuals = values @ coefficients - targets
    squares = (residuals**2).sum(axis=0) + ridge * (coefficients**2).sum(axis=0)
    values *= np.dot(2 * block.importance * residuals, coefficients.T)
    return squares @ block.importance, _slopes(rows, points, values)


def _in_space(vectors: MovableVectors, goal: Goal, points: np.ndarray) -> tuple[float, np.ndarray]:
    """|w - w'|² less the constant |w|², where w is the original's weights in the kernel's space."""
    sources = vectors.originals[goal.points]
    across, among = rbf(sources, points), rbf(points, points)
    overlaps = across.T @ goal.values
    coefficients = _solved(among, SPACE_RIDGE, overlaps)
    weighted = goal.block.importance * coefficients
    across *= np.dot(goal.values, weighted.T)
    among *= np.dot(coefficients, weighted.T)
    slopes = 2 * (_slopes(points, points, among) - _slopes(sources, points, across))
    return -np.vdot(overlaps, weighted), slopes


def _terms(model: FittedModel, blocks: list[Block]) -> list[Goal]:
    """Each block's support vectors and their coefficients."""
    table, goals = model.coefficient_rows(), []
    for block in blocks:
        own = dense(table[block.problems])
        used = np.flatnonzero(own.any(axis=0))
        goals.append(Goal(block, used, own[:, used].T))
    return goals


def _work(goal: Goal, width: int) -> float:
    """Of one step, in multiply-adds."""
    count = len(goal.block.vectors)
    return BLOCK_COST + (len(goal.points) + count) * count * (VALUE_COST + 2 * width + count / 2)


def move(
    model: FittedModel, vectors: MovableVectors, kept: np.ndarray, blocks: list[Block], effort: int
) -> None:
    """Move the vectors of this mask, which are those of the blocks, if that is affordable."""
    places, start = np.cumsum(kept) - 1, vectors.points[kept]
    rows = np.unique(np.concatenate([block.rows for block in blocks]))
    error_of: Error = _on_rows
    goals = [Goal(block, block.rows, block.targets) for block in blocks]
    if start.size > len(rows):
        error_of, goals = _in_space, _terms(model, blocks)
    work = sum(_work(goal, start.shape[1]) for goal in goals)
    if (moves := int(effort * min(MOVING_WORK / work, MOST_MOVES))) < FEWEST_MOVES:
        return

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        points = flat.reshape(start.shape)
        total, gradient = 0.0, np.zeros(start.shape)
        for goal in goals:
            own = places[goal.block.vectors]
            error, slopes = error_of(vectors, goal, points[own])
            total += error
            gradient[own] += slopes
        size = abs(total) or 1.0  # Its logarithm has no unit.
        return np.sign(total) * math.log(size), gradient.ravel() / size

    options = {"maxfun": moves, "ftol": 0, "gtol": 0}
    best = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    vectors.points[kept] = best.x.reshape(start.shape)
