"""A feasible point of a batch with its scores, and everything that follows from the two."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from ..._backends.types import DType
from .problems import Problems, Some

INHERITED = ("extremes", "rho", "squared_norm", "linear_term")
"""Figures of each problem that a subrange takes from the whole, which needs them too."""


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
        p, settled = self.problems, self.coefficients.copy()
        if p.sides == 2 and p.constraints == 1:
            settled = np.clip(self.dual_coef, p.lower, p.upper)
        some = Some.where(p, settled != 0)
        b, lower, upper = map(some.of, (settled, p.lower, p.upper))
        gaps = np.abs(np.minimum(b - lower, upper - b))
        slack = some.per_position(1e-13 * some.reduce(np.maximum, np.abs(b)))
        (close,) = ((gaps < slack) & (gaps > 0)).nonzero()
        b, lower, upper = b[close], lower[close], upper[close]
        settled.flat[some.variables[close]] = np.where(b - lower < upper - b, lower, upper)
        return replace(self, coefficients=settled)

    def subrange(self, first: int, end: int) -> Self:
        """The point of a run of the problems."""
        span, problems = self.problems.span(first, end), self.problems.subrange(first, end)
        if problems is self.problems:
            return self
        arrays = self.coefficients[:, span], self.scores[span], self.rounded[span]
        point = type(self)(problems, *arrays)
        vars(point).update({name: getattr(self, name)[first:end] for name in INHERITED})
        return point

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
        return np.flatnonzero(self.dual_coef != 0)

    @cached_property
    def nonzero(self) -> Some:
        """The variables that are not zero. In many class pairs they are few."""
        return Some.where(self.problems, self.coefficients != 0)

    @cached_property
    def _nonzero_values(self) -> np.ndarray:
        return self.nonzero.of(self.coefficients)

    @cached_property
    def free(self) -> np.ndarray:
        """Which variables are strictly between their bounds."""
        p, b = self.problems, self.coefficients
        return np.asarray((p.lower < b) & (b < p.upper))

    @cached_property
    def _candidates(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each constraint's gradients over I_up and over I_low. The others are inf and -inf."""
        p, b, gradient = self.problems, self.coefficients, self.gradient
        in_up, in_low = b < p.upper, b > p.lower
        # `np.where` would branch on each element, and take several times as long.
        return [
            (
                np.maximum(gradient, (0.5 - (in_up & own)) * np.inf),
                np.minimum(gradient, ((in_low & own) - 0.5) * np.inf),
            )
            for own in map(p.in_constraint, range(p.constraints))
        ]

    @cached_property
    def extremes(self) -> np.ndarray:
        """(problems, constraints, 2): see problems.py."""
        p = self.problems
        extremes = np.empty((len(p), p.constraints, 2))
        for constraint, (over_up, over_low) in enumerate(self._candidates):
            extremes[:, constraint, 0] = p.reduce(np.minimum, over_up)
            extremes[:, constraint, 1] = p.reduce(np.maximum, over_low)
        return extremes

    @cached_property
    def violation(self) -> np.ndarray:
        return violation_of(self.extremes)

    @cached_property
    def rho(self) -> np.ndarray:
        """(problems, constraints): the gradient that free variables share at the optimum.

        It is their mean. With none free it is the middle of the interval that the others
        allow, or that interval's only end.
        """
        p = self.problems
        ends = np.where(np.isfinite(self.extremes), self.extremes, self.extremes[..., ::-1])
        rho = np.where(np.isfinite(ends), ends, 0.0).sum(axis=2) / 2
        for constraint in range(p.constraints):
            free = Some.where(p, self.free & p.in_constraint(constraint))
            count, total = free.counts.sum(axis=0), free.reduce(np.add, free.of(self.gradient))
            np.divide(total, count, out=rho[:, constraint], where=count > 0)
        return np.asarray(rho)

    @cached_property
    def scale(self) -> np.ndarray:
        """What the model is divided by: for ν-SVC, half the gap between the two classes' rho."""
        p = self.problems
        if not p.rescaled:
            return np.ones(len(p))
        contested = p.reduce(np.logical_or, self.coefficients != 0)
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

    def _dot(self, values: np.ndarray) -> np.ndarray:
        some = self.nonzero
        return some.reduce(np.add, self._nonzero_values * some.of(values))

    @cached_property
    def length(self) -> np.ndarray:
        """|b|, with which the rounding errors of the scores grow."""
        return np.asarray(np.sqrt(self._dot(self.coefficients)))

    @cached_property
    def score_slack(self) -> np.ndarray:
        """How far each position's score would have to move for it to violate anything."""
        p, margins = self.problems, []
        for constraint, (over_up, over_low) in enumerate(self._candidates):
            lowest, highest = (p.per_position(end) for end in self.extremes[:, constraint].T)
            margins += [*(over_up - highest), *(lowest - over_low)]
        return np.asarray(reduce(np.minimum, margins))

    @property
    def intercept(self) -> np.ndarray:
        return np.asarray(-self.rho.sum(axis=1) / self.problems.constraints)

    @cached_property
    def reduced_gradient(self) -> np.ndarray:
        """Each variable's gradient, less its constraint's rho."""
        p, rho = self.problems, self.problems.per_position(self.rho[:, 0])
        if p.constraints == 2:
            rho = np.where(p.in_constraint(0), rho, p.per_position(self.rho[:, 1]))
        return np.asarray(self.gradient - rho)

    @cached_property
    def squared_norm(self) -> np.ndarray:
        """|w|² = bᵀKb."""
        return self._dot(self.scores)

    @cached_property
    def linear_term(self) -> np.ndarray:
        """The objective, less half of `squared_norm`."""
        return self._dot(self.problems.linear)

    @property
    def primal_objective(self) -> np.ndarray:
        return np.asarray(self.dual_gap - self.squared_norm / 2 - self.linear_term)

    @property
    def dual_gap(self) -> np.ndarray:
        """Primal minus dual objective: each reduced gradient times the room to use it.

        An infinite bound is left out, since the violation already reports what it would add.
        """
        p, b, reduced = self.problems, self.coefficients, self.reduced_gradient
        some = Some.where(p, (reduced > 0) & (b > p.lower) | (reduced < 0) & (b < p.upper))
        b, reduced, lower, upper = map(some.of, (b, reduced, p.lower, p.upper))
        room = b - np.where(reduced > 0, lower, upper)
        return some.reduce(np.add, reduced * np.where(np.isfinite(room), room, 0.0))


def violation_of(extremes: np.ndarray) -> np.ndarray:
    """Each problem's violation, from its constraints' extremes."""
    return np.asarray((extremes[..., 1] - extremes[..., 0]).max(axis=1, initial=0.0))
