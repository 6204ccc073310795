"""The outer steps between two waits for the device: what they are to do, and what they did."""

from typing import NamedTuple

import numpy as np

from ..._backends.types import Array, Report
from .batch import Batch

STEPS_PER_SLOT = 100
"""Caps a subproblem, so that Ctrl-C and the stall watch get their turn."""


class Goals(NamedTuple):
    """What is wanted of each of some problems."""

    problems: np.ndarray
    tol: np.ndarray
    steps: np.ndarray  # the most pair updates; with none, only the extremes are found
    screen: bool  # whether to count the active sets too


class Outcome(NamedTuple):
    """What a burst did, for each of its problems."""

    problems: np.ndarray
    report: np.ndarray  # see `Report`
    active: np.ndarray  # the size of each active set; empty unless asked for
    outer_steps: int

    @property
    def moved(self) -> np.ndarray:
        """The variables that the last outer step changed."""
        return self.report[:, Report.MOVED].astype(int)

    @property
    def steps(self) -> np.ndarray:
        """The pair updates of the whole burst."""
        return self.report[:, Report.STEPS].astype(int)


class Burst:
    """Up to `longest` outer steps. They share one report, which stays on the device until read."""

    def __init__(self, batch: Batch, goals: Goals, longest: int) -> None:
        self.batch, self.goals, self.problems = batch, goals, goals.problems
        self.moving = np.count_nonzero(goals.steps) > 0
        self.length = 1
        # Each outer step gets an equal share of the pair updates, which must be worth having.
        if longest > 1:
            self.length = max(min(longest, int(goals.steps.min()) // STEPS_PER_SLOT), 1)
        self.report = batch.backend.xp.zeros((len(self.problems), int(Report.WIDTH)))
        self._outcome: Outcome | None = None

    def requests(self, slots: int) -> np.ndarray:
        """The table for subproblems of this size."""
        steps = np.minimum(self.goals.steps // self.length, STEPS_PER_SLOT * slots)
        return self.batch.requests(self.problems, steps=steps, tol=self.goals.tol)

    def read(self, *others: Array) -> tuple[Outcome, list[np.ndarray]]:
        """The outcome. The first call waits, and brings `others` to the host in the same wait."""
        batch, xp = self.batch, self.batch.backend.xp
        fetched: list[np.ndarray] = []
        if self._outcome is None:
            active = xp.empty(0)
            if self.goals.screen:
                extremes = xp.reshape(
                    self.report[:, : 2 * batch.constraints], (-1, batch.constraints, 2)
                )
                _, active = batch.screen(self.problems, extremes)
            report, active, *fetched = batch.backend.download(self.report, active, *others)
            self._outcome = Outcome(self.problems, report, active, self.length)
        return self._outcome, fetched

    def read_again(self) -> Outcome:
        """The outcome, after more has been added to the report."""
        self._outcome = None
        return self.read()[0]
