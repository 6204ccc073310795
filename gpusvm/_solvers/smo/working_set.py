"""The subproblems of SMO's outer loop: their members, their kernel blocks and their solution."""

import numpy as np

from ..._backends.types import Array, WorkingSets
from ..._kernels.gram import Gram
from ..plan import costs
from ..plan.planner import Plan
from .batch import Batch
from .neighbourhoods import Alternation


class Subproblems:
    """Working sets for a batch. If they take its problems `whole`, their members never change."""

    def __init__(self, batch: Batch, gram: Gram, plan: Plan, size: int = 0) -> None:
        self.batch, self.gram, xp = batch, gram, batch.backend.xp
        size = size or costs.set_size(batch, gram.cost, batch.backend.tuning, plan.block_bytes)
        self.whole = costs.whole_set(batch) <= size
        self.alternation = Alternation(0 if self.whole else plan.neighbourhoods)

        shape = len(batch), size
        if self.whole:
            members, rows = self._everything(batch.sides, size)
        else:
            members, rows = xp.full(shape, -1, dtype=xp.int64), xp.empty(shape, dtype=xp.int64)
        self._sharers = batch.folds if self.whole else 1  # of each block
        self.sets = WorkingSets(
            members=members,
            rows=rows,
            blocks=gram.workspace.blocks(len(batch) // self._sharers, size),
            moved_rows=xp.empty(shape, dtype=xp.int64),
            moved_by=xp.empty(shape, dtype=xp.float64),
        )
        self._name = object()  # The workspace must not keep `self` alive.
        self._written = np.zeros(len(batch) // self._sharers, bool)  # of whole problems' blocks

    def _everything(self, sides: int, size: int) -> tuple[Array, Array]:
        """Members and rows of sets that hold every variable, each in its constraint's share."""
        batch, backend, xp = self.batch, self.batch.backend, self.batch.backend.xp
        constraint, slot = np.divmod(np.arange(size), size // batch.constraints)
        place, side = np.divmod(slot, sides)
        taken = place < batch.counts[:, None]
        positions = batch.offsets[:-1, None] + np.where(taken, place, 0)
        members = backend.asarray(np.where(taken, side * batch.offsets[-1] + positions, -1))
        rows = xp.take(batch.variables.rows, backend.asarray(positions.ravel()))
        if batch.constraints == 2:
            lower = xp.reshape(batch.variables.lower, (-1,))
            below = xp.take(lower, xp.reshape(xp.maximum(members, 0), (-1,))) < 0
            belongs = xp.reshape(below, members.shape) == backend.asarray(constraint == 1)
            members = xp.where(belongs, members, -1)
        return members, xp.reshape(rows, members.shape)

    def select(self, problems: np.ndarray) -> WorkingSets:
        """The global sets, with new members for these problems."""
        if not self.whole:
            batch = self.batch
            batch.backend.select(
                batch.variables, self.sets, batch.requests(problems), batch.constraints
            )
        return self.sets

    def write_blocks(self, sets: WorkingSets, problems: np.ndarray) -> None:
        """Fill in these problems' kernel values. Those of a whole problem are computed once."""
        batch, xp, size = self.batch, self.batch.backend.xp, sets.members.shape[1]
        if not self.gram.workspace.claim(self._name):
            self._written[:] = False
        blocks, used = problems, None
        if self.whole:
            blocks = np.unique(problems // self._sharers)
            blocks = blocks[~self._written[blocks]]
            self._written[blocks] = True
            last_share = size - size // batch.constraints
            used = last_share + batch.counts[blocks * self._sharers] * batch.sides
        if len(blocks):
            rows = xp.reshape(sets.rows[:: self._sharers, :], (-1,))
            self.gram.write_blocks(rows, blocks, size, xp.reshape(sets.blocks, (-1,)), used)

    def solve(self, sets: WorkingSets, requests: np.ndarray, report: Array) -> None:
        """Run SMO inside each requested problem's set."""
        batch, reduction, relaxation = self.batch, costs.REDUCTION, costs.RELAXATION
        if self.whole:  # Exact steps, all the way to the tolerance.
            reduction, relaxation = 0.0, 1.0
        elif self.alternation.local:
            reduction = costs.NEIGHBOURHOOD_REDUCTION
        batch.backend.solve_subproblems(
            batch.variables, sets, requests, batch.constraints, reduction, relaxation, report
        )
