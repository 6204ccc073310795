"""What the solvers ask of a device. types.py states the problem and defines the terms."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from .types import (
    Array,
    DType,
    Matrix,
    Namespace,
    Part,
    Prepared,
    Result,
    Source,
    Spacing,
    Tuning,
    Variables,
    WorkingSets,
)


class LinearMap(Protocol):
    """Products with the rows of one matrix, in float64 and in a fixed order.

    `rows` is (lists, places), or None for all rows in each list. A vacant place holds -1, and its
    weight must be zero. A row may be listed twice, in adjacent places.
    """

    def dots(self, vectors: Array, rows: Array | None) -> Array:
        """(lists, places): each row times its list's vector, which may go on past the row's end."""

    def sums(self, weights: Array, rows: Array | None, width: int, squared: bool = False) -> Array:
        """(lists, width): each list's weighted sum of rows, or of their squares, and then zeros."""

    def sums_of_dots(self, vectors: Array, rows: Array, factors: Array, weights: Array) -> Array:
        """Add `factors` times the `dots` to `weights`. Return their `sums`, shaped as `vectors`.

        A weight must be zero where its factor is.
        """

    def outer_sums(self, weights: Array, rows: Array | None) -> Array:
        """(lists, features, features): each list's sum of weight * x xᵀ. No weight is negative."""


class Backend(Protocol):
    """An array namespace, a small runtime, and eight primitives that each take a whole batch."""

    name: str
    xp: Namespace
    tuning: Tuning

    # The runtime

    def active(self, *, release: bool = False) -> AbstractContextManager[None]:
        """Make the device current. With `release`, hand freed memory back on leaving.

        Running out of memory within it raises `MemoryError`, whichever library noticed.
        """

    def free_bytes(self) -> int:
        """The free memory that this process may take, leaving other workers their share."""

    def zeros(self, size: int, dtype: np.dtype) -> Array:
        """A flat array of zeros, aligned as the primitives like best."""

    def asarray(self, array: Array) -> Array:
        """Copy a host array to the device. An array that is already there needs no copy."""

    def download(self, *arrays: Array) -> list[np.ndarray]:
        """Bring arrays to the host, waiting only once. They may share memory with the inputs."""

    def repeat(self, step: Callable[[], None], times: int) -> None:
        """Have the effect of so many calls of `step`, without waiting for the device.

        A device may replay the first call's primitives, so nothing else in it may write an array.
        """

    def each(self, work: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
        """The results of some array work on independent tiles. Threads may take several at once."""

    def scatter(self, into: Array, index: Array, values: Array) -> None:
        """into[..., index] = values, for distinct indices."""

    # The primitives

    def prepare_rows(
        self, matrix: Matrix, centre: Array | None, dtype: DType, spacing: Spacing | None = None
    ) -> Prepared:
        """The rows minus `centre`, as contiguous `dtype`. Rows that need no change are not copied.

        Only dense rows take a centre or a `spacing`. A backend may ignore the latter.
        """

    def linear_map(self, matrix: Matrix) -> LinearMap:
        """The products that the linear solver needs, with rows of either floating type."""

    def kernel_blocks(
        self, source: Source, targets: Array, sources: Array, jobs: np.ndarray, out: Array
    ) -> None:
        """For each job, write K(its targets, its sources) into the flat array `out`.

        `out` has the source's type. For a `Stored` source it may also be float64.
        """

    def kernel_products(
        self,
        source: Source,
        targets: Array,
        sources: Array,
        weights: Array,
        jobs: np.ndarray,
        out: Array,
    ) -> None:
        """For each job, add K(its targets, its sources) @ weights.T into the flat array `out`.

        `weights` is (columns, len(sources)); it and `out` are float64. No two jobs may write
        the same element. Runs of zeros in a lone column of weights may be skipped.
        """

    def select(
        self, variables: Variables, sets: WorkingSets, requests: np.ndarray, constraints: int
    ) -> None:
        """Choose each requested problem's next working set, in `sets.members` and `sets.rows`.

        Positions are dealt round-robin into size / (4 * constraints) buckets. A bucket has four
        slots for each constraint. Two keep members of the last set: free variables first, then the
        newer. The other two take the extremes of the bucket's remaining variables; ties go to the
        lower index. So the set holds the maximal violating pair, and draws on all of the data.
        """

    def solve_subproblems(
        self,
        variables: Variables,
        sets: WorkingSets,
        requests: np.ndarray,
        constraints: int,
        reduction: float,
        relaxation: float,
        report: Array,
    ) -> None:
        """Run SMO inside each requested working set, and update its row of the `Report`.

        A problem whose violation is within its tolerance is left alone. Any other runs until the
        violation in its set falls to `reduction` times what it was or to half the tolerance, or
        until its steps run out. This updates the coefficients, `sets.moved_rows` and
        `sets.moved_by`. The caller updates the scores.

        A pair moves `relaxation` times as far as its own optimum, or to a bound if that is nearer.
        A backend may take longer moves between pair updates. They are not counted as steps.
        """

    def solve_whole(
        self,
        source: Source,
        dtype: np.dtype,
        variables: Variables,
        requests: np.ndarray,
        constraints: int,
        relaxation: float,
        budget: int,
        report: Array,
    ) -> None:
        """Run SMO on all variables of each requested problem, and update its scores too.

        It is `solve_subproblems` all the way to half the tolerance. But the extremes in the
        `Report` are those after the last step, and its moves are left undefined.

        The source is a stored matrix of one block, or dense rows against themselves. The backend
        holds about `budget` bytes of its values at a time, as `dtype`.
        """

    def screen(
        self, variables: Variables, requests: np.ndarray, extremes: Array, active: Array
    ) -> Array:
        """Flag in `active` the positions that shrinking must keep, and count them per request.

        `extremes` is (requests, constraints, 2), on the host or the device: low, then high. A
        position is kept if one of its variables is in I_up with a gradient <= high, or in I_low
        with one >= low.
        """
