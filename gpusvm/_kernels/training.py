"""Training data in its three forms, each of which can open a `Gram`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._backends import Backend
from .._backends.types import Array, Computed, Features, Link, Matrix
from .cache import CachedGram, Partition
from .formulas import Kernel
from .gram import Gram, PiecewiseGram, stored
from .layout import take_rows
from .space import Space

CACHE_SHARE = 0.5
"""The most of the free memory that kernel values may take."""

TRIVIAL_BYTES = 1 << 20
"""Memory that is taken without asking what is free."""

MANY_REPEATS, WIDEST_REPEATS = 0.1, 512
"""The share of repeated rows that repays merging, and the widest rows in which to look."""

MAX_LOG10 = {4: 30.0, 8: 150.0}
"""By item size, the largest kernel values whose sums and squares are still safe."""

OVERFLOW = (
    "The dual coefficients or intercepts are not finite, because kernel values overflow. "
    "Rescale the data, for example with StandardScaler, or lower gamma or degree."
)


class Demand(NamedTuple):
    """What a solver will ask of a kernel matrix."""

    blocks: Partition
    block_entries: float  # values that it will ask for in tiles
    revisits: bool  # whether a row will be a source of products again and again


class Rounding(NamedTuple):
    """The absolute error of float32 kernel values."""

    typical: float
    worst: float


class TrainingSet(ABC):
    """Rows whose kernel matrix can be had."""

    def __init__(self, backend: Backend, size: int, cache_size: float | None) -> None:
        self.backend, self.size = backend, size
        self.limit = float("inf") if cache_size is None else cache_size * 2**20

    def budget(self, wanted: float) -> int:
        """As much of `wanted` bytes as kernel values may take."""
        free = CACHE_SHARE * self.backend.free_bytes() if wanted > TRIVIAL_BYTES else wanted
        return int(min(wanted, free, self.limit))

    @abstractmethod
    def gram(self, dtype: Any, demand: Demand | None = None) -> Gram:
        """The kernel matrix, held or cached if the demand makes that pay."""


class FeatureSet(TrainingSet):
    """Dense or sparse rows under a built-in kernel."""

    def __init__(
        self, backend: Backend, kernel: Kernel, matrix: Matrix, cache_size: float | None
    ) -> None:
        super().__init__(backend, matrix.shape[0], cache_size)
        self.kernel, self.space = kernel, Space(backend, kernel, matrix)
        self.matrix = self.space.lay_out(matrix)
        self.exact, self.norms = self._source(self.matrix, backend.xp.float64)
        self.magnitude = kernel.log10_bound(float(backend.xp.max(self.norms)))
        if not self.magnitude < MAX_LOG10[8]:
            raise ValueError(OVERFLOW)

    def _source(self, matrix: Matrix, dtype: Any) -> tuple[Computed, Array]:
        features, norms = self.space.embed(matrix, dtype)
        return self.space.source(features, features), norms

    @cached_property
    def rounded(self) -> Computed:
        return self._source(self.matrix, self.backend.xp.float32)[0]

    @cached_property
    def extremes(self) -> np.ndarray:
        """The longest rows, whose kernel values round worst."""
        return self.backend.download(self.backend.xp.argsort(self.norms)[-32:])[0]

    @cached_property
    def twins(self) -> np.ndarray | None:
        """A number for each row that equal rows share, or None if too few repeat to matter.

        Rows count as equal if two random projections of them agree to the last bit.
        """
        backend, width = self.backend, self.matrix.shape[1]
        if width > WIDEST_REPEATS:
            return None
        xp, rows = backend.xp, self.exact.right._replace(shift=backend.xp.zeros(self.size))
        directions = backend.asarray(np.random.default_rng(0).standard_normal((2, width)))
        probes = Features(self.space.lay_out(directions), xp.zeros(2))
        projections = Gram(backend, Computed(probes, rows, Link.IDENTITY, 1.0, 0))
        (both,) = backend.download(projections.matrix(xp.arange(2), xp.arange(self.size)))
        order = np.argsort(both[:, 0])
        numbers = np.r_[0, np.diff(both[order], axis=0).any(axis=1).cumsum()]
        return numbers[np.argsort(order)] if numbers[-1] < (1 - MANY_REPEATS) * self.size else None

    @cached_property
    def rounding(self) -> Rounding | None:
        """How wrong float32 values are, on a sample; None if they would overflow."""
        if self.magnitude > MAX_LOG10[4]:
            return None
        xp = self.backend.xp
        rows = np.union1d(self.extremes, np.linspace(0, self.size - 1, 96).astype(np.int64))
        sample, index = take_rows(self.backend, self.matrix, rows), xp.arange(len(rows))
        exact, rounded = (
            Gram(self.backend, self._source(sample, dtype)[0]).matrix(index, index)
            for dtype in (xp.float64, xp.float32)
        )
        errors = xp.abs(exact - rounded)
        return Rounding(float(xp.mean(errors * errors)) ** 0.5, float(xp.max(errors)))

    def gram(self, dtype: Any, demand: Demand | None = None) -> Gram:
        backend = self.backend
        source = self.exact if dtype == backend.xp.float64 else self.rounded
        direct = Gram(backend, source)
        if demand is None or source.cost < backend.tuning.cache_above:
            return direct
        whole = self.size**2 * direct.dtype.itemsize
        if demand.block_entries > self.size**2 / 2 and self.budget(whole) == whole:
            rows = backend.xp.arange(self.size)
            return Gram(backend, stored(backend, direct.matrix(rows, rows), symmetric=True))
        if demand.revisits:
            return CachedGram(backend, source, demand.blocks, self.budget(2 * whole))
        return direct


class PrecomputedSet(TrainingSet):
    """A kernel matrix that the caller holds."""

    def __init__(self, backend: Backend, matrix: Array, cache_size: float | None) -> None:
        super().__init__(backend, matrix.shape[0], cache_size)
        self._gram = Gram(backend, stored(backend, matrix, symmetric=True))

    def gram(self, dtype: Any, demand: Demand | None = None) -> Gram:
        return self._gram


class CallableSet(TrainingSet):
    """Rows of any kind. `piece(rows, columns)` gives their kernel values; None means all."""

    def __init__(
        self, backend: Backend, piece: Callable[..., Array], size: int, cache_size: float | None
    ) -> None:
        super().__init__(backend, size, cache_size)
        if (budget := self.budget(8 * size**2)) == 8 * size**2:
            self._gram = Gram(backend, stored(backend, piece(None, None), symmetric=True))
        else:
            self._gram = PiecewiseGram(backend, piece, min(budget, 64 << 20))

    def gram(self, dtype: Any, demand: Demand | None = None) -> Gram:
        return self._gram
