"""Two-level sequential minimal optimisation, for a whole batch in lockstep.

An outer step chooses a working set for each problem, runs SMO inside it, and brings the scores
up to date from the kernel rows of the variables that moved. The host waits for the device once
a step, to read the report.

Shrinking is recursion. When most rows have settled at a bound, the rest are copied into a
smaller batch, which is solved the same way and then absorbed. So every level ends with a check
of all of its own rows, and the outermost with a check of all rows.
"""

from dataclasses import dataclass

import numpy as np

from .._backends.types import Array, Report
from .._kernels.gram import Gram
from .._kernels.jobs import product_jobs
from .batch import Batch
from .progress import Progress, StallWatch
from .solution import violation_of
from .working_set import Subproblems

REDUCTION = 0.2
"""A subproblem ends at this share of its first violation: going further is soon undone."""

SCREEN_EVERY = 200
"""Moves between counts of the rows that matter. A count costs as much as a few moves."""

SHRINK_BELOW = 0.7
"""The share of rows that matter under which the rest are set aside."""

STEPS_PER_SLOT = 100
"""Caps a subproblem, so that Ctrl-C and the stall watch get their turn."""

PATIENCE, PATIENCE_PER_ROW = 10_000_000, 200
"""Pair updates in which a violation must halve. An outer step counts for at least OUTER_STEP."""
OUTER_STEP = 2_000


@dataclass(frozen=True)
class Smo:
    """The solver. `descend` improves a batch in place."""

    gram: Gram
    progress: Progress
    shrinking: bool = True

    def descend(self, batch: Batch, tol: np.ndarray) -> np.ndarray:
        """Run each problem to its tolerance, its step limit or a stall. Return the last windows."""
        subproblems = Subproblems(batch, self.gram)
        watch = StallWatch(PATIENCE + PATIENCE_PER_ROW * batch.counts)
        windows = np.empty((len(batch), batch.groups, 2))
        live, outer_steps, unscreened = np.arange(len(batch)), 0, 0.0

        while live.size:
            due = self.shrinking and not subproblems.complete and unscreened > SCREEN_EVERY
            screened = [batch.screen(live, windows[live])[1]] if due else []
            report, *active = self._step(batch, subproblems, live, tol[live], screened)

            windows[live] = report[:, : 2 * batch.groups].reshape(-1, batch.groups, 2)
            violation, numbers = violation_of(windows[live]), batch.numbers[live]
            in_play = int(batch.counts[live].sum())
            steps, new = report[:, Report.STEPS].astype(int), report[:, Report.NEW_SUPPORT].sum()
            self.progress.record(numbers, steps, violation, int(new), in_play)
            outer_steps += 1
            unscreened = report[:, Report.MOVED].mean() + (0.0 if due else unscreened)

            effort = self.progress.steps[numbers] + OUTER_STEP * outer_steps
            going = (report[:, Report.MOVED] > 0) & watch.hopeful(live, violation, effort)
            live = live[going]
            if due and live.size and active[0].sum() < SHRINK_BELOW * in_play:
                self._shrink(batch, live, windows[live], tol)
        return windows

    def _step(
        self,
        batch: Batch,
        subproblems: Subproblems,
        live: np.ndarray,
        tol: np.ndarray,
        extras: list[Array],
    ) -> list[np.ndarray]:
        """One outer step. Returns its report, and `extras` from the same synchronisation."""
        backend, variables, size = batch.backend, batch.variables, subproblems.size
        allowance = np.minimum(self.progress.allowance(batch.numbers[live]), STEPS_PER_SLOT * size)
        orders = batch.orders(live, steps=allowance, tol=tol)

        subproblems.renew(orders)
        reduction = 0.0 if subproblems.complete else REDUCTION
        report = backend.solve_subproblems(
            variables, subproblems.sets, orders, batch.groups, reduction
        )

        wanted = [subproblems.sets.moved_rows] if self.gram.follows_moves else []
        report, *fetched = backend.download(report, *extras, *wanted)
        moved = report[:, Report.MOVED].astype(int)
        if wanted:
            rows = fetched.pop()[live][np.arange(size) < moved[:, None]]
            self.gram.expect(rows, np.repeat(batch.blocks[live], moved, axis=0))
        if moved.any():
            jobs = product_jobs(orders["start"], orders["count"], live * size, moved)
            self.gram.add_products(
                variables.rows, subproblems.sources, subproblems.weights, jobs, variables.scores
            )
        return [report, *fetched]

    def _shrink(self, batch: Batch, live: np.ndarray, windows: np.ndarray, tol: np.ndarray) -> None:
        """Solve the rows that matter on their own, then catch the others up."""
        active, _ = batch.screen(live, windows)
        kept = batch.where(active)
        if kept.offsets[-1]:
            part = batch.restrict(kept)
            self.descend(part, tol[np.diff(kept.offsets) > 0])
            batch.absorb(self.gram, part, active, kept)
