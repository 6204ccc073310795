"""The subproblems of SMO's outer loop: their size, their members and their solution."""

import math

import numpy as np

from .._backends.types import Array, Tuning, WorkingSets
from .._kernels.gram import Gram
from .batch import Batch
from .problem import Problems
from .sharing import pool_members

LARGEST = 960
"""Larger sets gain nothing unless they take everything. Rows of 1,024 would collide in caches."""

GRAIN = 32
"""A group's share of the slots is a multiple of this: four for each of eight buckets."""

REDUCTION = 0.2
"""A subproblem ends at this share of its first violation: going further is soon undone."""


def largest_shared(batch: Batch | Problems, tuning: Tuning, room: float) -> float:
    """The most slots in sets whose copies share a block, with `room` bytes for the batch."""
    return min(math.sqrt(room / 8 * batch.copies / len(batch)), tuning.largest_set)


def set_size(batch: Batch | Problems, sides: int, cost: float, tuning: Tuning, room: float) -> int:
    """The slots in each working set.

    Larger sets need fewer outer steps and fewer moves, but their blocks cost size² values. So a
    block may cost what an outer step costs anyway: its share of the fixed cost, and a few rows.
    A set that takes everything needs only one block, which its copies share, so that may be
    larger, within `room` bytes for the batch.
    """
    counts, groups, shared = batch.counts, batch.groups, len(batch) // batch.copies

    def worth(blocks: int) -> float:
        values = tuning.step_cost / (blocks * cost) + 12 * float(counts.mean())
        return min(math.sqrt(values) * groups, LARGEST)

    grain, wanted = GRAIN * groups, worth(len(batch))
    everything = int(counts.max()) * sides * groups
    if everything <= min(4 * worth(shared), max(largest_shared(batch, tuning, room), wanted)):
        wanted = everything
    return int(-(-wanted // grain) * grain)


class Subproblems:
    """Working sets for a batch. Where all variables fit in them, they are filled only once.

    The blocks lie in the gram's workspace, so solving another batch overwrites them.
    """

    def __init__(self, batch: Batch, gram: Gram, room: float = np.inf) -> None:
        self.batch, self.gram, tuning = batch, gram, batch.backend.tuning
        xp, sides, counts = batch.backend.xp, batch.variables.linear.shape[0], batch.counts
        size = set_size(batch, sides, gram.cost, tuning, room)
        self.complete, self._filled = counts.max() * sides * batch.groups <= size, False
        if self.complete:
            self.sets = self._sets(*self._everything(sides, size), batch.copies)
        else:
            members = xp.full((len(batch), size), -1, dtype=xp.int64)
            self.sets = self._sets(members, xp.empty(members.shape, dtype=xp.int64), 1)
        self._chosen = self.sets
        self._largest = largest_shared(batch, tuning, room)
        # Pooling reads the sets on the host, and a step waits for a device only once.
        self._pools = batch.copies > 1 and batch.groups == 1 and batch.backend.shares_host_memory

    @property
    def size(self) -> int:
        """The slots in each of the present sets."""
        return int(self.sets.members.shape[1])

    def _sets(self, members: Array, rows: Array, sharers: int) -> WorkingSets:
        """Sets of these members, with a block for each run of `sharers`."""
        xp, (count, size) = self.batch.backend.xp, members.shape
        blocks = xp.reshape(self.gram.workspace(count // sharers * size**2), (-1, size, size))
        moves = (xp.empty(members.shape, dtype=dtype) for dtype in (xp.int64, xp.float64))
        return WorkingSets(members, rows, blocks, *moves)

    def _everything(self, sides: int, size: int) -> tuple[Array, Array]:
        """Members and rows of sets that hold every variable, each in its group's share."""
        batch, backend, xp = self.batch, self.batch.backend, self.batch.backend.xp
        group, slot = np.divmod(np.arange(size), size // batch.groups)
        place, side = np.divmod(slot, sides)
        taken = place < batch.counts[:, None]
        positions = batch.offsets[:-1, None] + place * taken
        members = backend.asarray(np.where(taken, positions + side * batch.offsets[-1], -1))
        rows = xp.take(batch.variables.rows, backend.asarray(positions.ravel()))
        if batch.groups == 2:
            lower = xp.reshape(batch.variables.lower, (-1,))
            below = xp.take(lower, xp.reshape(xp.maximum(members, 0), (-1,))) < 0
            belongs = xp.reshape(below, members.shape) == backend.asarray(group == 1)
            members = xp.where(belongs, members, -1)
        return members, xp.reshape(rows, members.shape)

    def select(self, orders: np.ndarray) -> None:
        """Choose the next working set of each ordered problem."""
        if not self.complete:
            self.sets = self._chosen
            self.batch.backend.select(self.batch.variables, self.sets, orders, self.batch.groups)

    def compute_blocks(self, problems: np.ndarray) -> None:
        """Compute the kernel values within these problems' sets, pooled if that is cheaper."""
        batch = self.batch
        if not self.complete:
            self._write(problems, self._pool(problems) if self._pools else None)
        elif not self._filled:
            variables = batch.counts[:: batch.copies] * batch.variables.linear.shape[0]
            self._write(problems, self.size - self.size // batch.groups + variables)
            self._filled = True

    def _pool(self, problems: np.ndarray) -> np.ndarray | None:
        """Give copies the union of their sets, until they differ. Return each run's used slots."""
        batch, backend, xp = self.batch, self.batch.backend, self.batch.backend.xp
        (chosen,) = backend.download(self.sets.members)
        unions = pool_members(batch.offsets, batch.copies, problems, chosen[problems])
        size = 0 if unions is None else -(-unions.shape[1] // GRAIN) * GRAIN
        if unions is None or size > self._largest:
            self._pools = False
            return None
        members = np.full((len(batch), size), -1)
        members[:, : unions.shape[1]] = unions
        positions = backend.asarray((members % batch.offsets[-1]).ravel())
        rows = xp.reshape(xp.take(batch.variables.rows, positions), members.shape)
        self.sets = self._sets(backend.asarray(members), rows, batch.copies)
        return np.count_nonzero(members[:: batch.copies] >= 0, axis=1)

    def _write(self, problems: np.ndarray, used: np.ndarray | None) -> None:
        """Fill these problems' blocks. `used` gives each block's slots, if not all."""
        xp, sets = self.batch.backend.xp, self.sets
        sharers = len(self.batch) // sets.blocks.shape[0]
        numbers = np.unique(problems // sharers)
        rows = xp.reshape(sets.rows[::sharers, :], (-1,))
        used = None if used is None else used[numbers]
        self.gram.write_blocks(rows, numbers, self.size, xp.reshape(sets.blocks, (-1,)), used)

    def solve(self, orders: np.ndarray) -> Array:
        """Run SMO inside each ordered problem's set. The report stays on the device."""
        batch, reduction = self.batch, 0.0 if self.complete else REDUCTION
        return batch.backend.solve_subproblems(
            batch.variables, self.sets, orders, batch.groups, reduction
        )

    def moves(self) -> tuple[Array, Array]:
        """The last moves, as the sources and weights of products."""
        reshape, sets = self.batch.backend.xp.reshape, self.sets
        return reshape(sets.moved_rows, (-1,)), reshape(sets.moved_by, (1, -1))
