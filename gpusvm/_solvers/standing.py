"""The host's view of a batch under SMO: which problems go on, and whether to shrink."""

import numpy as np

from .._backends.types import Array, Report
from .batch import Batch
from .progress import Progress, StallWatch
from .solution import violation_of

SCREEN_EVERY = 100
"""Moves between counts of the rows that matter. A count costs as much as a few moves."""

SHRINK_BELOW = 0.7
"""The share of rows that matter under which the rest are set aside."""

PATIENCE, PATIENCE_PER_ROW = 10_000_000, 200
"""Pair updates in which a violation must halve. An outer step counts for at least OUTER_STEP."""
OUTER_STEP = 2_000


class Standing:
    """Each problem's latest window, and the `live` ones, which are still worth a step."""

    def __init__(self, batch: Batch, tol: np.ndarray, progress: Progress, shrinks: bool) -> None:
        self.batch, self.tol, self.progress, self.shrinks = batch, tol, progress, shrinks
        self.live, self.windows = np.arange(len(batch)), np.empty((len(batch), batch.groups, 2))
        self.mostly_settled = False
        self._watch = StallWatch(PATIENCE + PATIENCE_PER_ROW * batch.counts)
        self._outer_steps, self._unscreened = 0, 0.0

    @property
    def screening_is_due(self) -> bool:
        return self.shrinks and self._unscreened > SCREEN_EVERY

    def _allowance(self) -> np.ndarray:
        return self.progress.allowance(self.batch.numbers[self.live])

    def orders(self, most_steps: int) -> np.ndarray:
        """An ORDER table for the live problems."""
        steps = np.minimum(self._allowance(), most_steps)
        return self.batch.orders(self.live, steps=steps, tol=self.tol[self.live])

    def screen(self) -> tuple[Array, Array]:
        """`Batch.screen` of the live problems, by their latest windows."""
        return self.batch.screen(self.live, self.windows[self.live])

    def record(self, report: np.ndarray, *, could_move: bool) -> np.ndarray:
        """Take in the live problems' report, drop those that are done, and say which remain."""
        batch, live, numbers = self.batch, self.live, self.batch.numbers[self.live]
        self.windows[live] = report[:, : 2 * batch.groups].reshape(-1, batch.groups, 2)
        violation, moved = violation_of(self.windows[live]), report[:, Report.MOVED]
        steps, new = report[:, Report.STEPS].astype(int), int(report[:, Report.NEW_SUPPORT].sum())
        self.progress.record(numbers, steps, violation, new, int(batch.counts[live].sum()))
        self._outer_steps += 1
        self._unscreened = moved.mean() + (0.0 if self.screening_is_due else self._unscreened)

        going = moved > 0 if could_move else (violation > self.tol[live]) & (self._allowance() > 0)
        effort = self.progress.steps[numbers] + OUTER_STEP * self._outer_steps
        going &= self._watch.hopeful(live, violation, effort)
        self.live, self.mostly_settled = live[going], False
        return np.asarray(going)

    def weigh(self, active: np.ndarray) -> None:
        """Take in how many rows matter in each live problem."""
        self.mostly_settled = active.sum() < SHRINK_BELOW * self.batch.counts[self.live].sum()
