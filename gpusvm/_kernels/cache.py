"""Keeping kernel rows that cost more to compute again than to read."""

from typing import NamedTuple

import numpy as np

from .._backends import Backend
from .._backends.types import JOB, Array, Computed, Stored, table
from .gram import Gram


class Partition(NamedTuple):
    """The data rows cut into blocks, such that each problem draws on only a few of them."""

    of_row: np.ndarray  # (rows,)
    of_problem: np.ndarray  # (problems, blocks used by each)


class CachedGram(Gram):
    """A kernel matrix that remembers the rows of variables that moved.

    An entry is one data row against one block. In one-vs-one the blocks are the classes, so a
    row's values against its own class serve all of that class's pairs. Shrinking only reads
    fewer columns, and never reorders anything.

    Nothing is evicted: SMO sweeps its free variables in a cycle, the worst case for any
    recency rule. When the cache is full it is dropped, and products are computed directly.
    """

    def __init__(self, backend: Backend, source: Computed, blocks: Partition, budget: int) -> None:
        super().__init__(backend, source)
        xp, rows = backend.xp, len(blocks.of_row)
        self.widths = np.bincount(blocks.of_row)
        self.firsts = np.cumsum(self.widths) - self.widths
        members = np.argsort(blocks.of_row, kind="stable")
        column = np.empty(rows, np.int64)
        column[members] = np.arange(rows) - np.repeat(self.firsts, self.widths)

        self.members = backend.asarray(members)
        self.held = np.zeros((len(self.widths), rows), bool)
        self.used = 0
        self.capacity = min((budget - 9 * self.held.size) // self.dtype.itemsize, rows * rows)
        self.store: Stored | None = None
        if self.capacity > 0:
            self.store = Stored(
                xp.empty(self.capacity, dtype=self.dtype),
                xp.empty((rows, len(self.widths)), dtype=xp.int64),
                backend.asarray(blocks.of_row),
                backend.asarray(column),
            )
        self.follows_moves = self.store is not None

    @property
    def product_cost(self) -> float:
        return (self.store or self.source).cost

    def expect(self, rows: np.ndarray, blocks: np.ndarray | None = None) -> None:
        if self.store is None:
            return
        blocks = np.arange(len(self.widths)) if blocks is None else blocks
        keys = (blocks * self.held.shape[1] + rows[:, None]).ravel()
        missing = np.unique(keys[~self.held.ravel()[keys]])
        if not missing.size:
            return
        block, row = np.divmod(missing, self.held.shape[1])
        ends = self.used + np.cumsum(self.widths[block])
        if ends[-1] > self.capacity:
            self.store, self.follows_moves = None, False
            return
        self.held[block, row], self.used = True, ends[-1]
        self._fill(self.store, row, block, ends - self.widths[block])

    def _fill(self, store: Stored, row: np.ndarray, block: np.ndarray, starts: np.ndarray) -> None:
        """Compute entries, which come sorted by block."""
        touched, first, count = np.unique(block, return_index=True, return_counts=True)
        jobs = table(
            JOB,
            len(touched),
            target_start=first,
            target_count=count,
            source_start=self.firsts[touched],
            source_count=self.widths[touched],
            out_start=starts[first],
            row_stride=self.widths[touched],
            column_stride=1,
        )
        sent = self.backend.asarray(np.stack([row, row * len(self.widths) + block, starts]))
        self.write_tiles(sent[0, :], self.members, jobs, store.values)
        self.backend.scatter(self.backend.xp.reshape(store.starts, (-1,)), sent[1, :], sent[2, :])

    def add_products(
        self, targets: Array, sources: Array, weights: Array, jobs: np.ndarray, out: Array
    ) -> None:
        self.backend.products(self.store or self.source, targets, sources, weights, jobs, out)
