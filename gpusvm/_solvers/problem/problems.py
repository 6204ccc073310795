"""The one problem that every model reduces to, in batches, on the host.

    minimise    ½ bᵀKb + linearᵀb
    subject to  lower ≤ b ≤ upper, and one or two equality constraints, each on a sum of variables

b is LIBSVM's y·α, and the sums stay what they are at the start. The gradient is the *scores* Kb
plus the linear term. I_up holds the variables below their upper bounds, and I_low those above
their lower bounds. A constraint's *extremes* are its lowest gradient in I_up and its highest in
I_low: LIBSVM's -m and -M. The *violation* is how far the second is above the first, and b is
optimal where that is not positive.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._kernels.cache import Partition
from ..._kernels.jobs import Runs


def count_folds(rows: np.ndarray, offsets: np.ndarray) -> int:
    """The greatest k such that each k consecutive lists of rows are equal."""
    folds, at = len(offsets) - 1, offsets.tolist()
    for n in range(1, folds):  # A list may differ from the last only at a multiple of k.
        if n % folds and rows[at[n - 1] : at[n]].tobytes() != rows[at[n] : at[n + 1]].tobytes():
            folds = math.gcd(folds, n)
    return folds


@dataclass(frozen=True)
class Problems(Runs):
    """Problems over rows of one data set, end to end. None is empty.

    A position names a data row and has one variable, or two in regression. With two constraints,
    one is on the variables that live above zero, and the other on those below.
    """

    rows: np.ndarray  # (positions,)
    offsets: np.ndarray  # (problems + 1,)
    linear: np.ndarray  # (sides, positions)
    lower: np.ndarray  # (sides, positions)
    upper: np.ndarray  # (sides, positions)
    start: np.ndarray  # (sides, positions) a feasible point
    partition: Partition
    unit: np.ndarray  # (problems,) what `tol` is multiplied by; see formulations.py
    constraints: int = 1
    rescaled: bool = False  # whether the model is the solution divided by `Iterate.scale`
    within_rho: bool = False  # whether the unit must not pass rho; see `Iterate.unit`

    @property
    def unit_may_shrink(self) -> bool:
        """Whether only a solution shows what `Iterate.unit` is."""
        return self.rescaled or self.within_rho

    @property
    def sides(self) -> int:
        """The variables at each position."""
        return len(self.linear)

    @cached_property
    def folds(self) -> int:
        """The problems come in runs of this many that have the same rows, as folds do."""
        return count_folds(self.rows, self.offsets)

    @cached_property
    def largest_bound(self) -> float:
        """The largest size that a coefficient may take."""
        return float(max(self.upper.max(), -self.lower.min()))

    @property
    def largest_bound_in_units(self) -> float:
        """The same, with each problem's bounds over its `unit`."""
        return float((self.reduce(np.maximum, self.upper - self.lower) / self.unit).max())

    def in_constraint(self, constraint: int) -> np.ndarray | bool:
        """Which variables belong to a constraint."""
        return True if self.constraints == 1 else (self.lower < 0) == constraint

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce a (sides, positions) array over each problem."""
        by_side: np.ndarray = operation.reduceat(values, self.offsets[:-1], axis=1)
        return by_side[0] if len(by_side) == 1 else operation(*by_side)

    def take(self, positions: np.ndarray) -> Self:
        """These positions, which are in order, and only the problems that have any."""
        offsets = positions.searchsorted(self.offsets)
        (kept,) = np.diff(offsets).nonzero()
        return self._part(positions, np.append(offsets[kept], len(positions)), kept)

    def subrange(self, first: int, end: int) -> Self:
        """A run of the problems."""
        if (first, end) == (0, len(self)):
            return self
        span = self.span(first, end)
        return self._part(span, self.offsets[first : end + 1] - span.start, slice(first, end))

    def _part(
        self, positions: slice | np.ndarray, offsets: np.ndarray, problems: slice | np.ndarray
    ) -> Self:
        return replace(
            self,
            rows=self.rows[positions],
            offsets=offsets,
            linear=self.linear[:, positions],
            lower=self.lower[:, positions],
            upper=self.upper[:, positions],
            start=self.start[:, positions],
            partition=self.partition.of(problems),
            unit=self.unit[problems],
        )
