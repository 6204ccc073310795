"""Bringing far values near to zero, without changing any kernel value.

Distances are computed from lengths and dot products, which cancel badly for long rows. Centring
does not help a sparse column of dates, or one whose values lie in clusters that are far apart.

But a kernel that decays cannot tell how far apart two values are, once they are beyond its *reach*.
So each wide gap in such a column is narrowed. Zero stays zero, and sparse rows stay sparse.
"""

import numpy as np

from .._backends import Backend
from .._backends.types import Csr, Matrix

FAR_REACHES = 5
"""The length of a row that calls for this, and the extent of a column that gets it."""


def _keys(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Complex numbers, which NumPy orders by column and then by value."""
    keys = columns.astype(complex)
    keys.imag = values
    return keys


def _far_entries(backend: Backend, matrix: Matrix, reach: float) -> np.ndarray:
    """The `_keys` of the entries in far columns, and of a zero in each."""
    if isinstance(matrix, Csr):
        values, columns = backend.download(matrix.values, matrix.indices)
        far = np.unique(columns[np.abs(values) > FAR_REACHES * reach])
        chosen = np.isin(columns, far, kind="sort")
        entries = _keys(columns[chosen], values[chosen])
    else:
        (rows,) = backend.download(matrix)
        far = np.flatnonzero(np.ptp(rows, axis=0) > FAR_REACHES * reach)
        entries = _keys(np.tile(far, len(rows)), rows[:, far].ravel())
    return np.unique(np.concatenate([entries, far]))


class FarColumns:
    """The clusters of values in some rows' far columns, and the place to which each is moved.

    Kernel values are kept between those rows and any others, but not among the others.
    """

    def __init__(self, backend: Backend, matrix: Matrix, reach: float) -> None:
        self.backend = backend
        entries = _far_entries(backend, matrix, reach)
        columns, values = entries.real, entries.imag
        opens = np.diff(columns, prepend=-1) > 0
        opens |= np.diff(values, prepend=-np.inf) > 2 * reach
        low, high = values[opens], values[np.roll(opens, -1)]  # of each cluster
        column = columns[opens]

        self.columns, self.firsts = np.unique(column.astype(np.int64), return_index=True)
        self.starts = _keys(column, low - reach)
        has_zero = (low <= 0) & (high >= 0)
        self.anchors = np.where(has_zero, 0.0, low)
        self.below = low - self.anchors - reach
        self.above = high - self.anchors + reach

        # The clusters lie end to end, each with its reach on both sides.
        places = np.cumsum(self.above - self.below) - self.above
        self.places = places - places[has_zero][self.columns.searchsorted(column)]

    def __bool__(self) -> bool:
        """Whether there is any gap to narrow."""
        return len(self.starts) > len(self.columns)

    def _moved(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A value that is out of every cluster's reach stays just out of it."""
        cluster = self.starts.searchsorted(_keys(columns, values), side="right") - 1
        cluster = np.maximum(cluster, self.firsts[self.columns.searchsorted(columns)])
        offsets = np.clip(values - self.anchors[cluster], self.below[cluster], self.above[cluster])
        return np.asarray(self.places[cluster] + offsets)

    def apply(self, matrix: Matrix) -> Matrix:
        """Any rows with their far values moved, in float64."""
        backend = self.backend
        if isinstance(matrix, Csr):
            values, columns = backend.download(matrix.values, matrix.indices)
            values = values.astype(float)
            chosen = np.isin(columns, self.columns, kind="sort")
            values[chosen] = self._moved(columns[chosen], values[chosen])
            return matrix._replace(values=backend.asarray(values))
        rows = backend.download(matrix)[0].astype(float, order="C")
        far = rows[:, self.columns]
        rows[:, self.columns] = self._moved(np.broadcast_to(self.columns, far.shape), far)
        return backend.asarray(rows)
