"""Some rows on a device, with their targets: all of a fit's, or those of one worker."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from ..._backends import Backend
from ..._backends.types import Matrix
from . import audit
from .design import Design
from .losses import Clipped, Loss, Simplex
from .objective import Objective


class Rows(Protocol):
    """All rows of a fit, wherever they are. They hold one batch at a time."""

    backend: Backend  # of the weights
    features: int
    row_entries: float

    def begin(self, run: slice, band: float) -> Loss:
        """The losses of a run of the problems, at zero weights, smoothed over this many units."""

    def record(self, numbers: np.ndarray, ended: np.ndarray) -> None:
        """Keep the multipliers of the problems that have ended. See `Lagrangian.solve`."""

    def audit(self, weights: np.ndarray) -> audit.Sums:
        """The audit's sums, from these weights and the multipliers that were kept."""


class Part:
    """See `Rows` for the contract of each method."""

    loss: Clipped | Simplex

    def __init__(self, backend: Backend, matrix: Matrix, objective: Objective) -> None:
        self.backend, self.matrix, self.objective = backend, matrix, objective
        design = Design.of(backend, matrix)
        if objective.intercept:
            design = replace(design, intercepts=(objective.intercept,))
        if (repeats := objective.places_per_row) > 1:
            rows = np.arange(matrix.shape[0]).repeat(repeats)
            design = replace(design, rows=backend.asarray(rows[None]))
        self.design, self.features, self.row_entries = design, design.features, design.row_entries

    def begin(self, run: slice, band: float) -> Loss:
        backend, xp, objective = self.backend, self.backend.xp, self.objective
        targets, lower, upper = map(backend.asarray, objective.sides(run))
        self._run, self._kept = run, np.zeros(targets.shape)
        zeros = xp.zeros(targets.shape, dtype=xp.float64)
        if objective.coupled:
            stiffness = backend.asarray(objective.costs[None] / band)
            self.loss = Simplex(self.design, targets, lower, upper, stiffness, zeros)
            return self.loss
        costs = xp.maximum(upper, -lower)
        if objective.squared:
            lower, upper = xp.where(lower < 0, -xp.inf, 0.0), xp.where(upper > 0, xp.inf, 0.0)
        stiffness = costs * (2 if objective.squared else 1 / band)
        self.loss = Clipped(self.design, targets, lower, upper, stiffness, zeros, objective.squared)
        return self.loss

    def record(self, numbers: np.ndarray, ended: np.ndarray) -> None:
        (b,) = self.backend.download(self.loss.multipliers)
        if self.objective.coupled:
            self._kept = b
        else:
            self._kept[numbers[ended]] = b[ended]

    def audit(self, weights: np.ndarray) -> audit.Sums:
        del self.loss
        arguments = self.objective, self._run, weights, self._kept
        return audit.sums_over(self.backend, self.matrix, *arguments)
