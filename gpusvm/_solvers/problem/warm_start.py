"""Starting from an earlier solution, whose scores are known to a known accuracy."""

from typing import NamedTuple

import numpy as np

from .feasible import ROUNDING, restart
from .iterate import Iterate
from .problems import Problems
from .solution import Solution

FEWEST_NEAR = 512
"""A working set of up to this size takes its steps nearly as fast as a tiny one."""

FEW_SUPPORT = 0.6
"""The share of the rows under which the last support vectors are worth solving on their own."""


class WarmStart(NamedTuple):
    """A coefficient for each position, feasible or not, with the scores that they give."""

    dual_coef: np.ndarray
    scores: np.ndarray
    error: float = 0.0  # how far off any of the scores may be
    active: np.ndarray | None = None  # the first active set: the positions most likely to move

    @classmethod
    def cold(cls, problems: Problems) -> "WarmStart":
        """No knowledge: zero coefficients give zero scores."""
        zeros = np.ndarray(problems.rows.shape, float, bytes(8), strides=(0,))  # all the same one
        return cls(zeros, zeros)

    @classmethod
    def of(cls, solution: Solution) -> "WarmStart":
        """A start where a solution left off."""
        point = solution.point
        return cls(point.dual_coef, point.scores, float(solution.findings.error.max()))

    def take(self, positions: slice | np.ndarray) -> "WarmStart":
        """The start of some positions."""
        active = None if self.active is None else self.active[positions]
        return WarmStart(self.dual_coef[positions], self.scores[positions], self.error, active)

    def forgotten(self) -> "WarmStart":
        """A start with the same active set, from which all scores are computed afresh."""
        zeros = np.zeros(len(self.scores))
        return WarmStart(zeros, zeros, 0.0, self.active)


def near_margin(point: Iterate) -> np.ndarray:
    """The free positions and the nearest others, which a change would move first."""
    p = point.problems
    wanted = p.reduce(np.add, point.free) + p.reduce(np.add, point.coefficients != 0) // 2
    ranks = np.minimum(np.maximum(wanted, FEWEST_NEAR), p.counts) - 1
    distance = np.where(p.lower < p.upper, np.abs(point.reduced_gradient), np.inf).min(axis=0)
    runs = zip(np.split(distance, p.offsets[1:-1]), ranks, strict=True)
    return np.asarray(
        distance <= p.per_position(np.array([np.partition(d, k)[k] for d, k in runs]))
    )


def widen(problems: Problems, solved: Solution, ratio: float) -> tuple[Problems, WarmStart]:
    """A start for problems that are those `solved`, with bounds `ratio` times as wide.

    Scaling the coefficients too keeps those at a bound there, and scales their scores and the
    errors of those. But a problem that hardly meets its bounds is better left as it is. The
    objective decides.
    """
    last = solved.point
    factors = np.where(solved.objective + ratio * solved.squared_norm / 2 < 0, ratio, 1.0)
    scale, error = problems.per_position(factors), float((factors * solved.findings.error).max())
    problems = restart(problems, scale * last.coefficients)
    start, scaled = problems.start.sum(axis=0), scale * last.dual_coef
    # A difference of mere rounding would cost a kernel row for every support vector.
    known = np.where(np.abs(start - scaled) <= ROUNDING * np.abs(start), start, scaled)
    support = last.dual_coef != 0
    movable = (problems.lower < problems.upper).any(axis=0)
    active = support if support.sum() < FEW_SUPPORT * movable.sum() else None
    return problems, WarmStart(known, scale * last.scores, error, active)
