"""A feasible point of a batch with its scores, and everything that follows from the two."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from ..._backends import summarise
from ..._backends.types import DType, Variables
from .problems import Problems

MISSED = 1e-13
"""A coefficient is put on a bound that is nearer than this share of its problem's largest."""


@dataclass(frozen=True)
class Iterate:
    """A solver's own account of where it is, on the host. Nothing has checked the scores."""

    problems: Problems
    coefficients: np.ndarray  # (sides, positions)
    scores: np.ndarray  # (positions,) Kb
    rounded: np.ndarray  # (positions,) whether a score is made of float32 kernel values

    @classmethod
    def of(cls, p: Problems, b: np.ndarray, scores: np.ndarray, dtype: DType = np.float64) -> Self:
        """A point whose scores are all made of kernel values of one type."""
        return cls(p, b, scores, np.full(len(scores), dtype == np.float32))

    def settled(self) -> Self:
        """Put coefficients on a bound that they miss by rounding, so that they are not free.

        In ε-regression, also cancel a position's two sides, as the model does.
        """
        p, summary, b = self.problems, self.summary, self.coefficients
        cancels = p.constraints == 1 and summary["has_both_sides"]
        if not np.count_nonzero(cancels | (summary["least_gap"] < MISSED * summary["largest"])):
            return self
        if np.any(cancels):
            b = np.clip(self.dual_coef, p.lower, p.upper)
        above, below = b - p.lower, p.upper - b
        slack = p.per_position(MISSED * p.reduce(np.maximum, np.abs(b)))
        nearest = np.where(above < below, p.lower, p.upper)
        return replace(self, coefficients=np.where(np.abs(b - nearest) < slack, nearest, b))

    def subrange(self, first: int, end: int) -> Self:
        """The point of a run of the problems."""
        span, problems = self.problems.span(first, end), self.problems.subrange(first, end)
        if problems is self.problems:
            return self
        arrays = self.coefficients[:, span], self.scores[span], self.rounded[span]
        point = type(self)(problems, *arrays)
        vars(point)["summary"] = self.summary[first:end]
        return point

    @cached_property
    def summary(self) -> np.ndarray:
        """A `SUMMARY` record for each problem."""
        p = self.problems
        point = Variables(p.rows, self.scores, self.coefficients, p.linear, p.lower, p.upper)
        return summarise(point, p.start, p.offsets, p.constraints)

    @cached_property
    def partly_rounded(self) -> np.ndarray:
        """The problems in which any score is `rounded`."""
        return self.problems.reduce(np.logical_or, self.rounded[None])

    @cached_property
    def gradient(self) -> np.ndarray:
        return np.asarray(self.scores + self.problems.linear)

    @cached_property
    def dual_coef(self) -> np.ndarray:
        """Each position's coefficient in the model."""
        return np.asarray(reduce(np.add, self.coefficients))

    @cached_property
    def support(self) -> np.ndarray:
        """The positions of the support vectors."""
        return (self.dual_coef != 0).nonzero()[0]

    @cached_property
    def free(self) -> np.ndarray:
        """Which variables are strictly between their bounds."""
        p, b = self.problems, self.coefficients
        return np.asarray((p.lower < b) & (b < p.upper))

    @property
    def extremes(self) -> np.ndarray:
        """(problems, constraints, 2): see problems.py."""
        return self.summary["extremes"][:, : self.problems.constraints]

    @property
    def violation(self) -> np.ndarray:
        return self.summary["violation"]

    @property
    def rho(self) -> np.ndarray:
        """(problems, constraints): the gradient that free variables share at the optimum.

        It is their mean. With none free it is the middle of the interval that the others
        allow, or that interval's only end.
        """
        return self.summary["rho"][:, : self.problems.constraints]

    @cached_property
    def scale(self) -> np.ndarray:
        """What the model is divided by: for ν-SVC, half the gap between the two classes' rho."""
        p = self.problems
        if not p.rescaled:
            return np.ones(len(p))
        contested = self.summary["support"] > 0
        return np.where(contested, (self.rho[:, 0] - self.rho[:, 1]) / 2, 1.0)

    @cached_property
    def unit(self) -> np.ndarray:
        """What `tol` is multiplied by, so that it also holds for the model of this point.

        ν-SVC's is rescaled. Under a kernel that decays, a one-class model's values end at -rho.
        """
        p = self.problems
        if not p.unit_may_shrink:
            return p.unit
        return np.minimum(p.unit, np.abs(self.scale if p.rescaled else self.rho[:, 0]))

    @cached_property
    def length(self) -> np.ndarray:
        """|b|, with which the rounding errors of the scores grow."""
        return np.asarray(np.sqrt(self.summary["squares"]))

    @cached_property
    def score_slack(self) -> np.ndarray:
        """How far each position's score would have to move for it to violate anything."""
        p, b, margins = self.problems, self.coefficients, []
        for constraint in range(p.constraints):
            own = p.in_constraint(constraint)
            lowest, highest = (p.per_position(end) for end in self.extremes[:, constraint].T)
            # Others get an infinite margin. `np.where` would take several times as long.
            over_up = np.maximum(self.gradient, (0.5 - ((b < p.upper) & own)) * np.inf)
            over_low = np.minimum(self.gradient, (((b > p.lower) & own) - 0.5) * np.inf)
            margins += [*(over_up - highest), *(lowest - over_low)]
        return np.asarray(reduce(np.minimum, margins))

    @property
    def intercept(self) -> np.ndarray:
        return np.asarray((self.rho[:, 0] + self.rho[:, -1]) / -2)

    @cached_property
    def reduced_gradient(self) -> np.ndarray:
        """Each variable's gradient, less its constraint's rho."""
        p, rho = self.problems, self.problems.per_position(self.rho[:, 0])
        if p.constraints == 2:
            rho = np.where(p.in_constraint(0), rho, p.per_position(self.rho[:, 1]))
        return np.asarray(self.gradient - rho)

    @property
    def squared_norm(self) -> np.ndarray:
        """|w|² = bᵀKb."""
        return self.summary["squared_norm"]

    @property
    def linear_term(self) -> np.ndarray:
        """The objective, less half of `squared_norm`."""
        return self.summary["linear_term"]

    @property
    def primal_objective(self) -> np.ndarray:
        return np.asarray(self.dual_gap - self.squared_norm / 2 - self.linear_term)

    @property
    def dual_gap(self) -> np.ndarray:
        """Primal minus dual objective: each reduced gradient times the room to use it.

        An infinite bound is left out, since the violation already reports what it would add.
        """
        return self.summary["dual_gap"].copy()


def violation_of(extremes: np.ndarray) -> np.ndarray:
    """Each problem's violation, from its constraints' extremes."""
    return np.asarray((extremes[..., 1] - extremes[..., 0]).max(axis=1, initial=0.0))
