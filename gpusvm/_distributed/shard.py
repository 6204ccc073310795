"""Some of the training rows, with the device that computes their kernel values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from .._backends import Backend
from .._backends.types import Array, DType, Features
from .._kernels.formulas import Formula
from .._kernels.layout import is_sparse, spans, to_device
from .._kernels.textbook_sums import Terms, Wanted
from .._kernels.training import FeatureSet, Rounding

HostRows: TypeAlias = np.ndarray | sparse.csr_matrix
Reply = TypeVar("Reply")

PIECE_BYTES = 16 << 20
"""The most rows that travel at once, or that a device holds besides its own."""


def stack(parts: Sequence[HostRows]) -> HostRows:
    """Runs of rows, end to end."""
    if len(parts) == 1:
        return parts[0]
    if any(map(is_sparse, parts)):
        return sparse.vstack([sparse.csr_matrix(part) for part in parts], format="csr")
    return np.concatenate(parts)


def row_bytes(rows: HostRows) -> float:
    """The size of an average row in float64, or dense if a device may make it so.

    It reads only the shape and the number of stored entries.
    """
    height, width = rows.shape
    return 8.0 * min(width, 1 + 50 * rows.size / height)


class Facts(NamedTuple):
    """What plans and audits need to know of a shard. See `FeatureSet` and `Tuning`."""

    device: str
    step_cost: float
    piece_bytes: int
    longest: np.ndarray
    rounding: Rounding | None
    resolutions: dict[np.dtype, float]


class Shard:
    """Rows in host memory, numbered from zero. Other shards' rows come to it by value.

    A shard that shares its device with others keeps at most `room` rows there between calls.
    """

    part: Any = None
    """What a solver keeps here between its steps."""

    def __init__(
        self, backend: Backend, kernel: Formula, rows: HostRows, room: int | None = None
    ) -> None:
        self.backend, self.kernel, self.rows, self.room = backend, kernel, rows, room
        self._kept: dict[np.dtype, tuple[Array, Features, Array]] = {}
        self.format, self.facts = self.run(Shard._survey)

    def run(self, function: Callable[..., Reply], *arguments: object) -> Reply:
        """`function(self, *arguments)`, with the device current."""
        with self.backend.active(), np.errstate(over="ignore", invalid="ignore"):
            return function(self, *arguments)

    def _survey(self) -> tuple[Any, Facts]:
        backend = self.backend
        piece = min(PIECE_BYTES, backend.free_bytes() // 16)
        data = self.feature_set(self.take(slice(None)))
        units = {np.dtype(dtype): data.resolution(dtype) for dtype in (np.float32, np.float64)}
        device = backend.name, backend.tuning.step_cost, max(piece, 1 << 12)
        return data.format, Facts(*device, data.longest, data.rounding, units)

    def describe(self) -> Facts:
        return self.facts

    def feature_set(self, rows: HostRows) -> FeatureSet:
        """Any rows, as a training set on this device."""
        return FeatureSet(self.backend, self.kernel, to_device(self.backend, rows), None)

    def take(self, rows: np.ndarray | slice) -> HostRows:
        """Some rows, as floats."""
        taken = self.rows if isinstance(rows, slice) and rows == slice(None) else self.rows[rows]
        return taken if taken.dtype in (np.float32, np.float64) else taken.astype(float)

    def _prepare(self, rows: HostRows, dtype: DType) -> Features:
        return self.format.prepare(to_device(self.backend, rows), dtype)[0]

    def _on_device(self, targets: Array, dtype: np.dtype) -> tuple[Features, Array]:
        """Prepared rows that include these, and where these are among them."""
        if self.room is None:
            if dtype not in self._kept:
                self._kept[dtype] = None, self._prepare(self.take(slice(None)), dtype), None
            return self._kept[dtype][1], self.backend.asarray(targets)
        if dtype in self._kept and np.array_equal(self._kept[dtype][0], targets):
            return self._kept[dtype][1:]
        self._kept.clear()
        if 2 * len(targets) > max(self.rows.shape[0], 2 * self.room):  # Gathering would be slower.
            return self._prepare(self.take(slice(None)), dtype), self.backend.asarray(targets)
        rows, places = np.unique(targets, return_inverse=True)
        found = self._prepare(self.take(rows), dtype), self.backend.asarray(places)
        if len(targets) <= self.room:  # The same active set will be back in the next step.
            self._kept[dtype] = targets, *found
        return found

    def add_products(
        self,
        dtype: np.dtype,
        targets: Array,
        sources: HostRows,
        weights: np.ndarray,
        jobs: np.ndarray,
        out: Array,
    ) -> None:
        """`Backend.kernel_products` of this shard's targets, with sources from anywhere."""
        backend, (own, targets) = self.backend, self._on_device(targets, dtype)
        source = self.format.source(own, self._prepare(sources, dtype))
        numbers = backend.xp.arange(sources.shape[0], dtype=backend.xp.int64)
        backend.kernel_products(source, targets, numbers, backend.asarray(weights), jobs, out)

    def products(
        self,
        dtype: np.dtype,
        targets: np.ndarray,
        sources: HostRows,
        weights: np.ndarray,
        jobs: np.ndarray,
    ) -> np.ndarray:
        """(columns of weights, targets): the results of `product_jobs`, on the host."""
        out, jobs["column_stride"] = (
            self.backend.xp.zeros(len(weights) * len(targets)),
            len(targets),
        )
        self.add_products(dtype, targets, sources, weights, jobs, out)
        return self.backend.download(out)[0].reshape(len(weights), -1)

    def textbook_sums(self, sample: HostRows, terms: Terms, wanted: Wanted) -> np.ndarray:
        """The wanted sums against any rows. They join a piece of the shard's vectors at a time."""
        rows = np.arange(sample.shape[0])
        scores, each = np.zeros(len(wanted.columns)), row_bytes(sample) + 8 * len(rows)
        for span in spans(len(terms.vectors), each, self.facts.piece_bytes):
            data = self.feature_set(stack([sample, self.take(terms.vectors[span])]))
            own = terms.among(np.arange(span.start, span.stop), np.arange(len(rows), data.size))
            scores += data.textbook_sums(rows, own, wanted)
        return scores

    def close(self) -> None:
        """Hand the device's memory back."""
        with self.backend.active(release=True):
            self._kept, self.part = {}, None
