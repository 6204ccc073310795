"""Keeping kernel rows that cost more to compute again than to read."""

from typing import NamedTuple

import numpy as np

from .._backends import Backend
from .._backends.types import JOB, Array, Source, Stored, table
from .gram import Gram, Hint
from .jobs import distinct, grouped, offsets_of, ranges


class Partition(NamedTuple):
    """The classes of one-vs-one, of which each problem uses two. Other fits have only one."""

    of_row: np.ndarray  # (rows,)
    of_problem: np.ndarray  # (problems, classes used by each)

    def of(self, problems: slice | np.ndarray) -> "Partition":
        return Partition(self.of_row, self.of_problem[problems])


class CachedGram(Gram):
    """A kernel matrix that keeps the rows of the sources of its products.

    An entry is one data row against one class of the `Partition`, so a row's values against its
    own class serve all of that class's pairs. Shrinking only reads fewer columns, and never
    reorders anything.

    Nothing is evicted: SMO sweeps its free variables in a cycle, the worst case for any
    recency rule. A full cache keeps what it has, and the other rows are computed each time.
    """

    wants_hints = uses_host = True

    def __init__(
        self, backend: Backend, source: Source, partition: Partition, capacity: int
    ) -> None:
        super().__init__(backend, source)
        xp = backend.xp
        rows = len(partition.of_row)
        self.class_sizes = np.bincount(partition.of_row)
        self.class_starts = offsets_of(self.class_sizes)[:-1]
        members = grouped(partition.of_row)
        column = np.empty(rows, np.int64)  # each row's place in its class
        column[members] = np.arange(rows) - np.repeat(self.class_starts, self.class_sizes)

        self.members = backend.asarray(members)
        self.held = np.zeros((len(self.class_sizes), rows), bool)
        self.used, self.capacity = 0, capacity  # in values
        self.hit_rate = 1.0
        self.store = Stored(
            xp.empty(capacity, dtype=self.dtype),
            xp.empty((rows, len(self.class_sizes)), dtype=xp.int64),
            backend.asarray(partition.of_row),
            backend.asarray(column),
        )

    @staticmethod
    def capacity_within(budget: int, partition: Partition, itemsize: int) -> int:
        """The values that fit in `budget` bytes beside the index of the entries."""
        rows = len(partition.of_row)
        index_bytes = 9 * rows * (int(partition.of_row.max()) + 1)  # a start and a flag for each
        return min((budget - index_bytes) // itemsize, rows * rows)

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
        backend, xp = self.backend, self.backend.xp
        counts = np.where(jobs["target_count"] > 0, jobs["source_count"], 0)
        places = ranges(jobs["source_start"], counts)  # in the list of sources
        job = np.arange(len(jobs)).repeat(counts)
        if hint is None:
            (rows,) = backend.download(sources)
            classes = np.arange(len(self.class_sizes))[:, None]
        else:
            rows, classes = hint.sources, hint.classes.T.take(job, axis=1)
        hits = self._hold(classes * self.held.shape[1] + rows[places])
        if hits.size:
            self.hit_rate = np.count_nonzero(hits) / hits.size

        if hits.all() or not hits.any():
            source = self.store if hits.all() else self.source
            backend.kernel_products(source, targets, sources, weights, jobs, out)
            return
        for source, chosen in ((self.store, hits), (self.source, ~hits)):
            own = jobs.copy()
            own["source_count"] = np.bincount(job[chosen], minlength=len(jobs))
            own["source_start"] = offsets_of(own["source_count"])[:-1]
            index = backend.asarray(places[chosen])
            own_sources, own_weights = xp.take(sources, index), xp.take(weights, index, axis=1)
            backend.kernel_products(source, targets, own_sources, own_weights, own, out)

    def _hold(self, keys: np.ndarray) -> np.ndarray:
        """Compute the missing entries that fit. Return the columns of `keys` that are all held."""
        held = self.held.ravel()
        missing = distinct(keys[~held[keys]])
        classes, rows = np.divmod(missing, self.held.shape[1])
        offsets = self.used + offsets_of(self.class_sizes[classes])
        count = int(offsets[1:].searchsorted(self.capacity, side="right"))
        if count:
            self._fill(rows[:count], classes[:count], offsets[:count])
            held[missing[:count]] = True
            self.used = int(offsets[count])
        return np.asarray(held[keys].all(axis=0))

    def _fill(self, rows: np.ndarray, classes: np.ndarray, starts: np.ndarray) -> None:
        """Compute entries, which come sorted by class."""
        counts = np.bincount(classes)
        (touched,) = counts.nonzero()
        first, count = offsets_of(counts)[touched], counts[touched]
        jobs = table(
            JOB,
            len(touched),
            target_start=first,
            target_count=count,
            source_start=self.class_starts[touched],
            source_count=self.class_sizes[touched],
            out_start=starts[first],
            row_stride=self.class_sizes[touched],
            column_stride=1,
        )
        backend, store = self.backend, self.store
        entries = rows * len(self.class_sizes) + classes
        sent = backend.asarray(np.stack([rows, entries, starts]))  # in one transfer
        self.write_rectangles(sent[0, :], self.members, jobs, store.values)
        backend.scatter(backend.xp.reshape(store.starts, (-1,)), sent[1, :], sent[2, :])
