"""Evaluating a fitted model on a few rows, directly: by NumPy and SciPy on the host.

A lone row is bound by reading the support vectors, which a matrix-vector product does at the speed
of memory. A tile would be mostly empty, and its compiled loop would first have to be loaded.
"""

import numpy as np
from scipy import sparse

from .._backends import cpu_backend
from .._backends.types import Array
from .expansion import Expansion
from .far_columns import FarColumns
from .formulas import Decaying, Formula, Rbf
from .layout import host_csr, is_sparse, spans, to_device
from .used_columns import SMALL_TABLE, numbering

MOST_PADDING = 32
"""Sparse vectors are held dense if that takes at most so many places for each of their entries."""

SPARSE_WEIGHTS, SPARSE_CALL = 0.15, 8000
"""SciPy's loop over sparse coefficients beats BLAS under this density. Calling it costs as much as
so many of them."""

FEWEST_FOR_GEMM = 5
"""BLAS copies a whole table before a matrix product. Fewer rows are quicker one at a time."""

VALUES_BYTES = 1 << 18
"""Kernel values are finished so many at a time, so that their temporaries stay in the cache."""


def squared_lengths(rows: Array) -> np.ndarray:
    """Of each row of an array or a CSR matrix on the host."""
    if isinstance(rows, np.ndarray):
        return np.asarray(np.vecdot(rows, rows))
    owners = np.arange(rows.shape[0]).repeat(rows.indptr[1:] - rows.indptr[:-1])
    return np.bincount(owners, np.square(rows.data, dtype=float), rows.shape[0])


def _quickest_layout(coefficients: Array) -> Array:
    """A copy, dense or sparse. Those of many classes are mostly zeros."""
    weights = sparse.csr_array(coefficients, dtype=float, copy=True)
    weights.eliminate_zeros()
    is_thin = weights.nnz + SPARSE_CALL < SPARSE_WEIGHTS * weights.shape[0] * weights.shape[1]
    return weights if is_thin else weights.toarray()


class DotProducts:
    """Some vectors as a table with a line for each feature, to multiply other rows with.

    A sparse row reads only its own features' lines. Sparse vectors have lines only for the
    features that they use, after a line of zeros that stands for all the others.
    """

    def __init__(self, vectors: Array, dtype: str) -> None:
        self.used = None
        if not is_sparse(vectors):
            self.table = np.ascontiguousarray(vectors.T, dtype)
            return
        self.used = np.unique(vectors.indices)
        self.line_of = numbering(self.used, vectors.shape[1], vectors.nnz)
        parts = vectors.data.astype(dtype), self._lines(vectors), vectors.indptr
        table = sparse.csc_array(parts, (len(self.used) + 1, vectors.shape[0])).tocsr()
        fits = table.shape[0] * table.shape[1] <= MOST_PADDING * table.nnz + SMALL_TABLE
        self.table = table.toarray() if fits else table

    def _lines(self, rows: Array) -> np.ndarray:
        """The table's line for each entry of some sparse rows."""
        return np.asarray(rows.indices if self.used is None else self.line_of(rows.indices))

    def of(self, rows: Array) -> np.ndarray:
        """(rows, vectors)."""
        if is_sparse(rows):
            return self._of_sparse(rows)
        if self.used is not None:
            rows = np.hstack([np.zeros((len(rows), 1)), rows[:, self.used]])
        rows = np.ascontiguousarray(rows, self.table.dtype)
        if 1 < len(rows) < FEWEST_FOR_GEMM and not is_sparse(self.table):
            return np.asarray(rows[:, None, :] @ self.table)[:, 0, :]
        return np.asarray(rows @ self.table)

    def _of_sparse(self, rows: Array) -> np.ndarray:
        table, lines, values = self.table, self._lines(rows), rows.data.astype(self.table.dtype)
        if rows.shape[0] == 1:  # Making SciPy's matrix of it would take longer than the product.
            return np.asarray(values @ table[lines])[None, :]
        taken = sparse.csr_array((values, lines, rows.indptr), (rows.shape[0], table.shape[0]))
        products = taken @ table
        return np.asarray(products.toarray() if is_sparse(products) else products)


class DirectExpansion(Expansion):
    """X holds a few rows, for a kernel that is a function of dot products and lengths."""

    by_problem = True

    def __init__(self, coefficients: Array, kernel: Formula, vectors: Array, dtype: str) -> None:
        """`coefficients` is (problems, vectors)."""
        self.backend, self.kernel, self.dtype = cpu_backend(), kernel, np.dtype(dtype)
        self.outputs, self.width = coefficients.shape[0], vectors.shape[1]
        self.centre = None
        if kernel.translation_invariant and not is_sparse(vectors) and len(vectors):
            self.centre = vectors.mean(axis=0)
            vectors = vectors - self.centre
        self.products = DotProducts(vectors, dtype)
        self.norms = squared_lengths(vectors).astype(dtype)
        self.half_norms = self.norms / 2
        self.longest = float(np.finfo(dtype).max)  # squared length
        self.weights = _quickest_layout(coefficients)

    def row_bytes(self, X: Array) -> float:
        width = X.size / X.shape[0] if self.centre is None else self.width
        return float(8 * (self.outputs + len(self.norms) + width))

    def sums(self, X: Array) -> Array:
        if self.centre is not None:
            X = (X.toarray() if is_sparse(X) else X) - self.centre
        elif not is_sparse(X):
            X = X.astype(float, copy=False)
        totals = self.products.of(X)
        if len(totals) == 1:
            row = X.data.astype(float) if is_sparse(X) else X[0]
            if (norm := float(row @ row)) < self.longest:
                return (self.weights @ self._values(totals[0], norm))[:, None]
        norms = squared_lengths(X).astype(self.dtype)[:, None]
        if isinstance(self.kernel, Rbf):  # A row whose length overflows is far from every vector.
            totals[np.isinf(norms[:, 0])] = 0
        runs = spans(len(totals), self.norms.nbytes, VALUES_BYTES)
        return np.hstack([self.weights @ self._values(totals[run], norms[run]).T for run in runs])

    def _values(self, totals: np.ndarray, norms: np.ndarray | float) -> np.ndarray:
        """Kernel values, as float64, from the dot products and lengths of some rows."""
        if isinstance(self.kernel, Rbf):  # In place and in fewer passes, it takes a third less.
            totals -= self.half_norms
            totals -= norms / 2
            totals *= 2 * self.kernel.gamma
            values = np.exp(totals, out=totals)
        else:
            values = self.kernel.values(np, totals, norms, self.norms)
        return np.asarray(values, float)


class DirectFarExpansion(DirectExpansion):
    """The same in float64, with the gaps in far columns narrowed."""

    def __init__(self, coefficients: Array, kernel: Decaying, vectors: Array) -> None:
        self.far = FarColumns(cpu_backend(), to_device(cpu_backend(), vectors), kernel.reach)
        super().__init__(coefficients, kernel, self._narrowed(vectors), "float64")

    def _narrowed(self, rows: Array) -> Array:
        if not self.far:
            return rows
        moved = self.far.apply(to_device(cpu_backend(), rows))
        return host_csr(cpu_backend(), moved) if is_sparse(rows) else moved

    def sums(self, X: Array) -> Array:
        return super().sums(self._narrowed(X))


class DirectGivenExpansion(Expansion):
    """X holds a few rows of kernel values, among which the support vectors have these columns."""

    by_problem = True

    def __init__(self, coefficients: Array, columns: np.ndarray, width: int) -> None:
        self.backend, self.weights = cpu_backend(), _quickest_layout(coefficients)
        self.columns, self.outputs, self.width = columns.copy(), coefficients.shape[0], width

    def sums(self, X: Array) -> Array:
        return self.weights @ X[:, self.columns].T


class DirectLinearExpansion(Expansion):
    """X holds a few rows for the linear kernel, under which each problem has one vector."""

    by_problem = True

    def __init__(self, weights: Array) -> None:
        """`weights` is (problems, features)."""
        self.backend, self.products = cpu_backend(), DotProducts(weights, "float64")
        self.outputs, self.width = weights.shape

    def row_bytes(self, X: Array) -> float:
        return float(8 * (self.outputs + 2 * X.size / X.shape[0]))

    def sums(self, X: Array) -> Array:
        return self.products.of(X).T
