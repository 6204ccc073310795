"""The stopping rule of SMO's outer loop, and the decision to shrink."""

import numpy as np

from ..._backends.types import Report
from ..plan import costs
from ..problem.iterate import violation_of
from ..progress import Progress, StallWatch
from .burst import Goals, Outcome
from .protocol import DualState

PATIENCE, PATIENCE_PER_ROW = 10_000_000, 200
"""Pair updates in which a violation must halve. An outer step counts for at least OUTER_STEP."""
OUTER_STEP = 2_000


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
        self._stalls = StallWatch(PATIENCE + PATIENCE_PER_ROW * state.counts)
        self._outer_steps = 0
        self._moves_since_screening = 0.0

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
        going = self._update(outcome, outcome.report[:, Report.MOVED] > 0)
        if self.unsolved.size:
            clock = self.progress.clock
            clock.check(self.state.work_owed() if clock.limited else 0.0)
        self._consider_shrinking(outcome, going)

    def check(self, outcome: Outcome) -> None:
        """Take in what came of `standstill`."""
        self._consider_shrinking(outcome, self._update(outcome, None))

    def _update(self, outcome: Outcome, going: np.ndarray | None) -> np.ndarray:
        """Drop the problems that are done. Return a mask of those that remain."""
        state, problems, report = self.state, outcome.problems, outcome.report
        self.extremes[problems] = report[:, : 2 * state.constraints].reshape(
            -1, state.constraints, 2
        )
        violation, numbers = violation_of(self.extremes[problems]), state.numbers[problems]
        steps, new = report[:, Report.STEPS].astype(int), int(report[:, Report.NEW_SUPPORT].sum())
        self.progress.record(numbers, steps, violation, new, int(state.counts[problems].sum()))
        self._outer_steps += outcome.outer_steps
        earlier = 0.0 if self._screening_is_due else self._moves_since_screening
        self._moves_since_screening = earlier + report[:, Report.MOVED].mean() * outcome.outer_steps

        if going is None:
            going = (violation > self.tol[problems]) & (self._allowance() > 0)
        effort = self.progress.steps[numbers] + OUTER_STEP * self._outer_steps
        going = going & self._stalls.hopeful(problems, violation, effort)
        self.unsolved, self.should_shrink = problems[going], False
        return np.asarray(going)

    def _consider_shrinking(self, outcome: Outcome, going: np.ndarray) -> None:
        positions = self.state.counts[self.unsolved].sum()
        few = (
            outcome.active.size > 0 and outcome.active[going].sum() < costs.SHRINK_BELOW * positions
        )
        self.should_shrink = few and not self.progress.clock.stopped
