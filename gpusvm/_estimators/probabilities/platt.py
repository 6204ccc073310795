"""Platt's (1999) sigmoids, with his softened targets, fitted to cross-validated decisions."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..._backends import Backend
from ..._kernels.jobs import offsets_of, ranges
from ..._solvers.problem.tasks import Tasks

FOLDS = 5

BYTES_PER_POSITION = 88
"""The arrays that state a fold's problem and its solution."""

STRIP = 128
"""Positions that the device sums together. Each task is padded to whole strips."""


def assign_folds(tasks: Tasks, random: np.random.RandomState) -> np.ndarray:
    """A fold for each data row, with each class's weighted rows dealt evenly."""
    folds = np.zeros(len(tasks.labels), np.int64)
    rows = np.flatnonzero(np.bincount(tasks.rows, tasks.weights))
    order = np.lexsort((random.permutation(len(rows)), tasks.labels[rows]))
    folds[rows[order]] = np.arange(len(rows)) % FOLDS
    return folds


def runs(tasks: Tasks, budget: int) -> Iterator[tuple[int, int]]:
    """Runs of tasks whose folds take about `budget` bytes, or else single tasks."""
    share = tasks.offsets[:-1] * (FOLDS * BYTES_PER_POSITION) // budget
    return pairwise([*np.unique(share, return_index=True)[1], len(tasks)])


class _Loss:
    """Each task's weighted log loss, as a function of its sigmoid. The terms stay on the device."""

    def __init__(
        self, backend: Backend, tasks: Tasks, decisions: np.ndarray, weights: np.ndarray
    ) -> None:
        positive, lengths = tasks.targets > 0, tasks.counts
        ups, downs = (tasks.total(1 * (weights > 0) * side) for side in (positive, ~positive))
        high, low = (ups + 1) / (ups + 2), 1 / (downs + 2)
        self.soft = np.where(positive, tasks.per_position(high), tasks.per_position(low))

        self.backend, self.strips = backend, -(-lengths // STRIP)
        self.firsts = offsets_of(self.strips)[:-1]
        padded = np.zeros((3, self.strips.sum() * STRIP))
        padded[:, ranges(self.firsts * STRIP, lengths)] = decisions, self.soft, weights
        self.arrays = [backend.asarray(array.reshape(-1, STRIP)) for array in padded]

    def __call__(self, lines: np.ndarray) -> np.ndarray:
        """(6, tasks): the loss, its slopes in A and B, and its curvatures in AA, AB and BB."""
        xp, (decisions, soft, weights) = self.backend.xp, self.arrays
        line = self.backend.asarray(lines.repeat(self.strips, axis=1)[..., None])
        z = line[0, ...] * decisions + line[1, ...]
        likelier = 1 / (1 + xp.exp(-xp.abs(z)))
        loss = weights * (soft * z - xp.minimum(z, 0.0) - xp.log(likelier))
        slope = weights * (soft - xp.where(z < 0, likelier, 1 - likelier))
        bend = weights * likelier * (1 - likelier)
        terms = loss, slope * decisions, slope, bend * decisions**2, bend * decisions, bend
        (sums,) = self.backend.download(xp.stack([xp.sum(term, axis=1) for term in terms]))
        return np.add.reduceat(sums, self.firsts, axis=1)


def fit_sigmoids(
    backend: Backend, tasks: Tasks, decisions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(2, tasks): A and B of P(positive) = 1 / (1 + exp(A·decision + B)), by damped Newton.

    A is at most zero, so that a probability never falls as its decision value rises. Where the
    held-out decisions point the wrong way, the best such sigmoid is the constant one.
    """
    weights = weights / tasks.per_position(np.maximum(tasks.mean_of_positive(weights), 1e-300))
    # Decisions of ±1 lie on the margin, where about 90% is usual. Wilder ones start flatter.
    typical = np.sqrt(tasks.total(decisions**2) / tasks.counts)
    lines = np.stack([-3 / np.maximum(typical, 1), np.zeros(len(tasks))])
    assess = _Loss(backend, tasks, decisions, weights)
    now, damping = assess(lines), np.ones(len(tasks))
    for _ in range(200):
        loss, a, b, aa, ab, bb = now
        aa, bb = aa + 1e-12, bb + 1e-12
        step = np.stack([ab * b - bb * a, ab * a - aa * b])
        step *= damping / np.maximum(aa * bb - ab * ab, 1e-12 * aa * bb)
        if np.all(-(a * step[0] + b * step[1]) <= 1e-8 * (1 + loss)):
            break
        tried = assess(lines + step)
        better = tried[0] <= loss
        lines, now = np.where(better, lines + step, lines), np.where(better, tried, now)
        damping = np.where(better, np.minimum(2 * damping, 1), damping / 4)
    mean = (tasks.total(weights * assess.soft) + 1e-12) / (tasks.total(weights) + 2e-12)
    return np.where(lines[0] > 0, [0 * mean, np.log(1 / mean - 1)], lines)
