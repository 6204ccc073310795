"""Refusing a caller's kernel that is not symmetric. The solver reads either half of it."""

import numpy as np

from ..._backends import Backend, serial_blas
from ..._backends.types import Array
from ..._containers import Input
from ..._kernels.layout import spans
from ..._kernels.training import Piece
from .validation import check_rows

ROUNDING, HALF_ROUNDING = 1e-4, 2e-3
"""The share of its row's largest value by which an entry may differ from its mirror image.

The second is for float16.
"""

SAMPLE = 16
"""Rows that are compared with their columns: so many spread evenly, and so many suspects."""


def _spread(size: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, SAMPLE).astype(np.int64))


def _compare(sample: np.ndarray, rows: np.ndarray, columns: np.ndarray, name: str) -> None:
    """Refuse unless the sample's rows are its columns. Both are (sample, all rows)."""
    share = HALF_ROUNDING if rows.dtype == np.float16 else ROUNDING
    rows, columns = rows.astype(float), columns.astype(float)
    largest = np.maximum(np.abs(rows), np.abs(columns)).max(axis=1)
    allowed = share * np.maximum(largest, np.median(largest))
    excess = np.abs(rows - columns) - allowed[:, None]
    k, j = np.unravel_index(excess.argmax(), excess.shape)
    if excess[k, j] > 0:
        raise ValueError(
            f"The {name} is not symmetric: K[{sample[k]}, {j}] is {rows[k, j]:.6g}, but "
            f"K[{j}, {sample[k]}] is {columns[k, j]:.6g}. Remove the asymmetry, as with "
            "(K + K.T) / 2."
        )


@np.errstate(over="ignore", invalid="ignore")
def _imbalance(backend: Backend, K: Array) -> np.ndarray:
    """How far Kv is from Kᵀv in each row, for a random v. Every entry counts in that."""
    xp, size = backend.xp, K.shape[0]
    dtype = np.float32 if K.dtype == np.float32 else np.float64
    index = xp.arange(size, dtype=xp.int64)
    (diagonal,) = backend.download(K[index, index])
    lengths = np.sqrt(np.abs(diagonal.astype(float)))  # Rounding is in proportion to these.
    lengths = np.maximum(lengths, 1e-3 * np.median(lengths))
    lengths[lengths == 0] = 1.0
    random = np.random.default_rng(0)
    signed = random.uniform(1, 2, size) * random.choice([-1, 1], size)
    probe = backend.asarray((signed / lengths).astype(dtype))

    difference = xp.zeros(size, dtype=dtype)
    with serial_blas(size * size):
        for span in spans(size, K.dtype.itemsize * size, backend.tuning.tile_bytes):
            tile = xp.astype(K[span, :], dtype, copy=False)
            difference[span] += tile @ probe
            difference -= probe[span] @ tile
    (found,) = backend.download(difference)
    return np.asarray(np.abs(found) / lengths)


def check_matrix(matrix: Input, name: str) -> None:
    """Refuse a stored matrix that is not finite and symmetric. It is read once, where it lies."""
    K, size = matrix.data, matrix.count
    by_column = matrix.gpu is None and K.strides[0] < K.strides[1]
    with (home := matrix.home).active():
        imbalance = _imbalance(home, K.T if by_column else K)
        if not np.isfinite(imbalance).all():
            check_rows(matrix)
        sample = np.union1d(_spread(size), np.argsort(imbalance)[-SAMPLE:])
        index = home.asarray(sample)
        rows, columns = home.download(K[index, :], K[:, index])
    _compare(sample, rows, columns.T, name)


def check_pieces(piece: Piece, size: int, tile_bytes: int, name: str) -> None:
    """Refuse a matrix that is too large to be stored, if some rows differ from their columns."""
    sample, rows, columns = _spread(size), [], []
    for span in spans(size, 8 * len(sample), tile_bytes):
        others = np.arange(span.start, span.stop)
        rows.append(Input.of(piece(sample, others)).on_host())
        columns.append(Input.of(piece(others, sample)).on_host().T)
    _compare(sample, np.hstack(rows), np.hstack(columns), name)
