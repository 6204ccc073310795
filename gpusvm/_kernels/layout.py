"""Dense and CSR matrices on a device: moving, slicing, converting and measuring them."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse

from .._backends import Backend
from .._backends.types import MOST_ONES, Array, Csr, Matrix, Namespace

Each: TypeAlias = Callable[..., Iterable[Array]]
"""`map`, or `Backend.each`."""


def is_sparse(X: Array) -> bool:
    """Whether X is a SciPy or CuPy sparse matrix."""
    return hasattr(X, "tocsr")


def to_device(backend: Backend, X: Array) -> Matrix:
    """A dense array or a canonical CSR matrix, from anywhere, on the backend's device."""
    if not is_sparse(X):
        return backend.asarray(X)
    xp = backend.xp
    return Csr(
        backend.asarray(X.data),
        xp.astype(backend.asarray(X.indices), xp.int32, copy=False),
        xp.astype(backend.asarray(X.indptr), xp.int64, copy=False),
        X.shape,
    )


def spans(count: int, item_bytes: float, budget: float) -> Iterator[slice]:
    """Consecutive slices of `count` items, each within the budget or a single item."""
    step = max(int(budget / max(item_bytes, 1)), 1)
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))


def per_entry(xp: Namespace, values: Array, offsets: Array) -> Array:
    """Repeat a value of each run, such as a CSR row, over its entries."""
    return xp.repeat(values, offsets[1:] - offsets[:-1])


def take_rows(backend: Backend, matrix: Matrix, rows: np.ndarray) -> Matrix:
    """The listed rows, in the same layout."""
    xp = backend.xp
    index = backend.asarray(rows)
    if not isinstance(matrix, Csr):
        return xp.take(matrix, index, axis=0)
    starts = xp.take(matrix.indptr, index)
    indptr = xp.cumulative_sum(xp.take(matrix.indptr, index + 1) - starts, include_initial=True)
    jumps = per_entry(xp, starts - indptr[:-1], indptr)
    entries = xp.arange(jumps.shape[0], dtype=xp.int64) + jumps
    values, indices = xp.take(matrix.values, entries), xp.take(matrix.indices, entries)
    return Csr(values, indices, indptr, (len(rows), matrix.shape[1]))


def densify(backend: Backend, matrix: Matrix) -> Array:
    """The matrix as a dense array."""
    if not isinstance(matrix, Csr):
        return matrix
    xp, (height, width) = backend.xp, matrix.shape
    dense = xp.zeros(height * width, dtype=matrix.values.dtype)
    corners = xp.arange(height, dtype=xp.int64) * width
    places = per_entry(xp, corners, matrix.indptr) + matrix.indices
    backend.scatter(dense, places, matrix.values)
    return xp.reshape(dense, matrix.shape)


def sparsify(backend: Backend, matrix: Matrix, origin: Array | None = None) -> Csr:
    """The matrix as CSR, less a float64 `origin` if there is one."""
    if isinstance(matrix, Csr) and origin is None:
        return matrix
    xp, (height, width) = backend.xp, matrix.shape
    dense = densify(backend, matrix)
    (places,) = xp.nonzero(xp.reshape(dense != (0 if origin is None else origin), (-1,)))
    corners = xp.arange(height + 1, dtype=xp.int64) * width
    indptr = xp.searchsorted(places, corners)
    columns = places - per_entry(xp, corners[:-1], indptr)
    values = xp.take(xp.reshape(dense, (-1,)), places)
    values = values if origin is None else values - xp.take(origin, columns)
    return Csr(values, xp.astype(columns, xp.int32), indptr, matrix.shape)


def host_csr(backend: Backend, matrix: Matrix) -> sparse.csr_array:
    """The matrix as SciPy's CSR, which may share its memory."""
    rows = sparsify(backend, matrix)
    arrays = backend.download(rows.values, rows.indices, rows.indptr)
    return sparse.csr_array(tuple(arrays), matrix.shape)


def density(xp: Namespace, matrix: Matrix) -> float:
    """The share of entries that are stored, or for a dense array non-zero."""
    stored = matrix.values.shape[0] if isinstance(matrix, Csr) else int(xp.count_nonzero(matrix))
    return float(stored / max(matrix.shape[0] * matrix.shape[1], 1))


def unit_of(xp: Namespace, matrix: Matrix) -> float:
    """The one value that binary rows store (see `MOST_ONES`), or zero for any others."""
    if not isinstance(matrix, Csr) or not matrix.values.shape[0]:
        return 0.0
    first = matrix.values[0]
    if first != matrix.values[-1] or not xp.all(matrix.values == first):
        return 0.0
    return float(first) if xp.max(matrix.indptr[1:] - matrix.indptr[:-1]) <= MOST_ONES else 0.0


def variance(xp: Namespace, matrix: Matrix, tile_bytes: int = 1 << 20, each: Each = map) -> float:
    """The variance of all entries, in float64. Constant data gives exactly zero."""
    size = matrix.shape[0] * matrix.shape[1]
    values = matrix.values[:, None] if isinstance(matrix, Csr) else matrix
    # Measuring from one of the entries avoids cancellation far from the origin.
    origin = float(values[0, 0]) if values.shape[0] * values.shape[1] == size else 0.0

    def sums(span: slice) -> tuple[Array, Array]:
        offsets = xp.astype(values[span, :], xp.float64)
        offsets -= origin
        total = xp.sum(offsets)
        offsets *= offsets
        return total, xp.sum(offsets)

    found = list(each(sums, spans(values.shape[0], 8 * values.shape[1], tile_bytes)))
    total, squares = sum(own for own, _ in found), sum(own for _, own in found)
    mean = float(total) / size
    return max(float(squares) / size - mean * mean, 0.0)
