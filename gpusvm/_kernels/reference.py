"""Kernel values by the textbook formula, in float64, for the audit of a solution.

Nothing here goes through a backend's tiles, conversions or cache. Dense rows need only the array
library (BLAS or cuBLAS), and sparse rows are multiplied by SciPy on the host.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._backends import Backend
from .._backends.types import Array, Csr, Matrix, Term
from .formulas import Formula
from .layout import densify, take_rows


class Reference(NamedTuple):
    """The kernel between any training rows and a fixed sample of them."""

    values: Callable[[np.ndarray], Array]  # (rows given, sample), on the backend's device
    row_bytes: float  # the memory that each given row takes, besides its values


def dense_reference(
    backend: Backend, kernel: Formula, matrix: Matrix, centre: Array | None, sample: np.ndarray
) -> Reference:
    """The reference for rows that may be made dense, measured from `centre` if there is one."""
    xp = backend.xp

    def gather(rows: np.ndarray) -> tuple[Array, Array]:
        taken = densify(backend, take_rows(backend, matrix, rows))
        taken = xp.astype(taken, xp.float64, copy=False)
        taken = taken if centre is None else taken - centre
        return taken, xp.vecdot(taken, taken)

    right, right_norms = gather(sample)

    def values(rows: np.ndarray) -> Array:
        left, left_norms = gather(rows)
        return kernel.values(xp, kernel.totals(xp, left, right.T), left_norms[:, None], right_norms)

    return Reference(values, 8 * matrix.shape[1])


def sparse_reference(
    backend: Backend, kernel: Formula, matrix: Csr, sample: np.ndarray
) -> Reference:
    """The reference for sparse rows. Only the columns that the sample uses are made dense."""

    def gather(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        entries, columns, indptr = backend.download(*take_rows(backend, matrix, rows)[:3])
        entries, owners = entries.astype(float), np.arange(len(rows)).repeat(np.diff(indptr))
        return entries, columns, indptr, np.bincount(owners, entries * entries, len(rows))

    entries, columns, indptr, right_norms = gather(sample)
    used, places = np.unique(columns), np.zeros(matrix.shape[1], np.int32)
    places[used], width = np.arange(1, len(used) + 1), len(used) + 1  # Place 0 holds zeros.
    right = sparse.csc_array((entries, places[columns], indptr), (width, len(sample))).toarray("C")

    def values(rows: np.ndarray) -> Array:
        entries, columns, indptr, left_norms = gather(rows)
        if kernel.term is Term.PRODUCT:
            totals = (
                sparse.csr_array((entries, places[columns], indptr), (len(rows), width)) @ right
            )
        else:  # Each entry corrects the sample's distances from a row of zeros.
            z, count = right[places[columns]], len(entries)
            by_row = sparse.csr_array(
                (np.ones(count), np.arange(count), indptr), (len(rows), count)
            )
            totals = sizes + by_row @ (kernel.terms(np, entries[:, None], z) - np.abs(z))
        return backend.asarray(kernel.values(np, totals, left_norms[:, None], right_norms))

    sizes, entry_bytes = 0.0, 12
    if kernel.term is not Term.PRODUCT:
        sizes, entry_bytes = np.abs(right).sum(axis=0), 8 * len(sample)
    return Reference(values, entry_bytes * matrix.values.shape[0] / matrix.shape[0])


def stored_reference(backend: Backend, matrix: Array, sample: np.ndarray) -> Reference:
    """The reference for a kernel matrix on the host or the device, with a row for each source."""
    place = np.asarray if isinstance(matrix, np.ndarray) else backend.asarray

    def values(rows: np.ndarray) -> Array:
        taken = backend.asarray(matrix[place(rows[:, None]), place(sample)])
        return backend.xp.astype(taken, backend.xp.float64, copy=False)

    return Reference(values, 0)
