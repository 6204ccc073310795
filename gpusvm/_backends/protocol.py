"""What the engine asks of a device."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from .types import Array, Matrix, Source, Tuning, Variables, WorkingSets


class Backend(Protocol):
    """An array namespace and a few primitives, each of which takes a whole batch."""

    name: str
    xp: Any
    tuning: Tuning
    shares_host_memory: bool

    def active(self, *, release: bool = False) -> AbstractContextManager[None]:
        """Make the device current. With `release`, hand freed memory back on leaving."""

    def serial_blas(self, work: float) -> AbstractContextManager[None]:
        """Keep BLAS to one thread, for small products of `work` multiply-adds in all."""

    def free_bytes(self) -> int:
        """The memory that this process may fairly take."""

    def asarray(self, array: Array) -> Array:
        """A host array, or one that is already here, as an array of this device."""

    def download(self, *arrays: Array) -> list[np.ndarray]:
        """Arrays on the host, for one synchronisation. They may share memory with the inputs."""

    def scatter(self, into: Array, index: Array, values: Array) -> None:
        """into[..., index] = values, for distinct indices."""

    def convert(self, matrix: Matrix, centre: Array | None, dtype: Any) -> tuple[Matrix, Array]:
        """Float rows minus a centre, as contiguous `dtype`, and their float64 squared lengths.

        Only dense rows take a centre. Rows that need no change are not copied.
        """

    def tiles(
        self, source: Source, targets: Array, sources: Array, jobs: np.ndarray, out: Array
    ) -> None:
        """For each job, write K(its targets, its sources) into the flat array `out`.

        `out` has the type of computed values, and is float64 for stored ones.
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
        the same element.
        """

    def select(
        self, variables: Variables, sets: WorkingSets, orders: np.ndarray, groups: int
    ) -> None:
        """Renew the members and rows of each ordered problem's working set.

        Positions are dealt round-robin into size / (4 * groups) buckets. For each group, a
        bucket owns four slots. Two keep earlier members, free ones first and then the newer.
        The others take the bucket's lowest gradient that can rise and its highest that can
        fall, among the rest; ties go to the lower variable. So the set holds the maximal
        violating pair, and spreads over the data instead of crowding into one bad region.
        """

    def solve_subproblems(
        self,
        variables: Variables,
        sets: WorkingSets,
        orders: np.ndarray,
        groups: int,
        reduction: float,
    ) -> Array:
        """Run SMO inside each working set, and return an (orders, Report.WIDTH) array.

        A problem within its tolerance is left alone. Another runs until its violation is
        under `reduction` times what it was, or under its tolerance, or out of steps. This
        updates the coefficients and the list of moved rows, but not the scores.
        """

    def screen(
        self, variables: Variables, orders: np.ndarray, windows: np.ndarray, active: Array
    ) -> Array:
        """Flag the ordered positions that matter in `active`, and return their count per order.

        `windows` is (orders, groups, 2). A position matters if one of its variables can rise
        with a gradient up to the high end, or can fall with one down to the low end.
        """
