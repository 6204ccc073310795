"""The kernel matrix of the training rows, as the solvers see it: by the piece."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._backends import Backend
from .._backends.types import Array, Csr, DType, Epilogue, Source, Stored, whole_job
from .jobs import block_jobs, product_jobs
from .layout import spans

NARROWEST = 16
"""A block of fewer rows takes no less time."""


class Hint(NamedTuple):
    """What the host knows of a product. It saves a cache a wait, and the unused classes."""

    sources: np.ndarray  # a copy of the list of sources
    classes: np.ndarray  # (jobs, k): those of the `Partition` that hold each job's targets


class Values(NamedTuple):
    """How a subproblem gets its kernel values."""

    cost: float | None  # of computing one; None if all are stored
    by_row: bool = False  # whether they may be fetched a row at a time: see `Backend.solve_whole`


STORED_VALUES = Values(None, by_row=True)


class Workspace:
    """Memory for blocks that its users share, since clearing it costs as much as filling it."""

    def __init__(self, backend: Backend, dtype: np.dtype) -> None:
        self.backend, self.dtype = backend, dtype
        self._values: Array | None = None

    def blocks(self, count: int, size: int) -> Array:
        """(count, size, size), with whatever was left there."""
        needed = count * size**2
        if self._values is None or self._values.shape[0] < needed:
            self.release()  # before the new is taken
            self._values = self.backend.zeros(needed, self.dtype)
        return self.backend.xp.reshape(self._values[:needed], (count, size, size))

    def release(self) -> None:
        """Give the memory back until it is next needed."""
        self._values = None


class Gram:
    """Blocks and products of a kernel matrix whose values come straight from a source."""

    wants_hints = False
    """Whether `add_products` gains by a `Hint`."""

    uses_host = False
    """Whether blocks or products need the host to know their rows."""

    decays = False
    """Whether a value is known to fall with the distance between its rows."""

    def __init__(self, backend: Backend, source: Source, dtype: DType = np.float64) -> None:
        """`dtype` is that in which a stored source's blocks are wanted."""
        self.backend, self.source = backend, source
        self.dtype = np.dtype(dtype) if isinstance(source, Stored) else source.left.shift.dtype
        self.cost = source.cost(backend.tuning)
        self.decays = not isinstance(source, Stored) and source.epilogue is Epilogue.EXP2
        # Whether one triangle of a block is computed and mirrored: see `block_jobs`.
        # A micro-panel of binary rows is wider than a band, so most of it would be empty.
        self.mirrors = not (isinstance(source, Stored) or source.binary)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.backend, self.dtype)

    @property
    def values(self) -> Values:
        if self.uses_host:
            return Values(self.cost)
        if isinstance(self.source, Stored):
            return STORED_VALUES
        return Values(self.cost, by_row=not isinstance(self.source.left.matrix, Csr))

    @property
    def product_cost(self) -> float:
        """The work for one value in `add_products`."""
        return self.cost

    def write_rectangles(
        self, targets: Array, sources: Array, jobs: np.ndarray, out: Array
    ) -> None:
        """See `Backend.kernel_blocks`."""
        self.backend.kernel_blocks(self.source, targets, sources, jobs, out)

    def write_blocks(
        self, rows: Array, runs: np.ndarray, size: int, out: Array, used: np.ndarray | None = None
    ) -> None:
        """Write each of these runs of `size` rows against itself, as that square of `out`.

        Given `used`, only so many of each run's rows are computed.
        """
        band = self.backend.tuning.band if self.mirrors else 0
        self.write_rectangles(rows, rows, block_jobs(runs, size, used, band=band), out)

    def add_products(
        self,
        targets: Array,
        sources: Array,
        weights: Array,
        jobs: np.ndarray,
        out: Array,
        hint: Hint | None = None,
    ) -> None:
        """See `Backend.kernel_products`."""
        self.backend.kernel_products(self.source, targets, sources, weights, jobs, out)

    def sample_product(self, rows: int) -> float:
        """Compute a product of a few milliseconds and wait for it. Return its multiply-adds."""
        xp = self.backend.xp
        values = 10 * self.backend.tuning.step_cost / self.cost
        sources = max(min(int(values**0.5 / 2), rows), 1)
        targets = min(4 * sources, rows)
        index = xp.arange(targets, dtype=xp.int64)
        weights, out = xp.ones((1, sources)), xp.zeros(targets)
        jobs = product_jobs(0, targets, 0, np.array([sources]))
        self.add_products(index, index[:sources], weights, jobs, out)
        self.backend.download(out)
        return targets * sources * self.cost

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        """Each of these rows' value against itself, on the host."""
        backend, xp, size = self.backend, self.backend.xp, NARROWEST
        found = np.empty(len(rows))
        for span in spans(len(rows), 8 * size, backend.tuning.tile_bytes):
            count = span.stop - span.start
            runs = np.arange(-(-count // size))
            padded = backend.asarray(np.resize(rows[span], len(runs) * size))
            out = xp.empty(len(runs) * size * size, dtype=self.dtype)
            self.write_rectangles(padded, padded, block_jobs(runs, size), out)
            values = xp.reshape(out, (len(runs), size * size))[:, :: size + 1]
            found[span] = backend.download(xp.reshape(values, (-1,)))[0][:count]
        return found

    def matrix(self, targets: Array, sources: Array) -> Array:
        """The kernel between two lists of rows, with a row for each source."""
        xp = self.backend.xp
        height, width = sources.shape[0], targets.shape[0]
        out = xp.empty(height * width, dtype=self.dtype)
        if targets is sources:
            self.write_blocks(targets, np.zeros(1, np.int64), height, out)
        else:
            self.write_rectangles(targets, sources, whole_job(width, height), out)
        return xp.reshape(out, (height, width))


class MatrixGram(Gram):
    """All of another's values, computed once and stored with the rows in this `order`."""

    def __init__(self, gram: Gram, order: np.ndarray) -> None:
        backend = gram.backend
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        rows, place = backend.asarray(order), backend.asarray(places)
        values = backend.xp.reshape(gram.matrix(rows, rows), (-1,))
        source = Stored(values, place[:, None] * len(order), 0 * place, place)
        super().__init__(backend, source, gram.dtype)
        self.decays = gram.decays


def _flat(backend: Backend, matrix: Array) -> tuple[Array, int, int]:
    """A matrix's values on the device, and the steps between its rows and between its columns."""
    xp, (height, width) = backend.xp, matrix.shape
    if matrix.flags.f_contiguous:
        return xp.reshape(backend.asarray(matrix.T), (-1,)), 1, height
    placed = backend.asarray(matrix)
    size = placed.dtype.itemsize
    if placed.flags.c_contiguous or any(step < 0 or step % size for step in placed.strides):
        return xp.reshape(placed, (-1,)), width, 1
    # It is still the caller's strided view, which may be too large to copy.
    down, across = (step // size for step in placed.strides)
    extent = (height - 1) * down + (width - 1) * across + 1
    return np.lib.stride_tricks.as_strided(placed, (extent,), (size,)), down, across


def stored(backend: Backend, matrix: Array) -> Stored:
    """K(t, s) = matrix[t, s]. Nothing is copied that the backend can read where it lies."""
    xp, (height, width) = backend.xp, matrix.shape
    values, target_step, source_step = _flat(backend, matrix)
    return Stored(
        values,
        starts=xp.reshape(xp.arange(width, dtype=xp.int64) * source_step, (width, 1)),
        block=xp.zeros(height, dtype=xp.int64),
        column=xp.arange(height, dtype=xp.int64) * target_step,
    )


class PiecewiseGram(Gram):
    """A kernel matrix too large to hold, whose pieces a Python function computes on demand."""

    uses_host = True

    def __init__(
        self, backend: Backend, piece: Callable[[np.ndarray, np.ndarray], Array], budget: int
    ) -> None:
        self.backend, self.piece, self.budget = backend, piece, budget
        self.dtype = np.dtype(float)
        self.cost = 1000.0  # a guess
        self.mirrors = False

    def _pieces(
        self, targets: Array, sources: Array, jobs: np.ndarray
    ) -> Iterator[tuple[Stored, Array, Array, slice, np.ndarray]]:
        """Each piece's values, its own numbering of targets and sources, and its job."""
        xp = self.backend.xp
        target_rows, source_rows = self.backend.download(targets, sources)
        for job in jobs[jobs["source_count"] > 0]:
            columns = slice(job["source_start"], job["source_start"] + job["source_count"])
            rows = target_rows[job["target_start"] :]
            for span in spans(job["target_count"], 8 * job["source_count"], self.budget):
                values = self.piece(rows[span], source_rows[columns])
                own = np.array([job])
                own["target_start"] = own["source_start"] = 0
                own["target_count"] = span.stop - span.start
                own["out_start"] += span.start * job["row_stride"]
                down, across = (xp.arange(size, dtype=xp.int64) for size in values.shape)
                yield stored(self.backend, values), down, across, columns, own

    def write_rectangles(
        self, targets: Array, sources: Array, jobs: np.ndarray, out: Array
    ) -> None:
        for source, down, across, _, job in self._pieces(targets, sources, jobs):
            self.backend.kernel_blocks(source, down, across, job, out)

    def add_products(
        self,
        targets: Array,
        sources: Array,
        weights: Array,
        jobs: np.ndarray,
        out: Array,
        hint: Hint | None = None,
    ) -> None:
        for source, down, across, columns, job in self._pieces(targets, sources, jobs):
            self.backend.kernel_products(source, down, across, weights[:, columns], job, out)
