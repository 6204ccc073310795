"""Kernel values by the textbook formula, in float64, for audits and for a first prediction.

Nothing here goes through a backend's tiles, conversions or cache. Dense rows need only the array
library (BLAS or cuBLAS), and sparse rows are multiplied by SciPy on the host.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from .._backends import Backend
from .._backends.types import Array, Csr, Matrix, Term
from .formulas import Formula
from .layout import densify, sparsify, take_rows


class Reference(NamedTuple):
    """The kernel between any training rows and a fixed sample of them."""

    values: Callable[[np.ndarray], Array]  # (rows given, sample), on the backend's device
    row_bytes: float  # the memory that each given row takes, besides its values


Against: TypeAlias = Callable[[Matrix], Array]
"""The kernel between any rows and some fixed ones: (rows given, fixed rows)."""


def _against_dense(
    backend: Backend, kernel: Formula, fixed: Matrix, centre: Array | None
) -> Against:
    """For rows that may be made dense, measured from `centre` if there is one."""
    xp = backend.xp

    def measured(rows: Matrix) -> tuple[Array, Array]:
        taken = xp.astype(densify(backend, rows), xp.float64, copy=False)
        taken = taken if centre is None else taken - centre
        return taken, xp.vecdot(taken, taken)

    right, right_norms = measured(fixed)

    def values(rows: Matrix) -> Array:
        left, left_norms = measured(rows)
        return kernel.values(xp, kernel.totals(xp, left, right.T), left_norms[:, None], right_norms)

    return values


def _against_sparse(backend: Backend, kernel: Formula, fixed: Matrix) -> Against:
    """For sparse rows. Only the columns that the fixed ones use are made dense."""

    def measured(rows: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        entries, columns, indptr = backend.download(*sparsify(backend, rows)[:3])
        entries, owners = entries.astype(float), np.arange(rows.shape[0]).repeat(np.diff(indptr))
        return entries, columns, indptr, np.bincount(owners, entries * entries, rows.shape[0])

    entries, columns, indptr, right_norms = measured(fixed)
    used, places = np.unique(columns), np.zeros(fixed.shape[1], np.int32)
    places[used], width = np.arange(1, len(used) + 1), len(used) + 1  # Place 0 holds zeros.
    right = sparse.csc_array((entries, places[columns], indptr), (width, fixed.shape[0]))
    right = right.toarray("C")

    def values(rows: Matrix) -> Array:
        (entries, columns, indptr, left_norms), height = measured(rows), rows.shape[0]
        if kernel.term is Term.PRODUCT:
            totals = sparse.csr_array((entries, places[columns], indptr), (height, width)) @ right
        else:  # Each entry corrects the fixed rows' distances from a row of zeros.
            z, count = right[places[columns]], len(entries)
            by_row = sparse.csr_array((np.ones(count), np.arange(count), indptr), (height, count))
            totals = sizes + by_row @ (kernel.terms(np, entries[:, None], z) - np.abs(z))
        return backend.asarray(kernel.values(np, totals, left_norms[:, None], right_norms))

    sizes = 0.0 if kernel.term is Term.PRODUCT else np.abs(right).sum(axis=0)
    return values


def against(
    backend: Backend, kernel: Formula, matrix: Matrix, centre: Array | None, fixed: Matrix
) -> tuple[Against, float]:
    """The kernel of a matrix's rows against `fixed` ones, and the memory that each row takes."""
    if not isinstance(matrix, Csr) or centre is not None:
        return _against_dense(backend, kernel, fixed, centre), 8 * matrix.shape[1]
    entry_bytes = 12 if kernel.term is Term.PRODUCT else 8 * fixed.shape[0]
    entries = matrix.values.shape[0] / max(matrix.shape[0], 1)
    return _against_sparse(backend, kernel, fixed), entry_bytes * entries


def feature_reference(
    backend: Backend, kernel: Formula, matrix: Matrix, centre: Array | None, sample: np.ndarray
) -> Reference:
    """The reference for the rows of a matrix, measured from `centre` if there is one."""
    values, row_bytes = against(backend, kernel, matrix, centre, take_rows(backend, matrix, sample))
    return Reference(lambda rows: values(take_rows(backend, matrix, rows)), row_bytes)


def stored_reference(backend: Backend, matrix: Array, sample: np.ndarray) -> Reference:
    """The reference for a kernel matrix on the host or the device, with a row for each source."""
    place = np.asarray if isinstance(matrix, np.ndarray) else backend.asarray

    def values(rows: np.ndarray) -> Array:
        taken = backend.asarray(matrix[place(rows[:, None]), place(sample)])
        return backend.xp.astype(taken, backend.xp.float64, copy=False)

    return Reference(values, 0)
