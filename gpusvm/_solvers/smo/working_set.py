"""The subproblems of SMO's outer loop: their members, their kernel blocks and their solution."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..._backends.types import Array, WorkingSets
from ..._backends.whole_sets import whole_sets
from ..._kernels.gram import Gram
from ..plan import costs
from ..plan.planner import Plan
from .batch import Batch
from .neighbourhoods import Alternation


class Subproblems:
    """Working sets for a batch. If they take its problems `whole`, their members never change.

    Blocks are large, so only those of a group of consecutive problems exist at a time.
    """

    def __init__(self, batch: Batch, gram: Gram, plan: Plan, size: int) -> None:
        self.batch, self.gram, xp = batch, gram, batch.backend.xp
        self.whole = costs.takes_whole(batch, size)
        self.alternation = Alternation(0 if self.whole else plan.neighbourhoods)

        shape = len(batch), size
        if self.whole:
            members, rows = whole_sets(
                batch.backend,
                batch.variables,
                batch.offsets[:-1],
                batch.counts,
                batch.constraints,
                size,
            )
        else:
            members, rows = xp.full(shape, -1, dtype=xp.int64), xp.empty(shape, dtype=xp.int64)
        self._sharers = batch.folds if self.whole else 1  # of each block
        fitting = plan.block_bytes // (size**2 * gram.dtype.itemsize)
        blocks = max(min(fitting, len(batch) // self._sharers), 1)
        self._block_shape, self._at_once = (blocks, size), blocks * self._sharers
        self._members, self._rows = members, rows
        self._moves = xp.empty(shape, dtype=xp.int64), xp.empty(shape, dtype=xp.float64)

    @property
    def sets(self) -> WorkingSets:
        """Blocks are borrowed anew each time, so that the workspace can free what it outgrows."""
        blocks = self.gram.workspace.blocks(*self._block_shape)
        return WorkingSets(self._members, self._rows, blocks, *self._moves)

    def select(self, problems: np.ndarray) -> WorkingSets:
        """The global sets, with new members for these problems."""
        batch, sets = self.batch, self.sets
        if not self.whole:
            batch.backend.select(batch.variables, sets, batch.requests(problems), batch.constraints)
        return sets

    def move(self, sets: WorkingSets, requests: np.ndarray, report: Array) -> None:
        """Get each requested set's kernel values, if it may take a step, and run SMO inside it."""
        moving = requests["steps"].any()
        for own_sets, own_requests, own_report in self._groups(sets, requests, report):
            if moving:
                self.write_blocks(own_sets, own_requests)
            self.solve(own_sets, own_requests, own_report)

    def _groups(
        self, sets: WorkingSets, requests: np.ndarray, report: Array
    ) -> Iterator[tuple[WorkingSets, np.ndarray, Array]]:
        """The arguments of `move` for each group of problems, numbered from its first."""
        if self._at_once >= len(self.batch):
            yield sets, requests, report
            return
        firsts = range(0, len(self.batch), self._at_once)
        edges = requests["problem"].searchsorted([*firsts, len(self.batch)]).tolist()
        for first, (start, end) in zip(firsts, pairwise(edges), strict=True):
            if start == end:
                continue
            group = slice(first, min(first + self._at_once, len(self.batch)))
            own_sets = WorkingSets(
                members=sets.members[group, :],
                rows=sets.rows[group, :],
                blocks=sets.blocks[: (group.stop - first) // self._sharers, ...],
                moved_rows=sets.moved_rows[group, :],
                moved_by=sets.moved_by[group, :],
            )
            own_requests = requests[start:end].copy()
            own_requests["problem"] -= first
            yield own_sets, own_requests, report[start:end, :]

    def write_blocks(self, sets: WorkingSets, requests: np.ndarray) -> None:
        """Compute the blocks of one group's requests."""
        batch, xp, size = self.batch, self.batch.backend.xp, sets.members.shape[1]
        blocks, counts = requests["problem"], requests["count"]
        if self._sharers > 1:
            blocks, leaders = np.unique(blocks // self._sharers, return_index=True)
            counts = counts[leaders]
        last_share = size - size // batch.constraints
        used = last_share + counts * batch.sides if self.whole else None
        rows = xp.reshape(sets.rows[:: self._sharers, :], (-1,))
        self.gram.write_blocks(rows, blocks, size, xp.reshape(sets.blocks, (-1,)), used)

    def solve(self, sets: WorkingSets, requests: np.ndarray, report: Array) -> None:
        """Run SMO inside each requested set, all of which have blocks."""
        batch, reduction = self.batch, costs.REDUCTION
        if self.whole:  # All the way to the tolerance.
            reduction = 0.0
        elif self.alternation.local:
            reduction = costs.NEIGHBOURHOOD_REDUCTION
        settings = batch.constraints, reduction, costs.relaxation(batch, self.whole)
        batch.backend.solve_subproblems(batch.variables, sets, requests, *settings, report)
