"""The subproblems of SMO's outer loop: their members, their kernel blocks and their solution."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..._backends.types import Array, Stored, WorkingSets
from ..._kernels.gram import Gram
from ..plan import costs
from ..plan.planner import Plan
from .batch import Batch
from .neighbourhoods import Alternation


class Subproblems:
    """Working sets for a batch. If they take its problems `whole`, their members never change.

    Blocks are large, so only those of a group of consecutive problems exist at a time.
    """

    def __init__(self, batch: Batch, gram: Gram, plan: Plan, size: int = 0) -> None:
        """Without a `size`, the batch is an active set, and the cost model chooses one."""
        self.batch, self.gram, xp = batch, gram, batch.backend.xp
        value_cost = gram.cost if gram.stored is None else None
        tuning = batch.backend.tuning
        size = size or costs.set_size(batch, value_cost, tuning, plan.block_bytes, active=True)
        self.whole = costs.whole_set(batch) <= size
        self.alternation = Alternation(0 if self.whole else plan.neighbourhoods)

        shape = len(batch), size
        if self.whole:
            members, rows = self._everything(batch.sides, size)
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

    def _everything(self, sides: int, size: int) -> tuple[Array, Array]:
        """Members and rows of sets that hold every variable, each in its constraint's share."""
        batch, backend, xp = self.batch, self.batch.backend, self.batch.backend.xp
        constraint, slot = np.divmod(np.arange(size), size // batch.constraints)
        place, side = np.divmod(slot, sides)
        positions = np.minimum(batch.offsets[:-1, None] + place, batch.offsets[1:, None] - 1)
        members = positions + side * batch.offsets[-1]
        members[place >= batch.counts[:, None]] = -1
        members = backend.asarray(members)
        rows = xp.take(batch.variables.rows, backend.asarray(positions.ravel()))
        if batch.constraints == 2:
            lower = xp.reshape(batch.variables.lower, (-1,))
            below = xp.take(lower, xp.reshape(xp.maximum(members, 0), (-1,))) < 0
            belongs = xp.reshape(below, members.shape) == backend.asarray(constraint == 1)
            members = xp.where(belongs, members, -1)
        return members, xp.reshape(rows, members.shape)

    def select(self, problems: np.ndarray) -> WorkingSets:
        """The global sets, with new members for these problems."""
        batch, sets = self.batch, self.sets
        if not self.whole:
            batch.backend.select(batch.variables, sets, batch.requests(problems), batch.constraints)
        return sets

    def move(self, sets: WorkingSets, requests: np.ndarray, report: Array) -> None:
        """Get each requested set's kernel values, if it may take a step, and run SMO inside it."""
        moving = requests["steps"].any()
        # A set that is not whole moves many of its rows, and all threads can help to copy those.
        stored = self.gram.stored if moving and self.whole else None
        for own_sets, own_requests, own_report in self._groups(sets, requests, report):
            if moving and stored is None:
                self.write_blocks(own_sets, own_requests)
            self.solve(own_sets, own_requests, own_report, stored)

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

    def solve(
        self, sets: WorkingSets, requests: np.ndarray, report: Array, stored: Stored | None = None
    ) -> None:
        """Run SMO inside each requested set, all of which have blocks."""
        batch, reduction, relaxation = self.batch, costs.REDUCTION, costs.RELAXATION
        if self.whole:  # Exact steps, all the way to the tolerance.
            reduction, relaxation = 0.0, 1.0
        elif self.alternation.local:
            reduction = costs.NEIGHBOURHOOD_REDUCTION
        settings = batch.constraints, reduction, relaxation
        batch.backend.solve_subproblems(batch.variables, sets, requests, *settings, report, stored)
