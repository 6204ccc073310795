"""Evaluating a fitted model: weighted sums of kernel values against its support vectors."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from .._backends import Backend
from .._backends.types import JOB, Array, Csr, Stored, Term, table
from .formulas import Formula
from .gram import Gram, stored
from .jobs import offsets_of, product_jobs
from .layout import host_csr, is_sparse, spans, to_device
from .reference import Textbook
from .row_format import formatted
from .used_columns import UsedColumns

FEW_PROBLEMS = 2
"""So few linear problems cannot fill a vector register, and SciPy's plain loop is quicker."""


class Expansion:
    """Support vectors class by class, each vector with a column of weights.

    Every kernel value is computed once, weighted by the whole column, and discarded.
    """

    by_problem = False
    """Whether `sums` has a row for each problem, and not for each class and row of weights."""

    def __init__(
        self, backend: Backend, weights: np.ndarray, counts: np.ndarray, sources: Array, width: int
    ) -> None:
        self.backend, self.counts, self.width = backend, counts, width
        self.weights = backend.asarray(np.ascontiguousarray(weights, float))
        self.sources = backend.asarray(sources.astype(np.int64))
        self.outputs = len(counts) * len(weights)

    def row_bytes(self, X: Array) -> float:
        """The memory that `sums` needs for each row of X."""
        return 8.0 * (self.outputs + self.width)

    def add_products(self, X: Array, targets: Array, jobs: np.ndarray, out: Array) -> None:
        """`Backend.kernel_products` for rows that hold kernel values against all rows."""
        source = stored(self.backend, X)
        self.backend.kernel_products(source, targets, self.sources, self.weights, jobs, out)

    def sums(self, X: Array) -> Array:
        """(classes × weight columns, rows of X): each class's weighted sums."""
        xp = self.backend.xp
        height, columns = X.shape[0], self.weights.shape[0]
        out = xp.zeros(self.outputs * height, dtype=xp.float64)
        if self.sources.shape[0]:
            jobs = table(
                JOB,
                len(self.counts),
                target_count=height,
                source_start=offsets_of(self.counts)[:-1],
                source_count=self.counts,
                out_start=np.arange(len(self.counts)) * (columns * height),
                row_stride=1,
                column_stride=height,
            )
            self.add_products(X, xp.arange(height, dtype=xp.int64), jobs, out)
        return xp.reshape(out, (self.outputs, height))


class FeatureExpansion(Expansion):
    """X holds rows, dense or sparse, for a built-in kernel."""

    def __init__(
        self,
        backend: Backend,
        weights: np.ndarray,
        counts: np.ndarray,
        kernel: Formula,
        vectors: Array,
        dtype: str,
    ) -> None:
        self.dtype = getattr(backend.xp, dtype)
        rows = formatted(backend, kernel, to_device(backend, vectors), self.dtype)
        self.format, self.vectors, self.norms = rows.format, rows.features, rows.norms
        super().__init__(backend, weights, counts, np.arange(weights.shape[1]), self.format.width)

    def row_bytes(self, X: Array) -> float:
        if not self.format.densifies and hasattr(X, "nnz"):
            return float(8 * (self.outputs + 2 * X.nnz / X.shape[0]))
        return float(8 * (self.outputs + max(self.width, X.size / X.shape[0])))

    def add_products(self, X: Array, targets: Array, jobs: np.ndarray, out: Array) -> None:
        rows, _ = self.format.prepare(to_device(self.backend, X), self.dtype)
        source = self.format.source(rows, self.vectors)
        self.backend.kernel_products(source, targets, self.sources, self.weights, jobs, out)


class PlainExpansion(Expansion):
    """X holds rows, whose kernel values come from the `Textbook`. It needs no compiled code."""

    def __init__(
        self,
        backend: Backend,
        weights: np.ndarray,
        counts: np.ndarray,
        kernel: Formula,
        vectors: Array,
    ) -> None:
        super().__init__(backend, weights, counts, np.arange(weights.shape[1]), vectors.shape[1])
        self.textbook = Textbook(backend, kernel, to_device(backend, vectors))

    def row_bytes(self, X: Array) -> float:
        width = X.nnz if is_sparse(X) and self.textbook.sparse else self.width
        return float(8 * (self.outputs + min(width, self.width) + 2 * self.sources.shape[0]))

    def sums(self, X: Array) -> Array:
        backend, xp = self.backend, self.backend.xp
        height = X.shape[0]
        values_of = self.textbook.against(to_device(backend, X))
        vectors = np.arange(self.sources.shape[0])
        vector_bytes = self.textbook.row_bytes(height) + 8 * height
        values = xp.empty((len(vectors), height))
        for span in spans(len(vectors), vector_bytes, backend.tuning.tile_bytes):
            values[span, :] = values_of(vectors[span])
        classes = pairwise(offsets_of(self.counts).tolist())
        return xp.concat([self.weights[:, a:b] @ values[a:b, :] for a, b in classes])


class LinearExpansion(Expansion):
    """X holds rows for the linear kernel, under which each problem has one weight for a feature."""

    by_problem = True

    def __init__(self, backend: Backend, weights: Array) -> None:
        """`weights` is (problems, features), on the host."""
        self.narrowed = None
        if is_sparse(weights):
            matrix = to_device(backend, weights)
            self.narrowed = UsedColumns.if_wide(backend, matrix, Term.PRODUCT)
            weights = host_csr(backend, self.narrowed.apply(matrix)) if self.narrowed else weights
            used = np.flatnonzero(np.bincount(weights.indices, minlength=1))
            coef = weights[:, used].toarray()
        else:
            used, coef = np.arange(weights.shape[1]), weights
        xp = backend.xp
        self.backend = backend
        self.outputs, self.width = weights.shape
        self.used = backend.asarray(used)
        # A line has all problems' weights for one used feature. Line 0 stands for the others.
        lines = np.zeros((len(used) + 1, self.outputs))
        lines[1:] = coef.T
        line_of = np.zeros(self.width, np.int64)
        line_of[used] = np.arange(1, len(used) + 1)
        self.lines = backend.asarray(lines)
        self.problems = xp.arange(self.outputs, dtype=xp.int64)
        self.table = Stored(
            values=xp.reshape(self.lines, (-1,)),
            starts=backend.asarray(line_of[:, None] * self.outputs),
            block=xp.zeros(self.outputs, dtype=xp.int64),
            column=self.problems,
        )
        few = self.outputs <= FEW_PROBLEMS and not self.narrowed
        self.by_feature = lines[line_of] if few else None

    def row_bytes(self, X: Array) -> float:
        return float(8 * (self.outputs + 2 * X.size / X.shape[0]))

    def sums(self, X: Array) -> Array:
        if self.by_feature is not None and sparse.issparse(X):
            return self.backend.asarray(X @ self.by_feature).T
        backend, xp = self.backend, self.backend.xp
        rows = to_device(backend, X)
        rows = self.narrowed.apply(rows) if self.narrowed else rows
        if not isinstance(rows, Csr):
            rows = rows if self.used.shape[0] == self.width else xp.take(rows, self.used, axis=1)
            return (xp.astype(rows, xp.float64, copy=False) @ self.lines[1:, :]).T
        # A product with the features as its sources, and one row's values as their weights.
        height = X.shape[0]
        (indptr,) = backend.download(rows.indptr)
        jobs = product_jobs(0, self.outputs, indptr[:-1], np.diff(indptr))
        jobs["out_start"] = np.arange(height) * self.outputs
        out = xp.zeros(height * self.outputs)
        features, values = xp.astype(rows.indices, xp.int64), xp.astype(rows.values, xp.float64)
        backend.kernel_products(self.table, self.problems, features, values[None, :], jobs, out)
        return xp.reshape(out, (height, self.outputs)).T


class TrainingExpansion(Expansion):
    """X lists training rows, whose kernel values the fit may already hold."""

    def __init__(
        self, gram: Gram, weights: np.ndarray, counts: np.ndarray, support: np.ndarray
    ) -> None:
        super().__init__(gram.backend, weights, counts, support, 0)
        self.gram = gram

    def add_products(self, X: Array, targets: Array, jobs: np.ndarray, out: Array) -> None:
        self.gram.add_products(X, self.sources, self.weights, jobs, out)
