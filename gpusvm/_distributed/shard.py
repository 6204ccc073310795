"""Some of the training rows, with the device that computes their kernel values."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from .._backends import Backend
from .._backends.types import Array, DType, Features
from .._kernels.formulas import Formula
from .._kernels.layout import is_sparse, spans, to_device
from .._kernels.row_format import RowFormat
from .._kernels.textbook_sums import Terms, Wanted
from .._kernels.training import FeatureSet, Rounding

if TYPE_CHECKING:
    from .shard_state import ShardState

HostRows: TypeAlias = np.ndarray | sparse.csr_matrix
Reply = TypeVar("Reply")

PIECE_BYTES = 16 << 20
"""The most rows that travel at once, or that a device holds besides its own."""

SMALL_PIECE = 1 << 20
"""However little memory seems free, a piece may be this large, or else a quarter of a shard."""


def stack(pieces: Sequence[HostRows]) -> HostRows:
    """Runs of rows, end to end."""
    if len(pieces) == 1:
        return pieces[0]
    if any(map(is_sparse, pieces)):
        return sparse.vstack([sparse.csr_matrix(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces)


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


class _Resident(NamedTuple):
    """Prepared rows on a device, for some targets."""

    targets: np.ndarray
    features: Features
    places: Array  # of the targets, in `features`


class Shard:
    """Rows in host memory, numbered from zero. Other shards' rows come to it by value.

    A shard that shares its device leaves only `most_resident` rows there between calls.
    """

    def __init__(
        self, backend: Backend, kernel: Formula, rows: HostRows, most_resident: int | None = None
    ) -> None:
        self.backend, self.kernel, self.rows = backend, kernel, rows
        self.most_resident = most_resident
        self.state: ShardState | None = None  # what SMO keeps here between its steps
        self._all_rows: dict[np.dtype, Features] = {}
        self._resident: dict[np.dtype, _Resident] = {}
        self.format, self.facts = self.run(Shard._survey)

    def run(self, function: Callable[..., Reply], *arguments: object) -> Reply:
        """`function(self, *arguments)`, with the device current."""
        with self.backend.active(), np.errstate(over="ignore", invalid="ignore"):
            return function(self, *arguments)

    def _piece_bytes(self) -> int:
        least = min(SMALL_PIECE, self.rows.shape[0] * row_bytes(self.rows) / 4)
        affordable = max(self.backend.free_bytes() / 16, least)
        return int(max(min(affordable, PIECE_BYTES), 1 << 12))

    def _survey(self) -> tuple[RowFormat, Facts]:
        piece_bytes = self._piece_bytes()  # before the rows take their memory
        data = self.feature_set(self.take())
        return data.format, Facts(
            device=self.backend.name,
            step_cost=self.backend.tuning.step_cost,
            piece_bytes=piece_bytes,
            longest=data.longest,
            rounding=data.rounding,
            resolutions={dtype: data.resolution(dtype) for dtype in map(np.dtype, ("f4", "f8"))},
        )

    def describe(self) -> Facts:
        return self.facts

    def feature_set(self, rows: HostRows) -> FeatureSet:
        """Any rows, as a training set on this device."""
        return FeatureSet(self.backend, self.kernel, to_device(self.backend, rows), None)

    def take(self, rows: np.ndarray | None = None) -> HostRows:
        """Some rows, or all, as floats."""
        taken = self.rows if rows is None else self.rows[rows]
        return taken if taken.dtype in (np.float32, np.float64) else taken.astype(float)

    def _prepare(self, rows: HostRows, dtype: DType) -> Features:
        return self.format.prepare(to_device(self.backend, rows), dtype)[0]

    def _on_device(self, targets: Array, dtype: np.dtype) -> tuple[Features, Array]:
        """Prepared rows that include these, and where these are among them."""
        if self.most_resident is None:
            if dtype not in self._all_rows:
                self._all_rows[dtype] = self._prepare(self.take(), dtype)
            return self._all_rows[dtype], self.backend.asarray(targets)
        if dtype in self._resident and np.array_equal(self._resident[dtype].targets, targets):
            return self._resident[dtype].features, self._resident[dtype].places
        self._resident.clear()
        if len(targets) > max(self.rows.shape[0] / 2, self.most_resident):  # Gathering is slower.
            return self._prepare(self.take(), dtype), self.backend.asarray(targets)
        rows, places = np.unique(targets, return_inverse=True)
        features = self._prepare(self.take(rows), dtype)
        places = self.backend.asarray(places)
        if len(targets) <= self.most_resident:  # The same active set will be back in the next step.
            self._resident[dtype] = _Resident(targets, features, places)
        return features, places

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
        backend = self.backend
        own, targets = self._on_device(targets, dtype)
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
        out = self.backend.xp.zeros(len(weights) * len(targets))
        jobs["column_stride"] = len(targets)
        self.add_products(dtype, targets, sources, weights, jobs, out)
        return self.backend.download(out)[0].reshape(len(weights), -1)

    def textbook_sums(self, sample: HostRows, terms: Terms, wanted: Wanted) -> np.ndarray:
        """The wanted sums against any rows. They join a piece of the shard's vectors at a time."""
        rows = np.arange(sample.shape[0])
        scores = np.zeros(len(wanted.columns))
        vector_bytes = row_bytes(sample) + 8 * len(rows)
        for span in spans(len(terms.vectors), vector_bytes, self.facts.piece_bytes):
            data = self.feature_set(stack([sample, self.take(terms.vectors[span])]))
            own = terms.among(np.arange(span.start, span.stop), np.arange(len(rows), data.size))
            scores += data.textbook_sums(rows, own, wanted)
        return scores

    def close(self) -> None:
        """Hand the device's memory back."""
        with self.backend.active(release=True):
            self._all_rows.clear()
            self._resident.clear()
            self.state = None
