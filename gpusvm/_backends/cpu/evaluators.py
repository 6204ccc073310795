"""A source of kernel values as its loop takes it, with each thread's memory."""

from collections.abc import Callable

import numpy as np

from ..types import STORED_COST, Computed, Csr, Features, Stored, number_items
from . import CpuBackend, computed, lookup, panels, stored, threads, tiles
from .memory import aligned, flat
from .simd import VECTOR_BYTES
from .work import Work

NO_SUMS = np.empty(0)
NO_INDICES, NO_INDPTR = flat(np.empty(0, np.int32)), flat(np.empty(0, np.int64))


def _run(
    loop: Callable[..., None],
    arguments: Callable[[], tuple[object, ...]],
    work: Work,
    width: int,
    cost: float,
) -> None:
    """Run a loop whose items have `width` targets, and whose values have this `cost`."""
    entries = int(work.jobs["target_count"] @ work.jobs["source_count"])
    items = number_items(work.jobs, width, work.span)
    threads.run(loop, arguments, items, entries * (cost + len(work.weights)))


class Reading:
    """A stored source."""

    width = stored.WIDTH

    def __init__(self, source: Stored) -> None:
        self.source = source._replace(values=flat(source.values))

    def run(self, work: Work, values: np.ndarray | None) -> None:
        """Write the `values` of some work or, if there are none, add its sums."""
        out = NO_SUMS if values is None else values

        def arguments() -> tuple[object, ...]:
            sums = aligned(max(len(work.weights), 1) * stored.COLUMNS, np.dtype(float), np.empty)
            vectors, places = np.empty((2, stored.WIDTH), np.int64)
            return work, out, self.source, stored.Scratch(vectors, places, sums)

        _run(stored.read, arguments, work, self.width, STORED_COST)


def _rows(features: Features, whole: bool) -> panels.Rows:
    """With `whole`, dense rows are given as their codes."""
    matrix = features.codes if whole and features.codes is not None else features.matrix
    shift = features.shift
    if isinstance(matrix, Csr):
        values, indices, indptr = map(flat, (matrix.values, matrix.indices, matrix.indptr))
        return panels.Rows(values, indices, indptr, shift, matrix.shape[1])
    return panels.Rows(flat(matrix), NO_INDICES, NO_INDPTR, shift, matrix.shape[1])


class Computing:
    """A computed source. This holds its arrays, but not the source itself."""

    def __init__(self, source: Computed) -> None:
        self.sparse, self.binary = isinstance(source.left.matrix, Csr), source.binary
        self.dtype, self.cost = source.left.shift.dtype, source.cost(CpuBackend.tuning)
        self.width = panels.VECTORS * VECTOR_BYTES // (1 if self.binary else self.dtype.itemsize)
        whole = source.unit != 0
        tabulated = self.binary and lookup.applies(source)
        kind = int(source.term), int(source.epilogue), self.sparse, whole, tabulated
        self.loop = computed.evaluator(*kind)

        self.nothing = np.empty(0, self.dtype)
        table = lookup.tables(source.scale * source.unit, self.dtype) if tabulated else self.nothing
        self.formula = float(source.scale), int(source.degree), float(source.unit or 1), table
        self.left, self.right = _rows(source.left, whole), _rows(source.right, whole)
        self._idle: list[panels.Scratch] = []  # A loop leaves its scratch fit for the next.

    def _scratch(self) -> panels.Scratch:
        """A thread's floats are one allocation: the tile, three rows as wide, and the panel."""
        left, width, dtype = self.left, self.width, self.dtype
        lines = min(left.width, len(left.values)) + VECTOR_BYTES // left.values.itemsize
        if self.sparse and lines > 1 << 16:  # So many repay a pass, for a closer bound.
            lines = min(lines, width * int(np.diff(left.indptr).max()) + 1)
        tile_end = (tiles.HEIGHT + 1) * width
        panel_start = tile_end + 3 * width
        size = panel_start + lines * width // (dtype.itemsize if self.binary else 1)
        floats = aligned(size, dtype, np.empty)
        floats[: panel_start if self.sparse else size] = 0
        shift, sizes, counts = floats[tile_end:panel_start].reshape(3, width)
        return panels.Scratch(
            panel=floats[panel_start:].view(np.uint8 if self.binary else left.values.dtype),
            lines=np.zeros(left.width, np.int32),
            features=np.empty(lines, np.int32),
            shift=shift,
            sizes=sizes,
            counts=counts.view(np.uint8),
            tile=floats[:tile_end],
        )

    def run(self, work: Work, values: np.ndarray | None) -> None:
        """See `Reading.run`."""
        out = self.nothing if values is None else values
        taken: list[panels.Scratch] = []

        def arguments() -> tuple[object, ...]:
            try:
                taken.append(self._idle.pop())
            except IndexError:
                taken.append(self._scratch())
            return work, out, self.left, self.right, self.formula, taken[-1]

        _run(self.loop, arguments, work, self.width, self.cost)
        self._idle += taken
