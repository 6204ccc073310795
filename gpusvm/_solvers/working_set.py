"""The subproblems of SMO's outer loop: their size, their members and their solution."""

import math

import numpy as np

from .._backends.types import Array, Tuning, WorkingSets
from .._kernels.gram import Gram
from .batch import Batch
from .problem import Problems

LARGEST = 960
"""Larger sets gain nothing unless they take everything. Rows of 1,024 would collide in caches."""

GRAIN = 32
"""A group's share of the slots is a multiple of this: four for each of eight buckets."""

REDUCTION = 0.2
"""A subproblem ends at this share of its first violation: going further is soon undone."""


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
    affordable = max((room / (8 * shared)) ** 0.5, wanted)
    if everything <= min(4 * worth(shared), tuning.largest_set, affordable):
        wanted = everything
    return int(-(-wanted // grain) * grain)


class Subproblems:
    """Working sets for a batch. Where all variables fit in them, they are filled only once.

    The blocks lie in the gram's workspace, so solving another batch overwrites them.
    """

    def __init__(self, batch: Batch, gram: Gram, room: float = np.inf) -> None:
        self.batch, self.gram = batch, gram
        xp, sides, counts = batch.backend.xp, batch.variables.linear.shape[0], batch.counts
        self.size = set_size(batch, sides, gram.cost, batch.backend.tuning, room)
        self.complete = counts.max() * sides * batch.groups <= self.size
        shape = (len(batch), self.size)
        if self.complete:
            members, rows = self._everything(sides)
        else:
            members, rows = xp.full(shape, -1, dtype=xp.int64), xp.empty(shape, dtype=xp.int64)
        blocks = len(batch) // batch.copies if self.complete else len(batch)
        self._blocks, self._filled = gram.workspace(blocks * self.size**2), False
        self.sets = WorkingSets(
            members,
            rows,
            blocks=xp.reshape(self._blocks, (blocks, self.size, self.size)),
            moved_rows=xp.empty(shape, dtype=xp.int64),
            moved_by=xp.empty(shape, dtype=xp.float64),
        )
        self._rows, self.sources = xp.reshape(rows, (-1,)), xp.reshape(self.sets.moved_rows, (-1,))
        self.weights = xp.reshape(self.sets.moved_by, (1, -1))

    def _everything(self, sides: int) -> tuple[Array, Array]:
        """Members and rows of sets that hold every variable, each in its group's share."""
        batch, backend, xp = self.batch, self.batch.backend, self.batch.backend.xp
        group, slot = np.divmod(np.arange(self.size), self.size // batch.groups)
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
            self.batch.backend.select(self.batch.variables, self.sets, orders, self.batch.groups)

    def compute_blocks(self, problems: np.ndarray) -> None:
        """Compute the kernel values within these problems' sets."""
        if not self.complete:
            self.gram.write_blocks(self._rows, problems, self.size, self._blocks)
        elif not self._filled:
            batch, xp, self._filled = self.batch, self.batch.backend.xp, True
            runs = np.unique(problems // batch.copies)
            variables = batch.counts[runs * batch.copies] * batch.variables.linear.shape[0]
            used = self.size - self.size // batch.groups + variables
            rows = xp.reshape(self.sets.rows[:: batch.copies, :], (-1,), copy=True)
            self.gram.write_blocks(rows, runs, self.size, self._blocks, used)

    def solve(self, orders: np.ndarray) -> Array:
        """Run SMO inside each ordered problem's set. The report stays on the device."""
        batch, reduction = self.batch, 0.0 if self.complete else REDUCTION
        return batch.backend.solve_subproblems(
            batch.variables, self.sets, orders, batch.groups, reduction
        )
