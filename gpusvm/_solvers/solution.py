"""What a solver returns, and everything that follows from it."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .problem import Problems

FEWEST_NEAR = 512
"""A working set of up to this size takes its steps nearly as fast as a tiny one."""


class WarmStart(NamedTuple):
    """Net coefficients, feasible or not, whose scores are already known."""

    net: np.ndarray
    scores: np.ndarray
    error: float = 0.0  # how far off any of the scores may be
    focus: np.ndarray | None = None  # the positions that are most likely to move

    def take(self, positions: slice | np.ndarray) -> "WarmStart":
        """The start of some positions."""
        focus = None if self.focus is None else self.focus[positions]
        return WarmStart(self.net[positions], self.scores[positions], self.error, focus)

    def forgotten(self) -> "WarmStart":
        """A start with the same focus, from which all scores are computed afresh."""
        return WarmStart(np.zeros_like(self.net), np.zeros_like(self.net), 0.0, self.focus)


class Sample(NamedTuple):
    """Positions, in order, with the scores that the audit found for them."""

    positions: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Solution:
    """Coefficients for a batch, on the host. Derived arrays have one entry per problem."""

    problems: Problems
    coefficients: np.ndarray  # (sides, positions)
    scores: np.ndarray  # (positions,) Kb
    steps: np.ndarray
    rounded: np.ndarray  # (positions,) whether a score is made of float32 kernel values
    error: np.ndarray  # how far off any score may be, once the audit has measured that
    sample: Sample | None = None  # what the audit recomputed
    fault: str | None = None  # what it found wrong with an earlier attempt

    @classmethod
    def of(
        cls,
        problems: Problems,
        b: np.ndarray,
        scores: np.ndarray,
        steps: np.ndarray,
        rounded: bool = False,
    ) -> "Solution":
        """A solver's own account, which nothing has checked."""
        return cls(problems, b, scores, steps, np.full(len(scores), rounded), np.zeros(len(steps)))

    def noting(self, **facts: object) -> "Solution":
        """A copy that knows more about the same coefficients and scores."""
        twin = copy(self)
        vars(twin).update(facts)
        return twin

    def is_within(self, tol: float) -> bool:
        """Whether the scores give the model's values to within `tol`."""
        return bool((self.error <= tol * np.abs(self.scale)).all())

    def settled(self) -> "Solution":
        """Put coefficients on a bound that they miss by rounding, so that they are not free.

        In ε-regression, also cancel a position's two sides, as the model does.
        """
        p, settled = self.problems, self.coefficients.copy()
        if len(settled) == 2 and p.groups == 1:
            settled = np.clip(self.net, p.lower, p.upper)
        at = np.divmod(np.flatnonzero(settled != 0), len(p.rows))
        b, lower, upper = settled[at], p.lower[at], p.upper[at]
        hair = 1e-13 * p.reduce(np.maximum, np.abs(settled))[p.owners(at[1])]
        nearest = np.where(b - lower < upper - b, lower, upper)
        settled[at] = np.where(np.abs(b - nearest) < hair, nearest, b)
        return replace(self, coefficients=settled)

    def part(self, first: int, end: int) -> "Solution":
        """The solution of a run of the problems."""
        span, problems = slice(*self.problems.offsets[[first, end]]), self.problems.part(first, end)
        arrays = (self.coefficients[:, span], self.scores[span], self.steps[first:end])
        return Solution(
            problems, *arrays, self.rounded[span], self.error[first:end], None, self.fault
        )

    @cached_property
    def gradient(self) -> np.ndarray:
        return np.asarray(self.scores + self.problems.linear)

    @cached_property
    def net(self) -> np.ndarray:
        """Each position's coefficient in the model."""
        return np.asarray(self.coefficients.sum(axis=0))

    @cached_property
    def free(self) -> np.ndarray:
        """Which variables are strictly between their bounds."""
        p, b = self.problems, self.coefficients
        return np.asarray((p.lower < b) & (b < p.upper))

    @cached_property
    def windows(self) -> np.ndarray:
        """(problems, groups, 2): the lowest gradient that can rise and highest that can fall."""
        p, b = self.problems, self.coefficients
        windows = np.empty((len(p), p.groups, 2))
        for group in range(p.groups):
            rising = np.where((b < p.upper) & p.in_group(group), self.gradient, np.inf)
            falling = np.where((b > p.lower) & p.in_group(group), self.gradient, -np.inf)
            windows[:, group, 0] = p.reduce(np.minimum, rising)
            windows[:, group, 1] = p.reduce(np.maximum, falling)
        return windows

    @cached_property
    def violation(self) -> np.ndarray:
        return violation_of(self.windows)

    @cached_property
    def levels(self) -> np.ndarray:
        """(problems, groups): the gradient that a group's free variables share at the optimum.

        It is their mean. With none free it is the middle of the interval that the others
        allow, or that interval's only end.
        """
        p = self.problems
        ends = np.where(np.isfinite(self.windows), self.windows, self.windows[..., ::-1])
        levels = np.where(np.isfinite(ends), ends, 0.0).sum(axis=2) / 2
        for group in range(p.groups):
            free = self.free & p.in_group(group)
            count = p.reduce(np.add, free.astype(float))
            total = p.reduce(np.add, self.gradient * free)
            np.divide(total, count, out=levels[:, group], where=count > 0)
        return np.asarray(levels)

    @cached_property
    def scale(self) -> np.ndarray:
        """What the model is divided by: for ν-SVC, half the gap between the classes' levels."""
        p = self.problems
        if not p.rescaled:
            return np.ones(len(p))
        contested = p.reduce(np.logical_or, self.coefficients != 0)
        return np.where(contested, (self.levels[:, 0] - self.levels[:, 1]) / 2, 1.0)

    @cached_property
    def length(self) -> np.ndarray:
        """|b|, with which the rounding errors of the scores grow."""
        return np.asarray(np.sqrt(self.problems.reduce(np.add, self.coefficients**2)))

    @property
    def clearance(self) -> np.ndarray:
        """How far each position's score would have to move for it to violate anything."""
        p, b, clearance = self.problems, self.coefficients, np.full(len(self.scores), np.inf)
        for group in range(p.groups):
            low, high = (p.spread(end) for end in self.windows[:, group].T)
            rising = np.where((b < p.upper) & p.in_group(group), self.gradient - high, np.inf)
            falling = np.where((b > p.lower) & p.in_group(group), low - self.gradient, np.inf)
            clearance = np.minimum(clearance, np.minimum(rising, falling).min(axis=0))
        return clearance

    @property
    def intercept(self) -> np.ndarray:
        return np.asarray(-self.levels.sum(axis=1) / self.problems.groups)

    @cached_property
    def excess(self) -> np.ndarray:
        """Each variable's gradient, less its group's level."""
        p, level = self.problems, self.problems.spread(self.levels[:, 0])
        if p.groups == 2:
            level = np.where(p.in_group(0), level, p.spread(self.levels[:, 1]))
        return np.asarray(self.gradient - level)

    def near_margin(self) -> np.ndarray:
        """The free positions and the nearest others, which a change would move first."""
        p, b = self.problems, self.coefficients
        free = p.reduce(np.add, self.free)
        ranks = (
            np.minimum(np.maximum(free + p.reduce(np.add, b != 0) // 2, FEWEST_NEAR), p.counts) - 1
        )
        distance = np.where(p.lower < p.upper, np.abs(self.excess), np.inf).min(axis=0)
        runs = zip(np.split(distance, p.offsets[1:-1]), ranks, strict=True)
        return np.asarray(distance <= p.spread(np.array([np.partition(d, k)[k] for d, k in runs])))

    @cached_property
    def squared_norm(self) -> np.ndarray:
        """|w|² = bᵀKb."""
        return self.problems.reduce(np.add, self.coefficients * self.scores)

    @property
    def objective(self) -> np.ndarray:
        p = self.problems
        return self.squared_norm / 2 + p.reduce(np.add, self.coefficients * p.linear)

    @property
    def dual_gap(self) -> np.ndarray:
        """Primal minus dual objective: each variable's excess gradient times its room to use it.

        An infinite bound is left out, since the violation already reports what it would add.
        """
        p, b = self.problems, self.coefficients
        excess = self.excess
        room = b - np.where(excess > 0, p.lower, p.upper)
        return p.reduce(np.add, excess * np.where(np.isfinite(room), room, 0.0))


def violation_of(windows: np.ndarray) -> np.ndarray:
    """Each problem's violation, from its groups' windows."""
    return np.asarray((windows[..., 1] - windows[..., 0]).max(axis=1, initial=0.0))
