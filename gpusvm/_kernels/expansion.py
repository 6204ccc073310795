"""Evaluating a fitted model: weighted sums of kernel values against its support vectors."""

import numpy as np

from .._backends import Backend
from .._backends.types import JOB, Array, table
from .formulas import Formula
from .gram import Gram, stored
from .layout import to_device
from .row_format import RowFormat


class Expansion:
    """Support vectors in consecutive groups, each vector with a column of weights.

    Every kernel value is computed once, weighted by the whole column, and discarded.
    """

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
        """`Backend.products` for the rows of X, which hold kernel values against all rows."""
        source = stored(self.backend, X)
        self.backend.products(source, targets, self.sources, self.weights, jobs, out)

    def sums(self, X: Array) -> Array:
        """(groups × weight columns, rows of X): each group's weighted sums."""
        xp, height, columns = self.backend.xp, X.shape[0], self.weights.shape[0]
        out = xp.zeros(self.outputs * height, dtype=xp.float64)
        if self.sources.shape[0]:
            jobs = table(
                JOB,
                len(self.counts),
                target_count=height,
                source_start=self.counts.cumsum() - self.counts,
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
        super().__init__(backend, weights, counts, np.arange(weights.shape[1]), vectors.shape[1])
        matrix = to_device(backend, vectors)
        self.format, self.dtype = RowFormat(backend, kernel, matrix), getattr(backend.xp, dtype)
        self.vectors, _ = self.format.prepare(matrix, self.dtype)

    def row_bytes(self, X: Array) -> float:
        if self.format.sparse and hasattr(X, "nnz"):
            return float(8 * (self.outputs + 2 * X.nnz / X.shape[0]))
        return super().row_bytes(X)

    def add_products(self, X: Array, targets: Array, jobs: np.ndarray, out: Array) -> None:
        rows, _ = self.format.prepare(to_device(self.backend, X), self.dtype)
        source = self.format.source(rows, self.vectors)
        self.backend.products(source, targets, self.sources, self.weights, jobs, out)


class TrainingExpansion(Expansion):
    """X lists training rows, whose kernel values the fit may already hold."""

    def __init__(
        self, gram: Gram, weights: np.ndarray, counts: np.ndarray, support: np.ndarray
    ) -> None:
        super().__init__(gram.backend, weights, counts, support, 0)
        self.gram = gram

    def add_products(self, X: Array, targets: Array, jobs: np.ndarray, out: Array) -> None:
        self.gram.add_products(X, self.sources, self.weights, jobs, out)
