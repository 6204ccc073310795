"""What LinearSVC and LinearSVR minimise: penalty(w) + Σ cost · loss, as in LIBLINEAR."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np


class Sides(NamedTuple):
    """Losses that each punish one sign of a residual, or both: max(lower·r, upper·r).

    Arrays are (problems, places). A squared loss has r·|r| for r.
    """

    targets: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class Objective:
    """A model's problems over some rows: one for each positive class, or one regression."""

    y: np.ndarray  # the number of each row's class, or its target
    costs: np.ndarray  # C times each row's weight
    loss: Literal["hinge", "tube", "crammer_singer"]
    squared: bool = False
    lasso: bool = False
    intercept: float = 0.0  # the constant column that follows X's, unless it is zero
    epsilon: float = 0.0
    positives: np.ndarray | None = None  # each problem's class
    factors: np.ndarray | None = None  # on the costs of that class's rows, in its own problem

    @property
    def count(self) -> int:
        """The vectors of weights."""
        return 1 if self.positives is None else len(self.positives)

    @property
    def coupled(self) -> bool:
        """Whether they are all one problem."""
        return self.loss == "crammer_singer"

    @property
    def places_per_row(self) -> int:
        """A tube's two edges are two losses, unless they coincide."""
        return 2 if self.epsilon > 0 else 1

    def of_rows(self, rows: np.ndarray | slice) -> Self:
        return replace(self, y=self.y[rows], costs=self.costs[rows])

    def sides(self, run: slice) -> Sides:
        """The losses of a run of the problems."""
        if self.positives is None:
            return self._tube()
        is_positive = self.y == self.positives[run, None]
        upper = is_positive * self.costs
        if self.coupled:
            return Sides(1.0 * is_positive, np.empty((0, 0)), upper)
        lower = upper - self.costs
        if self.factors is not None:
            upper *= self.factors[run, None]
        return Sides(2.0 * is_positive - 1, lower, upper)

    def _tube(self) -> Sides:
        y, costs = self.y, self.costs
        if self.places_per_row == 1:
            return Sides(y[None].copy(), -costs[None], costs[None])
        targets = np.add.outer(y, [-self.epsilon, self.epsilon])
        lower, upper = np.outer(costs, [0, -1]), np.outer(costs, [1, 0])
        return Sides(*(values.reshape(1, -1) for values in (targets, lower, upper)))
