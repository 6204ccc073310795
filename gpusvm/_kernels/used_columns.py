"""Leaving out the empty columns of very wide sparse rows, so that cost follows the entries."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from .._backends import Backend
from .._backends.types import Csr, Matrix, Term
from .layout import host_csr, to_device

SMALL_TABLE = 1 << 16
"""A table with a place for each of so many columns costs next to nothing."""


def is_wide(width: int, entries: int) -> bool:
    """Whether a table of all columns would cost more than the rows themselves."""
    return width > entries + SMALL_TABLE


def numbering(used: np.ndarray, width: int, entries: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function that numbers the `used` columns from one, and gives any other column zero."""
    if not is_wide(width, entries):
        table = np.zeros(width, np.int32)
        table[used] = np.arange(1, len(used) + 1)
        return table.take
    padded = np.concatenate([[-1], used])

    def search(columns: np.ndarray) -> np.ndarray:
        places = padded.searchsorted(columns, side="right") - 1
        return np.where(padded[places] == columns, places, 0).astype(np.int32)

    return search


class UsedColumns:
    """The columns in which some rows have entries, after one that stands for all the others.

    Kernel values are kept between those rows and any others, but not among the others.
    """

    def __init__(self, backend: Backend, matrix: Csr, term: Term) -> None:
        self.backend, self.term = backend, term
        self.used = np.unique(backend.download(matrix.indices)[0])
        self._places = numbering(self.used, matrix.shape[1], len(self.used))

    @classmethod
    def if_wide(cls, backend: Backend, matrix: Matrix, term: Term) -> "UsedColumns | None":
        wide = isinstance(matrix, Csr) and is_wide(matrix.shape[1], matrix.values.shape[0])
        return cls(backend, matrix, term) if wide else None

    def apply(self, matrix: Matrix) -> Matrix:
        """Any rows over these columns. Other entries add only to a row's length or its Σ|x|."""
        X = host_csr(self.backend, matrix)
        places = self._places(X.indices)
        values = X.data.astype(float)
        others = places == 0
        power = 2 if self.term is Term.PRODUCT else 1
        values[others] = np.abs(values[others]) ** power
        shape = X.shape[0], len(self.used) + 1
        narrow = sparse.csr_array((values, places, X.indptr.copy()), shape)
        narrow.sum_duplicates()
        narrow.data[narrow.indices == 0] **= 1 / power
        return to_device(self.backend, narrow)
