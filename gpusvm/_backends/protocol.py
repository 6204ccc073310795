"""What the solvers ask of a device. types.py states the problem and defines the terms."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from .types import (
    Array,
    Cells,
    DType,
    Matrix,
    Namespace,
    Routine,
    Source,
    Tuning,
    Variables,
    WorkingSets,
)


class Backend(Protocol):
    """An array namespace and a few primitives, each of which takes a whole batch."""

    name: str
    xp: Namespace
    tuning: Tuning
    shares_host_memory: bool
    before_use: Callable[[Routine], None] | None  # is told of each routine, and may raise

    def active(self, *, release: bool = False) -> AbstractContextManager[None]:
        """Make the device current. With `release`, hand freed memory back on leaving.

        Running out of memory within it raises `MemoryError`, whichever library noticed.
        """

    def repays_loading(self, work: float) -> bool:
        """Whether to use the primitives for `work` multiply-adds that could do without them.

        They may have to be compiled first. So the answer is no until all such work adds up to that.
        """

    def serial_blas(self, work: float) -> AbstractContextManager[None]:
        """Keep BLAS to one thread, for small products of `work` multiply-adds in all."""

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
        Calls may be nested.
        """

    def scatter(self, into: Array, index: Array, values: Array) -> None:
        """into[..., index] = values, for distinct indices."""

    def convert(self, matrix: Matrix, centre: Array | None, dtype: DType) -> tuple[Matrix, Array]:
        """Return the rows minus `centre` as contiguous `dtype`, and their float64 squared lengths.

        Only dense rows take a centre. Rows that need no change are not copied.
        """

    def quantise(self, rows: Array, unit: float, slack: float, lowest: Array) -> Array | None:
        """Converted dense rows as multiples of `unit`, in a form of the backend's own.

        It is None if a value is over `slack` units from any, or if a dot product could
        overflow. It may also be None unless each column's multiples are among `most_levels` from
        its `lowest`, a whole number in float64. Rows that meet must have had the same `lowest`.
        """

    def tiles(
        self, source: Source, targets: Array, sources: Array, jobs: np.ndarray, out: Array
    ) -> None:
        """For each job, write K(its targets, its sources) into the flat array `out`.

        `out` has the source's type. For a `Stored` source it may also be float64.
        """

    def products(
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
        self, variables: Variables, sets: WorkingSets, requests: np.ndarray, groups: int
    ) -> None:
        """Choose each requested problem's next working set, in `sets.members` and `sets.rows`.

        Positions are dealt round-robin into size / (4 * groups) buckets. A bucket has four slots
        for each group. Two keep members of the last set: free variables first, then the newer.
        The other two take the extremes of the bucket's remaining variables; ties go to the lower
        index. So the set holds the maximal violating pair, and is spread over the data.
        """

    def solve_subproblems(
        self,
        variables: Variables,
        sets: WorkingSets,
        requests: np.ndarray,
        groups: int,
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

    def deal(self, variables: Variables, pool: Array, nearness: Array, cells: Cells) -> None:
        """Deal the members of one working set, `pool`, into `cells`, with their rows and `before`.

        `nearness` is (CELLS, slots). Slot s goes to the cell with the highest: of equals to cell
        s % CELLS, or else to the first. A cell takes members in order, until it is full.

        Then each cell's `draws` grows by CELLS, and its centre moves to the position that lies
        (draws * GOLDEN % 2³²) / 2³² of the way through. So a replayed step has new cells.
        """

    def join(self, variables: Variables, cells: Cells, report: Array) -> None:
        """Cut each cell's move to a length in [0, 1], and apply so much of its `changes`.

        The lengths lower the objective by LENGTH_SWEEPS sweeps of coordinate descent from zero.
        A move sums to zero but for rounding, so its slope is measured from its cell's low extreme.
        The problem's one row of `report` gains the steps and the new support. The cells' steps
        and `changes` are cleared.
        """

    def screen(
        self, variables: Variables, requests: np.ndarray, extremes: Array, active: Array
    ) -> Array:
        """Flag in `active` the positions that shrinking must keep, and count them per request.

        `extremes` is (requests, groups, 2), on the host or the device: low, then high. A position
        is kept if one of its variables can rise and has a gradient <= high, or can fall and has
        one >= low.
        """
