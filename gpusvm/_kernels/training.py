"""Training data in its three forms, each of which can open a `Gram`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from .._backends import Backend, serial_blas
from .._backends.types import Array, Computed, Csr, DType, Epilogue, Features, Matrix
from .cache import CachedGram, Partition
from .formulas import Formula, Kernel
from .gram import Gram, MatrixGram, PiecewiseGram, stored
from .jobs import grouped
from .layout import host_csr, spans, take_rows
from .reference import Reference, Textbook, stored_reference
from .row_format import formatted
from .textbook_sums import Terms, Wanted, textbook_sums

CACHE_SHARE = 0.5
"""The most of the free memory that kernel values may take."""

TRIVIAL_BYTES = 1 << 20
"""Memory that is taken without asking what is free."""

LONGEST = 32
"""The longest rows that are tried for their rounding."""

MAX_LOG10 = {4: 30.0, 8: 150.0}
"""By item size, the largest kernel values whose sums and squares are still safe."""

OVERFLOW = (
    "The dual coefficients or intercepts are not finite, because kernel values overflow. "
    "Rescale the data, for example with StandardScaler, or lower gamma or degree."
)


Piece: TypeAlias = Callable[[np.ndarray | None, np.ndarray | None], Array]
"""The kernel between two lists of rows, where None is all rows."""


class Storage(Enum):
    """Which kernel values are kept."""

    NONE = "not stored"
    CACHE = "rows are cached"
    MATRIX = "the whole matrix is stored"


class Rounding(NamedTuple):
    """The absolute error of float32 kernel values."""

    typical: float  # root-mean-square, between evenly spaced rows
    worst: float  # among those and the longest


class TrainingSet(ABC):
    """Rows whose kernel matrix can be had."""

    def __init__(
        self, backend: Backend, kernel: Kernel, size: int, cache_size: float | None
    ) -> None:
        self.backend, self.kernel, self.size = backend, kernel, size
        self.device = backend.name
        self.limit = math.inf if cache_size is None else cache_size * 2**20

    def budget(self, wanted: float) -> int:
        """As much of `wanted` bytes as kernel values may take."""
        free = CACHE_SHARE * self.backend.free_bytes() if wanted > TRIVIAL_BYTES else wanted
        return int(min(wanted, free, self.limit))

    @abstractmethod
    def gram(self, dtype: DType) -> Gram:
        """The kernel matrix. It stores nothing that it computes."""

    def storing_gram(
        self, dtype: DType, storage: Storage, partition: Partition, capacity: int
    ) -> Gram:
        """The kernel matrix, with this storage."""
        gram = self.gram(dtype)
        if storage is Storage.MATRIX:
            # In the order of the classes, a problem's values lie in a few runs of each row.
            return MatrixGram(gram, grouped(partition.of_row))
        if storage is Storage.CACHE:
            return CachedGram(self.backend, gram.source, partition, capacity)
        return gram

    @abstractmethod
    def reference(self, sample: np.ndarray) -> Reference:
        """Kernel values against these rows, by a route that shares nothing with `gram`."""

    def textbook_sums(self, sample: np.ndarray, terms: Terms, wanted: Wanted) -> np.ndarray:
        """The wanted scores of a sample of rows, by the `reference`."""
        return textbook_sums(self.backend, self.reference(sample), len(sample), terms, wanted)

    def fetch(self, rows: np.ndarray) -> np.ndarray | sparse.csr_array:
        """Some rows' features, on the host. Only a built-in kernel has any."""
        return np.empty((0, 0))

    @cached_property
    def rounding(self) -> Rounding | None:
        """How wrong float32 values are, on a sample; None if float32 cannot be used."""
        return None

    @abstractmethod
    def resolution(self, dtype: DType) -> float:
        """The largest error that rounding to this type usually makes in a kernel value."""

    @cached_property
    def sample(self) -> np.ndarray:
        """The kernel matrix of some evenly spaced rows, on the host."""
        rows = np.arange(0, self.size, math.ceil(self.size / 256))
        return self.backend.download(self.reference(rows).values(rows))[0]

    @cached_property
    def longest(self) -> np.ndarray:
        """The rows whose kernel values round worst, with the very worst last."""
        return np.empty(0, np.int64)


class FeatureSet(TrainingSet):
    """Dense or sparse rows under a built-in kernel."""

    kernel: Formula

    def __init__(
        self, backend: Backend, kernel: Formula, matrix: Matrix, cache_size: float | None
    ) -> None:
        super().__init__(backend, kernel, matrix.shape[0], cache_size)
        self.given = matrix
        rows = formatted(backend, kernel, matrix, backend.xp.float64)
        self.format, self.matrix, self.norms = rows.format, rows.matrix, rows.norms
        self.exact = self.format.source(rows.features, rows.features)
        self.largest_norm = float(backend.xp.max(self.norms))
        self.magnitude = kernel.log10_bound(self.largest_norm)
        if not self.magnitude < MAX_LOG10[8]:
            raise ValueError(OVERFLOW)

    def _in_float32(self, matrix: Matrix) -> Computed:
        features, _ = self.format.convert(matrix, self.backend.xp.float32)
        return self.format.source(features, features)

    @cached_property
    def rounded(self) -> Computed:
        return self._in_float32(self.matrix)

    @cached_property
    def longest(self) -> np.ndarray:
        (norms,) = self.backend.download(self.norms)
        rows = norms.argpartition(-min(LONGEST, self.size))[-LONGEST:]
        return rows[norms[rows].argsort()]

    @cached_property
    def _projections(self) -> Array:
        """(rows, 2). Rows count as equal if these random projections agree to the last bit."""
        backend, xp = self.backend, self.backend.xp
        width = self.matrix.shape[1]
        rows = self.exact.right._replace(shift=xp.zeros(self.size))
        directions = backend.asarray(np.random.default_rng(0).standard_normal((2, width)))
        probes = Features(self.format.arrange(directions), xp.zeros(2))
        projections = Gram(backend, Computed(probes, rows, Epilogue.IDENTITY, 1.0, 0))
        return projections.matrix(xp.arange(2), xp.arange(self.size))

    def _ties(self, values: Array) -> int:
        ordered = self.backend.xp.sort(values, stable=False)
        return int(self.backend.xp.count_nonzero(ordered[1:] == ordered[:-1]))

    @cached_property
    def most_duplicates(self) -> int:
        """A cheap bound on `duplicate_count`: equal rows have equal lengths."""
        return self._ties(self.norms)

    @cached_property
    def duplicate_count(self) -> int:
        """About how many rows are equal to an earlier one."""
        return self._ties(self._projections[:, 0])

    @cached_property
    def duplicates(self) -> np.ndarray:
        """A number for each row, which equal rows share."""
        (both,) = self.backend.download(self._projections)
        order = np.argsort(both[:, 0])
        first, second = (np.diff(projection[order]) != 0 for projection in both.T)
        numbers = np.zeros(self.size, np.int64)
        numbers[order[1:]] = (first | second).cumsum()
        return numbers

    @cached_property
    def rounding(self) -> Rounding | None:
        if self.magnitude > MAX_LOG10[4]:
            return None
        xp = self.backend.xp
        spaced = np.unique(np.linspace(0, self.size - 1, 128).astype(np.int64))
        rows = np.concatenate([spaced, self.longest])
        sample = take_rows(self.backend, self.matrix, rows)
        index = xp.arange(len(rows))
        source = self._in_float32(sample).without_codes  # Other rows may have none.
        rounded = Gram(self.backend, source).matrix(index, index)
        with serial_blas(len(rows) ** 2 * self.exact.cost(self.backend.tuning)):
            errors = xp.abs(self.reference(rows).values(rows) - rounded)
        ordinary = errors[: len(spaced), : len(spaced)]
        return Rounding(float(xp.mean(ordinary * ordinary)) ** 0.5, float(xp.max(errors)))

    def fetch(self, rows: np.ndarray) -> np.ndarray | sparse.csr_array:
        backend, given = self.backend, self.given
        if isinstance(given, Csr):
            return host_csr(backend, take_rows(backend, given, rows))
        found = np.empty((len(rows), given.shape[1]))

        def copy(span: slice) -> None:
            (found[span],) = backend.download(take_rows(backend, given, rows[span]))

        backend.each(copy, spans(len(rows), 8 * given.shape[1], backend.tuning.tile_bytes))
        return found

    def gram(self, dtype: DType) -> Gram:
        return Gram(self.backend, self.exact if dtype == np.float64 else self.rounded)

    @cached_property
    def _textbook(self) -> Textbook:
        return Textbook(self.backend, self.kernel, self.given)

    def reference(self, sample: np.ndarray) -> Reference:
        return self._textbook.reference(sample)

    def resolution(self, dtype: DType) -> float:
        sensitivity = self.kernel.sensitivity(self.largest_norm, self.matrix.shape[1])
        return float(np.finfo(dtype).eps) * float(sensitivity)


class PrecomputedSet(TrainingSet):
    """A kernel matrix that the caller holds."""

    def __init__(
        self, backend: Backend, kernel: Kernel, matrix: Array, cache_size: float | None
    ) -> None:
        super().__init__(backend, kernel, matrix.shape[0], cache_size)
        # It is symmetric, and one source's values are read together, so they should be adjacent.
        by_column = isinstance(matrix, np.ndarray) and matrix.strides[0] < matrix.strides[1]
        self.matrix = matrix.T if by_column or matrix.flags.f_contiguous else matrix
        self._gram = Gram(backend, stored(backend, self.matrix.T))

    def gram(self, dtype: DType) -> Gram:
        return self._gram

    def reference(self, sample: np.ndarray) -> Reference:
        return stored_reference(self.backend, self.matrix, sample)

    def resolution(self, dtype: DType) -> float:
        return float(np.finfo(dtype).eps) * float(np.abs(self.sample).max())


class CallableSet(TrainingSet):
    """Rows of any kind, too many for their matrix to be held. `piece` computes any of it."""

    def __init__(
        self, backend: Backend, kernel: Kernel, piece: Piece, size: int, cache_size: float | None
    ) -> None:
        super().__init__(backend, kernel, size, cache_size)
        self.piece = piece
        self.tile_bytes = self.budget(64 << 20)

    def gram(self, dtype: DType) -> Gram:
        return PiecewiseGram(self.backend, self.piece, self.tile_bytes)

    def reference(self, sample: np.ndarray) -> Reference:
        def values(rows: np.ndarray) -> Array:
            xp = self.backend.xp
            runs = spans(len(sample), 8 * len(rows), self.tile_bytes)
            pieces = [self.backend.asarray(self.piece(sample[run], rows)) for run in runs]
            return xp.astype(xp.concat(pieces), xp.float64, copy=False).T

        return Reference(values, 0, is_callers=True)

    def resolution(self, dtype: DType) -> float:
        # The function may work in float32, and round differently in pieces of another shape.
        return float(np.finfo(np.float32).eps) * float(np.abs(self.sample).max())


def from_function(
    backend: Backend, kernel: Kernel, piece: Piece, size: int, cache_size: float | None
) -> TrainingSet:
    """The training set of a kernel function: its whole matrix, if that fits."""
    by_piece = CallableSet(backend, kernel, piece, size, cache_size)
    if by_piece.budget(8 * size**2) == 8 * size**2:
        with suppress(MemoryError):  # Another process took the memory first.
            return PrecomputedSet(backend, kernel, piece(None, None), cache_size)
    return by_piece
