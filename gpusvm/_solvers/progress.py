"""Counting steps, noticing stalls, and telling an observer."""

import sys
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .clock import Clock


class Snapshot(NamedTuple):
    """A batch after one outer step."""

    steps: int
    violation: float  # the largest, in the active set
    support: int  # non-zero coefficients, over all problems
    active: int  # positions in the active set, over all problems


Observer: TypeAlias = Callable[[Snapshot], bool | None]
"""Is told of each outer step, and stops the fit by returning True."""


class Progress:
    """The steps that each problem of a batch has taken, against their limit."""

    def __init__(
        self, steps: np.ndarray, limit: int, support: int, observer: Observer | None, clock: Clock
    ) -> None:
        self.steps, self.support = steps.copy(), np.array(support)  # Views share these.
        self.limit = limit if limit >= 0 else sys.maxsize
        self.observer, self.clock = observer, clock

    def _view(self, **changes: object) -> "Progress":
        view = object.__new__(Progress)
        view.__dict__ = vars(self) | changes
        return view

    def until(self, limit: int) -> "Progress":
        """A view that shares these counts, under a lower limit."""
        return self._view(limit=min(self.limit, limit))

    def within(self, clock: Clock) -> "Progress":
        """A view that shares these counts, on a share of the clock."""
        return self._view(clock=clock)

    def allowance(self, numbers: np.ndarray | slice) -> np.ndarray:
        """The steps that these problems have left."""
        limit = 0 if self.clock.stopped else self.limit
        return np.maximum(limit - self.steps[numbers], 0)

    def record(
        self, numbers: np.ndarray, steps: np.ndarray, violation: np.ndarray, new: int, active: int
    ) -> None:
        """Count an outer step, in which `new` more coefficients became non-zero."""
        self.steps[numbers] += steps
        self.support += new
        if self.observer is not None:
            total = int(self.steps.sum())
            now = Snapshot(total, float(violation.max()), int(self.support), active)
            if self.observer(now):
                self.clock.stop()


class StallWatch:
    """Gives up on a problem whose violation has not halved within its patience."""

    def __init__(self, patience: np.ndarray) -> None:
        self.patience = patience
        self.best = np.full(len(patience), np.inf)
        self.deadline = patience.astype(float)

    def hopeful(
        self, problems: np.ndarray, violation: np.ndarray, effort: np.ndarray
    ) -> np.ndarray:
        """Whether to go on with each of these problems, given all the effort spent on it."""
        halved = violation < self.best[problems] / 2
        better = problems[halved]
        self.best[better] = violation[halved]
        self.deadline[better] = effort[halved] + self.patience[better]
        return np.asarray(effort < self.deadline[problems])
