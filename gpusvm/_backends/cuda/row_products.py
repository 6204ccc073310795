"""The `LinearMap` of a GPU. Every product takes all rows, and those not listed weigh nothing.

Sparse rows are kept a second time, by columns, so that no sum needs an atomic.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from ..types import Array, Csr, Matrix
from .launch import C_NAMES, ceil_div

if TYPE_CHECKING:
    from .backend import CudaBackend

THREADS, WARP = 256, 32


class CudaMap:
    """See `LinearMap` for the contract of each method."""

    def __init__(self, backend: CudaBackend, matrix: Matrix) -> None:
        self.backend, self.xp, self.matrix = backend, backend.xp, matrix
        self.height: int = matrix.shape[0]
        self.width: int = matrix.shape[1]

    def _rows_of_entries(self, indptr: Array) -> Array:
        xp = self.xp
        return xp.repeat(xp.arange(indptr.shape[0] - 1, dtype=xp.int64), indptr[1:] - indptr[:-1])

    @cached_property
    def _transposed(self) -> Csr:
        xp, X = self.xp, self.matrix
        order = xp.argsort(X.indices, stable=True)
        columns = xp.astype(xp.take(X.indices, order), xp.int64)
        indptr = xp.searchsorted(columns, xp.arange(self.width + 1, dtype=xp.int64))
        rows = xp.astype(xp.take(self._rows_of_entries(X.indptr), order), xp.int32)
        return Csr(xp.take(X.values, order), rows, indptr, (self.width, self.height))

    def _sparse_dots(self, X: Csr, vectors: Array, squared: bool) -> Array:
        out = self.xp.empty((vectors.shape[0], X.shape[0]), dtype=self.xp.float64)
        rows = X.values, X.indices, X.indptr, X.shape[0]
        arguments = *rows, self.backend.asarray(vectors), *vectors.shape, int(squared), out
        kernel = f"sparse_dots<{C_NAMES[X.values.dtype]}>"
        blocks = ceil_div(out.size * WARP, THREADS)
        self.backend.launch("row_products.cu", kernel, blocks, THREADS, *arguments)
        return out

    def _tiles(self) -> Iterator[tuple[slice, Array]]:
        """Runs of the rows, dense and in float64."""
        xp, X = self.xp, self.matrix
        step = max(self.backend.tuning.tile_bytes // (8 * self.width), 1)
        for start in range(0, self.height, step):
            run = slice(start, min(start + step, self.height))
            tile = self._densified(run) if isinstance(X, Csr) else X[run, :]
            yield run, xp.astype(tile, xp.float64, copy=False)

    def _densified(self, run: slice) -> Array:
        xp, X = self.xp, self.matrix
        indptr = X.indptr[run.start : run.stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        places = self._rows_of_entries(indptr) * self.width + X.indices[entries]
        tile = xp.zeros((run.stop - run.start) * self.width, dtype=X.values.dtype)
        self.backend.scatter(tile, places, X.values[entries])
        return xp.reshape(tile, (-1, self.width))

    def _places(self, rows: Array) -> Array:
        """Of listed rows, in a flat array of all rows for each list. Place 0 is for vacancies."""
        xp = self.xp
        corners = xp.arange(rows.shape[0], dtype=xp.int64)[:, None] * self.height
        return xp.reshape(xp.where(rows < 0, 0, corners + rows + 1), (-1,))

    def _of_all_rows(self, weights: Array, rows: Array | None) -> Array:
        if rows is None:
            return weights
        xp, places = self.xp, self._places(rows)
        flat = xp.reshape(weights, (-1,))
        total = xp.zeros(weights.shape[0] * self.height + 1, dtype=xp.float64)
        for parity in (0, 1):  # A row that is listed twice is in one of each.
            (kept,) = xp.nonzero(places[parity::2])
            own = xp.take(places[parity::2], kept)
            self.backend.scatter(total, own, xp.take(total, own) + xp.take(flat[parity::2], kept))
        return xp.reshape(total[1:], (-1, self.height))

    def dots(self, vectors: Array, rows: Array | None) -> Array:
        xp = self.xp
        if isinstance(self.matrix, Csr):
            found = self._sparse_dots(self.matrix, vectors, False)
        else:
            own = vectors[:, : self.width]
            found = xp.concat([own @ tile.T for _, tile in self._tiles()], axis=1)
        if rows is None:
            return found
        flat = xp.concat([xp.zeros(1, dtype=xp.float64), xp.reshape(found, (-1,))])
        return xp.reshape(xp.take(flat, self._places(rows)), rows.shape)

    def sums(self, weights: Array, rows: Array | None, width: int, squared: bool = False) -> Array:
        weights = self._of_all_rows(weights, rows)
        out = self.xp.zeros((weights.shape[0], width), dtype=self.xp.float64)
        if isinstance(self.matrix, Csr):
            out[:, : self.width] = self._sparse_dots(self._transposed, weights, squared)
            return out
        for run, tile in self._tiles():
            out[:, : self.width] += weights[:, run] @ (tile * tile if squared else tile)
        return out

    def sums_of_dots(self, vectors: Array, rows: Array, factors: Array, weights: Array) -> Array:
        weights += factors * self.dots(vectors, rows)
        return self.sums(weights, rows, vectors.shape[1])

    def outer_sums(self, weights: Array, rows: Array | None) -> Array:
        weights = self._of_all_rows(weights, rows)
        out = self.xp.zeros((weights.shape[0], self.width, self.width), dtype=self.xp.float64)
        for run, tile in self._tiles():
            for number in range(weights.shape[0]):
                out[number, ...] += (tile.T * weights[number, run]) @ tile
        return out
