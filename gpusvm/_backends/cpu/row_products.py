"""The CPU's `LinearMap`: products with listed rows, dense or sparse, summed in float64.

A long list is cut into pieces by its size alone. Each piece has its own sums, which are added in
order, so the number of threads changes no bit.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ..types import Array, Csr, Matrix
from . import row_loops, threads
from .memory import frozen

ENTRY_COST = 40.0
"""The work of one entry of a row, in a kernel tile's multiply-adds. It is bound by memory."""

PIECE_ENTRIES = 1 << 15
"""The fewest entries in a piece of a list."""

ENTRIES_PER_SUM = 4
"""A piece has at least so many entries for each sum of all lists, since those must be added up."""

MOST_PIECES = 32

TILE_BYTES = 1 << 20
"""The dense rows that BLAS is given at once."""

MANY_VECTORS = 4
"""From so many on, BLAS multiplies all dense rows faster than the loops do."""


ALL_ROWS = frozen(np.empty((0, 0), np.int64))


def _added(pieces: np.ndarray) -> np.ndarray:
    return pieces[:, 0] if pieces.shape[1] == 1 else np.asarray(pieces.sum(axis=1))


def _with_blas(work: Callable[[int], None], items: int, cost: float) -> None:
    """Work on so many items, on our threads if that pays. BLAS's own would fight with them."""
    with threads.serial_blas(cost):
        if cost > 2 * threads.THREAD_COST:
            threads.each(work, range(items))
        else:
            for item in range(items):
                work(item)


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
        values, indices, indptr = map(frozen, arrays)
        self.entries = len(values)
        self.matrix = row_loops.Rows(values, indices, indptr, self.width)

    def _entries_in(self, length: int) -> float:
        return length * (self.entries / self.height + 4)

    def _pieces(self, count: int, length: int, sums: int = 0) -> int:
        """Of each of `count` lists, if each piece needs so many sums of its own."""
        affordable = self._entries_in(length) / max(PIECE_ENTRIES, ENTRIES_PER_SUM * count * sums)
        wanted = max(int(min(affordable, MOST_PIECES / count)), 1)
        return 1 << wanted.bit_length() - 1  # A power of two suits most counts of threads.

    def _run(
        self, loop: Callable[..., None], rows: np.ndarray | None, pieces: int, *arguments: Array
    ) -> None:
        """Run a loop whose items are the pieces of each list. The last argument is its result."""
        count, length = len(arguments[-1]), self.height if rows is None else rows.shape[1]
        given = self.matrix, ALL_ROWS if rows is None else frozen(rows), pieces, *arguments
        cost = ENTRY_COST * count * self._entries_in(length)
        threads.run(loop, lambda: given, count * pieces, cost)

    def _tiles(self, length: int, piece: int, pieces: int) -> Iterator[slice]:
        first, end = length * piece // pieces, length * (piece + 1) // pieces
        step = max(TILE_BYTES // (8 * self.width), 256)
        return (slice(start, min(start + step, end)) for start in range(first, end, step))

    def dots(self, vectors: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        count, length = len(vectors), self.height if rows is None else rows.shape[1]
        out, dense = np.empty((count, length)), self.dense
        if dense is None or rows is not None or count < MANY_VECTORS:
            self._run(row_loops.dots, rows, self._pieces(count, length), frozen(vectors), out)
            return out
        pieces, columns = self._pieces(1, length), vectors[:, : self.width].T.copy()

        def multiply(piece: int) -> None:
            for tile in self._tiles(length, piece, pieces):
                out[:, tile] = (dense[tile].astype(np.float64, copy=False) @ columns).T

        _with_blas(multiply, pieces, 4.0 * out.size * self.width)
        return out

    def sums(
        self, weights: np.ndarray, rows: np.ndarray | None, width: int, squared: bool = False
    ) -> np.ndarray:
        pieces = self._pieces(len(weights), weights.shape[1], width)
        out = np.empty((len(weights), pieces, width))
        self._run(row_loops.sums, rows, pieces, frozen(weights), squared, out)
        return _added(out)

    def sums_of_dots(
        self, vectors: np.ndarray, rows: np.ndarray, factors: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        count, width = vectors.shape
        pieces = self._pieces(len(weights), weights.shape[1], width)
        out = np.empty((count, pieces, width))
        arguments = frozen(vectors), frozen(factors), weights, out
        self._run(row_loops.sums_of_dots, rows, pieces, *arguments)
        return _added(out)

    def outer_sums(self, weights: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        (count, length), width = weights.shape, self.width
        pieces = self._pieces(count, min(length * 16, self.height), width**2)
        out = np.zeros((count, pieces, width, width))
        if (dense := self.dense) is None:
            flat = out.reshape(count, pieces, -1)
            self._run(row_loops.outer_sums, rows, pieces, frozen(weights), flat)
            lower = _added(out)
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

        _with_blas(multiply, count * pieces, weights.size * width * (ENTRY_COST + width))
        return _added(out)
