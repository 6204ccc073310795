"""Kernel values by the textbook formula, in float64, for checking fits and predictions.

Nothing here goes through a backend's tiles, conversions, row formats or cache. Dense rows need only
the array library (BLAS or cuBLAS), and sparse rows are multiplied by SciPy on the host.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from .._backends import Backend
from .._backends.types import Array, Csr, Matrix, Namespace, Term
from .formulas import NEGLIGIBLE, Decaying, Formula
from .jobs import distinct
from .layout import densify, density, host_csr, sparsify, take_rows
from .used_columns import numbering

MOST_CANCELLATION = 1e4
"""The `sensitivity` beyond which a distance is computed from the rows' differences."""

CENTRE_ROWS, DENSE_ENOUGH = 32, 0.25
"""The rows whose median is the centre, and the density from which sparse rows may have one."""


class Reference(NamedTuple):
    """The kernel between any training rows and a fixed sample of them."""

    values: Callable[[np.ndarray], Array]  # (rows given, sample), on the backend's device
    row_bytes: float  # the memory that each given row takes, besides its values
    is_callers: bool = False  # whether `values` runs the caller's code, which threads must not


Totals: TypeAlias = Callable[[Matrix], tuple[Array, Array, Array]]
"""The arguments of `Formula.values`, between any rows and some fixed ones."""


def _dense_totals(backend: Backend, kernel: Formula, fixed: Matrix, centre: Array | None) -> Totals:
    """For rows that may be made dense, measured from `centre` if there is one."""
    xp = backend.xp

    def measured(rows: Matrix) -> tuple[Array, Array]:
        taken = xp.astype(densify(backend, rows), xp.float64, copy=False)
        taken = taken if centre is None else taken - centre
        return taken, xp.vecdot(taken, taken)

    right, right_norms = measured(fixed)

    def totals(rows: Matrix) -> tuple[Array, Array, Array]:
        left, left_norms = measured(rows)
        return kernel.totals(xp, left, right.T), left_norms[:, None], right_norms

    return totals


def _sparse_totals(backend: Backend, kernel: Formula, matrix: Csr, fixed: Matrix) -> Totals:
    """For sparse rows, on the host. Only the columns that the fixed ones use are made dense."""

    def measured(rows: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        csr = sparsify(backend, rows)
        entries, columns, indptr = backend.download(csr.values, csr.indices, csr.indptr)
        entries = entries.astype(float)
        owners = np.arange(rows.shape[0]).repeat(np.diff(indptr))
        return entries, columns, indptr, np.bincount(owners, entries * entries, rows.shape[0])

    entries, columns, indptr, right_norms = measured(fixed)
    used = distinct(columns)
    places = numbering(used, matrix.shape[1], matrix.values.shape[0])
    width = len(used) + 1  # Place 0 holds zeros.
    right = sparse.csc_array((entries, places(columns), indptr), (width, fixed.shape[0]))
    right = right.toarray("C")
    sizes = 0.0 if kernel.term is Term.PRODUCT else np.abs(right).sum(axis=0)

    def totals(rows: Matrix) -> tuple[Array, Array, Array]:
        entries, columns, indptr, left_norms = measured(rows)
        height, count = rows.shape[0], len(entries)
        if kernel.term is Term.PRODUCT:
            sums = sparse.csr_array((entries, places(columns), indptr), (height, width)) @ right
        else:  # Each entry corrects the fixed rows' distances from a row of zeros.
            z = right[places(columns)]
            by_row = sparse.csr_array((np.ones(count), np.arange(count), indptr), (height, count))
            sums = sizes + by_row @ (kernel.terms(np, entries[:, None], z) - np.abs(z))
        return sums, left_norms[:, None], right_norms

    return totals


def _distances_from(kernel: Decaying, rows: sparse.csr_array, row: sparse.csr_array) -> np.ndarray:
    """The distances of some rows from one row, feature by feature, so that nothing cancels."""
    count = rows.shape[0]
    owners = np.arange(count).repeat(np.diff(rows.indptr))
    places = numbering(row.indices, row.shape[1], rows.nnz)(rows.indices)
    shared = np.zeros((count, row.nnz + 1))
    shared[owners, places] = rows.data
    others = np.where(places == 0, rows.data.astype(float), 0.0)
    outside = np.bincount(owners, kernel.differences(np, others, 0.0), count)
    return np.asarray(outside + kernel.differences(np, shared[:, 1:], row.data).sum(axis=1))


class Textbook:
    """The kernel between the rows of a matrix and any others."""

    def __init__(self, backend: Backend, kernel: Formula, matrix: Matrix) -> None:
        self.backend, self.kernel, self.matrix = backend, kernel, matrix
        self.centre = self._far_centre()
        self.sparse = isinstance(matrix, Csr) and self.centre is None

    def _far_centre(self) -> Array | None:
        """A point to measure from, if that saves most distances from cancelling."""
        backend, xp, matrix = self.backend, self.backend.xp, self.matrix
        height, width = matrix.shape
        if not self.kernel.translation_invariant or not height:
            return None
        if isinstance(matrix, Csr) and density(xp, matrix) < DENSE_ENOUGH:
            return None
        rows = np.arange(0, height, math.ceil(height / CENTRE_ROWS))
        ordered = xp.sort(densify(backend, take_rows(backend, matrix, rows)), axis=0, stable=False)
        centre = xp.astype(ordered[len(rows) // 2, :], xp.float64)
        far = self.kernel.sensitivity(float(xp.vecdot(centre, centre)), width) > 1e3
        return centre if far else None

    def row_bytes(self, others: int) -> float:
        """The memory that each of the matrix's rows takes against so many others."""
        height, width = self.matrix.shape
        if not self.sparse:
            return float(8 * width)
        entry_bytes = 12 if self.kernel.term is Term.PRODUCT else 8 * others
        return float(entry_bytes * self.matrix.values.shape[0] / max(height, 1))

    def against(self, fixed: Matrix) -> Callable[[np.ndarray], Array]:
        """A function from a list of the matrix's rows to their values: (those rows, fixed rows)."""
        backend, kernel = self.backend, self.kernel
        if self.sparse:
            xp, totals_of = np, _sparse_totals(backend, kernel, self.matrix, fixed)
        else:
            xp, totals_of = backend.xp, _dense_totals(backend, kernel, fixed, self.centre)

        def values(numbers: np.ndarray) -> Array:
            rows = take_rows(backend, self.matrix, numbers)
            arguments = totals_of(rows)
            _, left_norms, right_norms = arguments
            if not isinstance(kernel, Decaying) or not self._cancels(xp, left_norms, right_norms):
                return backend.asarray(kernel.values(xp, *arguments))
            on_host = arguments if self.sparse else backend.download(*arguments)
            return backend.asarray(self._carefully(kernel, rows, fixed, *on_host))

        return values

    def _cancels(self, xp: Namespace, left_norms: Array, right_norms: Array) -> bool:
        """Only two long rows can. A long row and a short one are far apart beyond doubt."""
        norm = float(xp.minimum(xp.max(left_norms), xp.max(right_norms)))
        return not self.kernel.sensitivity(norm, self.matrix.shape[1]) < MOST_CANCELLATION

    def _carefully(
        self, kernel: Decaying, rows: Matrix, fixed: Matrix, *arguments: np.ndarray
    ) -> np.ndarray:
        """Values in which each distance that cancels, and may be short, is computed again."""
        _, left_norms, right_norms = arguments
        exponents = kernel.gamma * kernel.distances(np, *arguments)
        units = kernel.sensitivity(np.maximum(left_norms, right_norms), rows.shape[1])
        beyond_doubt = exponents - 1e-12 * units > NEGLIGIBLE
        doubtful = (units > MOST_CANCELLATION) & ~beyond_doubt
        left, right = host_csr(self.backend, rows), host_csr(self.backend, fixed)
        for column in np.flatnonzero(doubtful.any(axis=0)):
            near = np.flatnonzero(doubtful[:, column])
            distances = _distances_from(kernel, left[near], right[column : column + 1])
            exponents[near, column] = kernel.gamma * distances
        return np.asarray(np.exp(-exponents))

    def reference(self, sample: np.ndarray) -> Reference:
        """The kernel between any of the matrix's rows and a sample of them."""
        fixed = take_rows(self.backend, self.matrix, sample)
        return Reference(self.against(fixed), self.row_bytes(len(sample)))


def stored_reference(backend: Backend, matrix: Array, sample: np.ndarray) -> Reference:
    """The reference for a kernel matrix on the host or the device, with a row for each source."""
    place = np.asarray if isinstance(matrix, np.ndarray) else backend.asarray

    def values(rows: np.ndarray) -> Array:
        taken = backend.asarray(matrix[place(rows[:, None]), place(sample)])
        return backend.xp.astype(taken, backend.xp.float64, copy=False)

    return Reference(values, 0)
