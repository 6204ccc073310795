"""The CPU's `LinearMap`: products with listed rows, dense or sparse, summed in float64.

A long list is cut into pieces by its size alone. Each piece has its own sums, which are added in
order, so the number of threads changes no bit.
"""

import threading
from collections.abc import Callable, Iterator

import numpy as np

from ..types import Csr, Matrix
from . import row_loops, threads

ENTRY_COST = 20.0
"""The work of one entry of a row, in a kernel tile's multiply-adds. It is bound by memory."""

PIECE_ENTRIES = 1 << 16
"""The fewest entries in a piece of a list."""

ENTRIES_PER_SUM = 8
"""A piece has at least so many entries for each of its own sums, which must be added up."""

MOST_PIECES = 64

TILE_BYTES = 1 << 20
"""The dense rows that BLAS is given at once."""

MANY_VECTORS = 4
"""From so many on, BLAS multiplies all dense rows faster than the loops do."""


def _frozen(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """A contiguous read-only view. Numba would compile again for each mix of writable inputs."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _in_threads(work: Callable[[int], None], items: int, cost: float) -> None:
    """`threads.run` for a Python function that spends its time in BLAS."""

    lock = threading.Lock()

    def loop(queue: np.ndarray) -> None:
        while True:
            with lock:
                item = int(queue[0])
                queue[0] += 1
            if item >= queue[1]:
                return
            work(item)

    with threads.serial_blas(cost):
        threads.run(loop, tuple, items, cost)


class CpuMap:
    """See `LinearMap` for the contract of each method."""

    def __init__(self, matrix: Matrix) -> None:
        self.height: int = matrix.shape[0]
        self.width: int = matrix.shape[1]
        if isinstance(matrix, Csr):
            self.dense = None
            arrays = matrix.values, matrix.indices, matrix.indptr
        else:
            self.dense = np.ascontiguousarray(matrix)
            arrays = self.dense.reshape(-1), np.empty(0, np.int32), np.empty(0, np.int64)
        values, indices, indptr = map(_frozen, arrays)
        self.entries = len(values)
        self.matrix = row_loops.Rows(values, indices, indptr, self.width)

    def _entries_in(self, length: int) -> float:
        return length * (self.entries / self.height + 4)

    def _pieces(self, length: int, sums: int = 0) -> int:
        least = max(PIECE_ENTRIES, ENTRIES_PER_SUM * sums)
        wanted = int(np.clip(self._entries_in(length) // least, 1, MOST_PIECES))
        return 1 << wanted.bit_length() - 1  # A power of two suits most counts of threads.

    def _run(
        self, loop: Callable[..., None], rows: np.ndarray | None, pieces: int, *arrays: np.ndarray
    ) -> None:
        """Run a loop whose items are the pieces of each list. The last array is its result."""
        *given, out = arrays
        count = len(given[0])
        listed = _frozen(np.empty((0, 0), np.int64) if rows is None else rows)
        arguments = self.matrix, listed, pieces, *(_frozen(a, np.float64) for a in given), out
        cost = ENTRY_COST * count * self._entries_in(listed.shape[1] or self.height)
        threads.run(loop, lambda: arguments, count * pieces, cost)

    def _tiles(self, length: int, piece: int, pieces: int) -> Iterator[slice]:
        first, end = length * piece // pieces, length * (piece + 1) // pieces
        step = max(TILE_BYTES // (8 * self.width), 256)
        return (slice(start, min(start + step, end)) for start in range(first, end, step))

    def dots(self, vectors: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        length = self.height if rows is None else rows.shape[1]
        out = np.empty((len(vectors), length))
        pieces, dense = self._pieces(length), self.dense
        if dense is None or rows is not None or len(vectors) < MANY_VECTORS:
            self._run(row_loops.dots, rows, pieces, vectors, out)
            return out

        def multiply(piece: int) -> None:
            for tile in self._tiles(length, piece, pieces):
                np.matmul(vectors[:, : self.width], dense[tile].T, out=out[:, tile])

        _in_threads(multiply, pieces, 4.0 * out.size * self.width)
        return out

    def sums(
        self, weights: np.ndarray, rows: np.ndarray | None, width: int, squared: bool = False
    ) -> np.ndarray:
        count, length = weights.shape
        pieces = max(self._pieces(length, width) // count, 1)
        out = np.empty((count, pieces, width))
        self._run(row_loops.squares if squared else row_loops.sums, rows, pieces, weights, out)
        return out[:, 0] if pieces == 1 else out.sum(axis=1)

    def outer_sums(self, weights: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        (count, length), width = weights.shape, self.width
        pieces = max(self._pieces(length * min(width, 16), width**2) // count, 1)
        pieces = min(pieces, max(self.entries // (8 * count * width**2), 1))
        out = np.zeros((count, pieces, width, width))
        if (dense := self.dense) is None:
            self._run(row_loops.outer_sums, rows, pieces, weights, out.reshape(count, pieces, -1))
            lower = out.sum(axis=1)
            return np.asarray(lower + np.tril(lower, -1).mT)

        def multiply(item: int) -> None:
            number, piece = divmod(item, pieces)
            for tile in self._tiles(length, piece, pieces):
                (kept,) = weights[number, tile].nonzero()
                kept += tile.start
                scaled = dense.take(kept if rows is None else rows[number, kept], axis=0)
                scaled = scaled.astype(np.float64, copy=False)
                scaled *= np.sqrt(weights[number, kept])[:, None]
                out[number, piece] += scaled.T @ scaled

        _in_threads(multiply, count * pieces, weights.size * width * (ENTRY_COST + width))
        return np.asarray(out.sum(axis=1))
