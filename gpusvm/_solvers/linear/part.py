"""Some rows on a device, with their targets: all of a fit's, or those of one worker."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ..._backends import Backend
from ..._backends.types import Csr, Matrix
from ..._kernels.used_columns import is_wide, numbering
from . import audit
from .design import Design
from .losses import Clipped, Loss, Simplex, Squared
from .objective import Objective

MOSTLY_USED = 0.9
"""The share of sparse rows' columns under which the empty ones are left out."""


class Rows(Protocol):
    """All rows of a fit, wherever they are."""

    backend: Backend  # of the weights
    device: str  # of the rows
    columns: np.ndarray | None  # of X that have weights; None is all
    features: int  # how many those are
    row_entries: float
    concurrent: bool  # whether several batches may use the rows at once

    def begin(self, run: slice, band: float) -> Loss:
        """The losses of a run of the problems, at zero weights. Stiffness is cost over `band`."""

    def audit(self, loss: Any, run: slice, weights: np.ndarray) -> audit.Sums:
        """The audit's sums, once all problems of a loss that `begin` gave have retired."""


def used_columns(backend: Backend, matrix: Matrix) -> np.ndarray:
    """The columns in which any entry is stored."""
    if not isinstance(matrix, Csr):
        return np.arange(matrix.shape[1])
    (indices,) = backend.download(matrix.indices)
    if is_wide(matrix.shape[1], len(indices)):
        return np.unique(indices)
    is_used = np.zeros(matrix.shape[1], bool)
    is_used[indices] = True
    return np.flatnonzero(is_used)


def worth_keeping(used: np.ndarray, width: int) -> np.ndarray | None:
    """The `columns` of rows that use these. At least one is kept."""
    if len(used) >= MOSTLY_USED * width:
        return None
    return used if len(used) else np.zeros(1, np.int64)


def _narrowed(backend: Backend, matrix: Csr, columns: np.ndarray) -> Csr:
    (indices,) = backend.download(matrix.indices)
    places = numbering(columns, matrix.shape[1], len(indices))(indices)
    places -= 1
    return matrix._replace(indices=backend.asarray(places), shape=(matrix.shape[0], len(columns)))


class Part:
    """See `Rows` for the contract of each method."""

    concurrent = True

    def __init__(
        self, backend: Backend, matrix: Matrix, objective: Objective, columns: np.ndarray | None
    ) -> None:
        self.backend, self.device = backend, backend.name
        self.objective, self.columns = objective, columns
        self.matrix = matrix if columns is None else _narrowed(backend, matrix, columns)
        design = Design.of(backend, self.matrix)
        if objective.intercept:
            design = replace(design, intercepts=(objective.intercept,))
        if (repeats := objective.places_per_row) > 1:
            rows = np.arange(matrix.shape[0]).repeat(repeats)
            design = replace(design, rows=backend.asarray(rows[None]))
        self.design, self.features, self.row_entries = design, design.features, design.row_entries

    def begin(self, run: slice, band: float) -> Clipped | Simplex:
        backend, xp, objective = self.backend, self.backend.xp, self.objective
        targets, lower, upper = map(backend.asarray, objective.sides(run))
        zeros = xp.zeros(targets.shape, dtype=xp.float64)
        if objective.coupled:
            stiffness = backend.asarray(objective.costs[None] / band)
            return Simplex(self.design, targets, upper, stiffness, zeros)
        stiffness = xp.maximum(upper, -lower) / band
        if not objective.squared:
            return Clipped(self.design, targets, upper, stiffness, zeros, lower)
        lower, upper = xp.where(lower < 0, -xp.inf, 0.0), xp.where(upper > 0, xp.inf, 0.0)
        share = xp.full((targets.shape[0], 1), 1 / band, dtype=xp.float64)
        return Squared(self.design, targets, upper, 2 * stiffness, zeros, lower, share)

    def audit(self, loss: Clipped | Simplex, run: slice, weights: np.ndarray) -> audit.Sums:
        arguments = self.objective, run, weights, loss.retired
        return audit.sums_over(self.backend, self.matrix, *arguments)
