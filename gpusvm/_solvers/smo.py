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
from .._kernels.gram import Gram, Hint
from .._kernels.jobs import product_jobs, ranges
from .batch import Batch
from .progress import Progress
from .sharing import Sources, share
from .standing import Standing
from .working_set import Subproblems

STEPS_PER_SLOT = 100
"""Caps a subproblem, so that Ctrl-C and the stall watch get their turn."""


@dataclass(frozen=True)
class Smo:
    """The solver. `descend` improves a batch in place."""

    gram: Gram
    progress: Progress
    shrinking: bool = True
    room: float = np.inf  # see `set_size`

    def descend(self, batch: Batch, tol: np.ndarray, *, nearly_done: bool = False) -> np.ndarray:
        """Run each problem to its tolerance, its step limit or a stall. Return the last windows."""
        subproblems = Subproblems(batch, self.gram, self.room)
        standing = Standing(batch, tol, self.progress, self.shrinking and not subproblems.complete)
        if nearly_done:
            self._measure(subproblems, standing)
        while standing.live.size:
            if standing.mostly_settled:
                self.shrink(batch, batch.pooled(standing.screen()[0]), tol)
                self._measure(subproblems, standing)
            else:
                self._step(subproblems, standing)
        return standing.windows

    def _step(self, subproblems: Subproblems, standing: Standing) -> None:
        """One outer step."""
        batch, backend = standing.batch, standing.batch.backend
        live, orders = standing.live, standing.orders(STEPS_PER_SLOT * subproblems.size)
        active = standing.screen()[1] if standing.screening_is_due else backend.xp.empty(0)

        subproblems.select(orders)
        subproblems.compute_blocks(live)
        report = subproblems.solve(orders)

        sets, follows = subproblems.sets, self.gram.wants_hints or batch.copies > 1
        moves = (sets.moved_rows, sets.moved_by) if follows else ()
        report, active, *moves_on_host = backend.download(report, active, *moves)
        if (moved := report[:, Report.MOVED].astype(int)).any():
            self._update_scores(subproblems, live, moved, moves_on_host)

        going = standing.record(report, could_move=True)
        if active.size:
            standing.weigh(active[going])

    def _update_scores(
        self, subproblems: Subproblems, live: np.ndarray, moved: np.ndarray, moves: list[np.ndarray]
    ) -> None:
        """Add what the moves changed. The cache and sharing need `moves`, a copy on the host."""
        batch, size, hint = subproblems.batch, subproblems.size, None
        rows, scores = batch.variables.rows, batch.variables.scores
        jobs = product_jobs(batch.offsets[live], batch.counts[live], live * size, moved)
        if moves:
            slots, hint = ranges(live * size, moved), Hint(moves[0].ravel(), batch.blocks[live])
            sources = Sources(slots // size, *(array.ravel()[slots] for array in moves))
            if shared := share(self.gram, batch.offsets, batch.copies, sources, jobs):
                batch.add_shared_products(self.gram, *shared, scores)
                return
        self.gram.add_products(rows, *subproblems.moves(), jobs, scores, hint)

    def _measure(self, subproblems: Subproblems, standing: Standing) -> None:
        """Find the windows without paying for kernel blocks, when little may be left to do."""
        download, orders = standing.batch.backend.download, standing.orders(most_steps=0)
        subproblems.select(orders)
        standing.record(*download(subproblems.solve(orders)), could_move=False)
        if standing.shrinks and standing.live.size:
            standing.weigh(*download(standing.screen()[1]))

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
        batch.add_products(self.gram, batch.net - scored, ~active)
