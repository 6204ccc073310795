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

SCREEN_EVERY = 100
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

    def descend(self, batch: Batch, tol: np.ndarray, *, look: bool = False) -> np.ndarray:
        """Run each problem to its tolerance, its step limit or a stall. Return the last windows.

        With `look`, the first step only measures, as after a shrink: little may be left to do.
        """
        subproblems = Subproblems(batch, self.gram)
        watch = StallWatch(PATIENCE + PATIENCE_PER_ROW * batch.counts)
        windows = np.empty((len(batch), batch.groups, 2))
        shrinks = self.shrinking and not subproblems.complete
        live, outer_steps, unscreened = np.arange(len(batch)), 0, 0.0

        while live.size:
            due = shrinks and unscreened > SCREEN_EVERY and not look
            screened = [batch.screen(live, windows[live])[1]] if due else []
            report, *active = self._step(batch, subproblems, live, tol[live], look, screened)

            windows[live] = report[:, : 2 * batch.groups].reshape(-1, batch.groups, 2)
            violation, numbers = violation_of(windows[live]), batch.numbers[live]
            steps, new = report[:, Report.STEPS].astype(int), report[:, Report.NEW_SUPPORT].sum()
            self.progress.record(numbers, steps, violation, int(new), int(batch.counts[live].sum()))
            outer_steps += 1
            unscreened = report[:, Report.MOVED].mean() + (0.0 if due else unscreened)

            effort = self.progress.steps[numbers] + OUTER_STEP * outer_steps
            unfinished = (violation > tol[live]) & (self.progress.allowance(numbers) > 0)
            going = unfinished if look else report[:, Report.MOVED] > 0
            going &= watch.hopeful(live, violation, effort)
            live = live[going]
            if look and shrinks and live.size:
                active = batch.backend.download(batch.screen(live, windows[live])[1])
            elif active:
                active = [active[0][going]]
            look = bool(active) and active[0].sum() < SHRINK_BELOW * batch.counts[live].sum()
            if look:
                self.shrink(batch, batch.screen(live, windows[live])[0], tol)
        return windows

    def _step(
        self,
        batch: Batch,
        subproblems: Subproblems,
        live: np.ndarray,
        tol: np.ndarray,
        look: bool,
        extras: list[Array],
    ) -> list[np.ndarray]:
        """One outer step. Returns its report, and `extras` from the same synchronisation."""
        backend, variables, size = batch.backend, batch.variables, subproblems.size
        allowance = np.minimum(self.progress.allowance(batch.numbers[live]), STEPS_PER_SLOT * size)
        orders = batch.orders(live, steps=0 if look else allowance, tol=tol)

        subproblems.renew(orders, blocks=not look)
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

    def shrink(
        self,
        batch: Batch,
        active: Array,
        tol: np.ndarray,
        *,
        inner: "Smo | None" = None,
        scored: Array | None = None,
    ) -> None:
        """Solve the positions of a mask on their own, then bring the other scores up to date.

        `inner` solves them in place of this solver. `scored` is the net coefficients that the
        other scores belong to, if not the present ones.
        """
        kept, scored = batch.where(active), batch.net if scored is None else scored
        if kept.offsets[-1]:
            part = batch.restrict(kept)
            (inner or self).descend(part, tol[np.diff(kept.offsets) > 0])
            batch.absorb(part, kept)
        batch.add_products(self.gram, batch.net - scored, batch.where(~active))
