"""The stopping rule of SMO's outer loop, and the decision to shrink."""

from functools import cached_property

import numpy as np

from ..._backends.types import Report
from ..plan import costs
from ..problem.iterate import violation_of
from ..progress import Progress, StallWatch
from .burst import Goals, Outcome
from .protocol import DualState

PATIENCE, PATIENCE_PER_ROW = 10_000_000, 200
"""The pair updates in which a violation must halve."""

OUTER_STEP = 2_000
"""The pair updates that each outer step counts for, besides its own."""


class Convergence:
    """Which problems of a batch are still `unsolved`, judged by their latest extremes."""

    def __init__(
        self, state: DualState, tol: np.ndarray, progress: Progress, shrinking: bool
    ) -> None:
        self.state, self.tol, self.progress = state, tol[state.numbers], progress
        self.unsolved = np.arange(len(state.numbers))
        self.extremes = np.empty((len(state.numbers), state.constraints, 2))
        self.should_shrink = False
        self._may_shrink = shrinking and state.can_gain_by_shrinking
        self._outer_steps = 0
        self._moves_since_screening = 0.0

    @cached_property
    def _stalls(self) -> StallWatch:
        return StallWatch(PATIENCE + PATIENCE_PER_ROW * self.state.counts)

    @property
    def unsolved_extremes(self) -> np.ndarray:
        return np.asarray(self.extremes[self.unsolved])

    @property
    def _screening_is_due(self) -> bool:
        return self._may_shrink and self._moves_since_screening > costs.SCREEN_EVERY

    def _allowance(self) -> np.ndarray:
        return self.progress.allowance(self.state.numbers[self.unsolved])

    def goals(self) -> Goals:
        """What the next outer steps are to do."""
        problems = self.unsolved
        return Goals(problems, self.tol[problems], self._allowance(), self._screening_is_due)

    def standstill(self) -> Goals:
        """Goals that find the violations without moving, which needs no kernel values."""
        problems = self.unsolved
        return Goals(problems, self.tol[problems], np.zeros_like(problems), self._may_shrink)

    def record(self, outcome: Outcome) -> None:
        """Take in what came of `goals`. A problem in which nothing moved is done."""
        violation = self._take_in(outcome)
        self._watch_the_clock(outcome)
        self._go_on_with(outcome.moved > 0, violation, outcome)

    def conclude(self, outcome: Outcome) -> None:
        """The same for whole problems, whose extremes are up to date."""
        violation = self._take_in(outcome)
        violating = violation > self.tol[self.unsolved]
        self._watch_the_clock(outcome)
        if np.count_nonzero(violating):
            violating &= (outcome.steps > 0) & (self._allowance() > 0)
        self._go_on_with(violating, violation, outcome)

    def check(self, outcome: Outcome) -> None:
        """Take in what came of `standstill`. A problem within its tolerance is done."""
        violation = self._take_in(outcome)
        violating = violation > self.tol[self.unsolved]
        self._go_on_with(violating & (self._allowance() > 0), violation, outcome)

    def _take_in(self, outcome: Outcome) -> np.ndarray:
        """Note the extremes and the steps. Return the violations."""
        state, problems = self.state, outcome.problems
        extremes = outcome.report[:, : 2 * state.constraints].reshape(-1, state.constraints, 2)
        self.extremes[problems] = extremes
        violation = violation_of(extremes)
        new_support = int(outcome.report[:, Report.NEW_SUPPORT].sum())
        positions = int(state.counts[problems].sum())
        numbers = state.numbers[problems]
        self.progress.record(numbers, outcome.steps, violation, new_support, positions)
        return violation

    def _watch_the_clock(self, outcome: Outcome) -> None:
        """Even if these problems are now solved, the next sub-batch must know that time is up."""
        clock = self.progress.clock
        if np.count_nonzero(outcome.report[:, Report.STEPS]):
            clock.check(self.state.work_owed() if clock.limited else 0.0)

    def _go_on_with(self, going: np.ndarray, violation: np.ndarray, outcome: Outcome) -> None:
        """Drop the other problems, and those that have stalled. Shrink next, if few rows matter."""
        state, problems, clock = self.state, outcome.problems, self.progress.clock
        self.unsolved, self.should_shrink = problems[going], False
        if not self.unsolved.size:
            return
        if self._screening_is_due:  # This burst has screened.
            self._moves_since_screening = 0.0
        self._moves_since_screening += outcome.moved.sum() / len(problems) * outcome.outer_steps
        self._outer_steps += outcome.outer_steps
        effort = self.progress.steps[state.numbers[problems]] + OUTER_STEP * self._outer_steps
        going &= self._stalls.hopeful(problems, violation, effort)
        self.unsolved = problems[going]

        if outcome.active.size and not clock.stopped:
            positions = state.counts[self.unsolved].sum()
            self.should_shrink = outcome.active[going].sum() < costs.SHRINK_BELOW * positions
