"""Keeping kernel rows that cost more to compute again than to read."""

from typing import NamedTuple

import numpy as np

from .._backends import Backend
from .._backends.types import JOB, Array, Source, Stored, table
from .gram import Gram, Hint
from .jobs import grouped, ranges


class Partition(NamedTuple):
    """The data rows cut into parts, such that each problem draws on only a few of them."""

    of_row: np.ndarray  # (rows,)
    of_problem: np.ndarray  # (problems, parts used by each)

    def of(self, problems: slice | np.ndarray) -> "Partition":
        return Partition(self.of_row, self.of_problem[problems])


class CachedGram(Gram):
    """A kernel matrix that keeps the rows of the sources of its products.

    An entry is one data row against one part. In one-vs-one the parts are the classes, so a
    row's values against its own class serve all of that class's pairs. Shrinking only reads
    fewer columns, and never reorders anything.

    Nothing is evicted: SMO sweeps its free variables in a cycle, the worst case for any
    recency rule. A full cache keeps what it has, and the other rows are computed each time.
    """

    wants_hints = uses_host = True

    def __init__(
        self, backend: Backend, source: Source, partition: Partition, capacity: int
    ) -> None:
        super().__init__(backend, source)
        xp, rows = backend.xp, len(partition.of_row)
        self.widths = np.bincount(partition.of_row)
        self.firsts = np.cumsum(self.widths) - self.widths
        members = grouped(partition.of_row)
        column = np.empty(rows, np.int64)
        column[members] = np.arange(rows) - np.repeat(self.firsts, self.widths)

        self.members = backend.asarray(members)
        self.held = np.zeros((len(self.widths), rows), bool)
        self.used, self.capacity, self.hit_rate = 0, capacity, 1.0
        self.store = Stored(
            xp.empty(capacity, dtype=self.dtype),
            xp.empty((rows, len(self.widths)), dtype=xp.int64),
            backend.asarray(partition.of_row),
            backend.asarray(column),
        )

    @staticmethod
    def capacity_within(budget: int, partition: Partition, itemsize: int) -> int:
        """The values that fit in `budget` bytes beside the index of the entries."""
        rows = len(partition.of_row)
        return min((budget - 9 * rows * (int(partition.of_row.max()) + 1)) // itemsize, rows * rows)

    @property
    def product_cost(self) -> float:
        reading = self.store.cost(self.backend.tuning)
        return self.hit_rate * reading + (1 - self.hit_rate) * self.cost

    def add_products(
        self,
        targets: Array,
        sources: Array,
        weights: Array,
        jobs: np.ndarray,
        out: Array,
        hint: Hint | None = None,
    ) -> None:
        counts = jobs["source_count"] * (jobs["target_count"] > 0)
        terms, job = ranges(jobs["source_start"], counts), np.arange(len(jobs)).repeat(counts)
        rows, parts = hint or (self.backend.download(sources)[0], None)
        parts = np.arange(len(self.widths)) if parts is None else parts[job]
        hits = self._hold(parts * self.held.shape[1] + rows[terms, None])
        self.hit_rate = float(hits.mean()) if hits.size else self.hit_rate

        def add(source: Source, chosen: np.ndarray) -> None:
            own, take = jobs.copy(), self.backend.xp.take
            own["source_count"] = np.bincount(job[chosen], minlength=len(jobs))
            own["source_start"] = own["source_count"].cumsum() - own["source_count"]
            index = self.backend.asarray(terms[chosen])
            operands = take(sources, index), take(weights, index, axis=1)
            self.backend.kernel_products(source, targets, *operands, own, out)

        if hits.all() or not hits.any():
            source = self.store if hits.all() else self.source
            self.backend.kernel_products(source, targets, sources, weights, jobs, out)
        else:
            add(self.store, hits)
            add(self.source, ~hits)

    def _hold(self, keys: np.ndarray) -> np.ndarray:
        """Compute the missing entries that fit. Return which rows of `keys` are then all held."""
        held, rows = self.held.ravel(), self.held.shape[1]
        missing = np.unique(keys[~held[keys]])
        part, row = np.divmod(missing, rows)
        ends = self.used + np.cumsum(self.widths[part])
        if count := int(np.searchsorted(ends, self.capacity, side="right")):
            part, row, ends = part[:count], row[:count], ends[:count]
            self._fill(row, part, ends - self.widths[part])
            held[missing[:count]], self.used = True, int(ends[-1])
        return np.asarray(held[keys].all(axis=1))

    def _fill(self, row: np.ndarray, part: np.ndarray, starts: np.ndarray) -> None:
        """Compute entries, which come sorted by part."""
        touched, first, count = np.unique(part, return_index=True, return_counts=True)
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
        backend, store = self.backend, self.store
        sent = backend.asarray(np.stack([row, row * len(self.widths) + part, starts]))
        self.write_rectangles(sent[0, :], self.members, jobs, store.values)
        backend.scatter(backend.xp.reshape(store.starts, (-1,)), sent[1, :], sent[2, :])
