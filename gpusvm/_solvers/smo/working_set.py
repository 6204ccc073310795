"""The subproblems of SMO's outer loop: their members, their kernel blocks and their solution."""

import numpy as np

from ..._backends.types import Array, WorkingSets
from ..._kernels.gram import Gram
from ..plan import costs
from .batch import Batch
from .neighbourhoods import Alternation, neighbourhoods
from .sharing import pool_members


def _with_room(gram: Gram, members: Array, rows: Array, blocks: int) -> WorkingSets:
    """Sets of these members, with room for their moves and for so many blocks."""
    xp, size = gram.backend.xp, members.shape[1]
    values = xp.reshape(gram.workspace(blocks * size**2), (blocks, size, size))
    moves = (xp.empty(members.shape, dtype=dtype) for dtype in (xp.int64, xp.float64))
    return WorkingSets(members, rows, values, *moves)


def vacant_sets(gram: Gram, count: int, size: int, *, blocks: bool = True) -> WorkingSets:
    """Sets with no members yet."""
    xp = gram.backend.xp
    members = xp.full((count, size), -1, dtype=xp.int64)
    return _with_room(gram, members, xp.empty(members.shape, dtype=xp.int64), count * blocks)


class Subproblems:
    """Working sets for a batch. If they take its problems `whole`, their members never change."""

    def __init__(self, batch: Batch, gram: Gram, room: float = np.inf, size: int = 0) -> None:
        self.batch, self.gram, tuning = batch, gram, batch.backend.tuning
        size = size or costs.set_size(batch, gram.cost, tuning, room)
        self.whole, self._mark = costs.whole_set(batch) <= size, object()
        if self.whole:
            self.sets = self._shared(*self._everything(batch.sides, size))
        else:
            self.sets = vacant_sets(gram, len(batch), size)
        self._largest = costs.largest_shared_set(batch, tuning, room)
        # Pooling reads the sets on the host, which is a second wait in each step.
        self._pools = batch.copies > 1 and batch.groups == 1 and tuning.cheap_waits
        self._unwritten = np.ones(len(batch), bool)  # of problems that are taken whole
        self.alternation = Alternation()

    def _shared(self, members: Array, rows: Array) -> WorkingSets:
        """Sets of these members, with a block for each run of copies."""
        return _with_room(self.gram, members, rows, len(self.batch) // self.batch.copies)

    def _everything(self, sides: int, size: int) -> tuple[Array, Array]:
        """Members and rows of sets that hold every variable, each in its group's share."""
        batch, backend, xp = self.batch, self.batch.backend, self.batch.backend.xp
        group, slot = np.divmod(np.arange(size), size // batch.groups)
        place, side = np.divmod(slot, sides)
        taken = place < batch.counts[:, None]
        positions = batch.offsets[:-1, None] + place * taken
        members = backend.asarray((positions + (side * batch.offsets[-1] + 1)) * taken - 1)
        rows = xp.take(batch.variables.rows, backend.asarray(positions.ravel()))
        if batch.groups == 2:
            lower = xp.reshape(batch.variables.lower, (-1,))
            below = xp.take(lower, xp.reshape(xp.maximum(members, 0), (-1,))) < 0
            belongs = xp.reshape(below, members.shape) == backend.asarray(group == 1)
            members = xp.where(belongs, members, -1)
        return members, xp.reshape(rows, members.shape)

    def select(self, problems: np.ndarray) -> WorkingSets:
        """The sets, with new members for these problems."""
        if not self.whole:
            batch = self.batch
            batch.backend.select(batch.variables, self.sets, batch.requests(problems), batch.groups)
        return self.sets

    def localised(self, sets: WorkingSets, problems: np.ndarray) -> WorkingSets:
        """Neighbourhoods in place of the selected sets, if it is their turn. This waits."""
        batch = self.batch
        if self.whole or batch.groups > 1 or not self.gram.decays:
            return sets
        self.alternation.advance(batch, sets, problems)
        if not self.alternation.local:
            return sets
        # `select` must find its own members again, each in its bucket.
        members = np.full(sets.members.shape, -1)
        members[problems] = neighbourhoods(batch, self.gram, sets, problems)
        return sets._replace(members=batch.backend.asarray(members), rows=self._rows_of(members))

    def _rows_of(self, members: np.ndarray) -> Array:
        """The members' data rows. A vacant slot gets one of its problem's."""
        batch, xp = self.batch, self.batch.backend.xp
        positions = np.where(members < 0, batch.offsets[:-1, None], members % batch.offsets[-1])
        rows = xp.take(batch.variables.rows, batch.backend.asarray(positions.ravel()))
        return xp.reshape(rows, members.shape)

    def with_blocks(self, sets: WorkingSets, problems: np.ndarray) -> WorkingSets:
        """These problems' sets with their kernel values, pooled if that is cheaper."""
        batch, size = self.batch, sets.members.shape[1]
        if not self.whole:
            pooled, used = self._pool(sets, problems) if self._pools else (sets, None)
            self._write(pooled, problems, used)
            return pooled
        if self.gram.workspace_holds is not self._mark:
            self._unwritten[:] = True
        if len(wanted := problems[self._unwritten[problems]]):  # A warm start may need none.
            used = size - size // batch.groups + batch.counts[:: batch.copies] * batch.sides
            self._write(sets, wanted, used)
            self._unwritten.reshape(-1, batch.copies)[wanted // batch.copies] = False
        return sets

    def _pool(
        self, sets: WorkingSets, problems: np.ndarray
    ) -> tuple[WorkingSets, np.ndarray | None]:
        """Give copies the union of their sets, until they differ. Also each run's used slots."""
        batch, backend = self.batch, self.batch.backend
        (chosen,) = backend.download(sets.members)
        unions = pool_members(batch.offsets, batch.copies, problems, chosen[problems])
        size = 0 if unions is None else -(-unions.shape[1] // costs.GRAIN) * costs.GRAIN
        if unions is None or size > self._largest:
            self._pools = False
            return sets, None
        members = np.full((len(batch), size), -1)
        members[:, : unions.shape[1]] = unions
        used = np.count_nonzero(members[:: batch.copies] >= 0, axis=1)
        return self._shared(backend.asarray(members), self._rows_of(members)), used

    def _write(self, sets: WorkingSets, problems: np.ndarray, used: np.ndarray | None) -> None:
        """Fill these problems' blocks. `used` gives each block's slots, if not all."""
        xp, (count, size) = self.batch.backend.xp, sets.members.shape
        sharers = count // sets.blocks.shape[0]
        numbers, rows = np.unique(problems // sharers), xp.reshape(sets.rows[::sharers, :], (-1,))
        used = None if used is None else used[numbers]
        self.gram.write_blocks(rows, numbers, size, xp.reshape(sets.blocks, (-1,)), used)
        self.gram.workspace_holds = self._mark

    def solve(self, sets: WorkingSets, requests: np.ndarray, report: Array) -> None:
        """Run SMO inside each requested problem's set."""
        reduction = costs.NEIGHBOURHOOD_REDUCTION if self.alternation.local else costs.REDUCTION
        batch, pace = self.batch, (0.0, 1.0) if self.whole else (reduction, costs.RELAXATION)
        batch.backend.solve_subproblems(
            batch.variables, sets, requests, batch.groups, *pace, report
        )
