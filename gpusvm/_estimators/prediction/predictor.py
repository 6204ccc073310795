"""Decision values of a fitted model, a tile of rows at a time, and votes among class pairs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._backends import Backend
from ..._backends.types import Array
from ..._kernels.expansion import Expansion
from ..._kernels.layout import spans
from ..._solvers.problem.tasks import class_pairs

FEW_ROWS = 64
"""A request of up to so many rows is small, whatever the model. None waits for compiled code."""

TILES = 16
"""A prediction tile, in the backend's `tile_bytes`."""


class Pairs:
    """The bookkeeping of one-vs-one. Arrays have a row per pair and a column per sample.

    In LIBSVM's layout, class i's weights against class j are row j of `dual_coef_` if j < i,
    and row j - 1 otherwise. Call that class i's *seat* for j.
    """

    def __init__(self, backend: Backend, classes: int) -> None:
        self.xp, self.classes = backend.xp, classes
        first, second = class_pairs(classes).T
        seats = np.stack([first * (classes - 1) + second - 1, second * (classes - 1) + first])
        role, pair = np.divmod(np.argsort(seats.ravel()), len(first))
        self.seats, self.pair_of_seat = backend.asarray(seats), backend.asarray(pair)
        self.comes_first = backend.asarray((role == 0).reshape(classes, classes - 1, 1))

    def decisions(self, sums: Array) -> Array:
        """Each pair's sum over both of its classes, from the sums by seat."""
        first, second = (self.xp.take(sums, self.seats[role, :], axis=0) for role in (0, 1))
        return first + second

    def by_class(self, values: Array) -> Array:
        """(classes, rivals, samples): each pair's values, at both of its seats."""
        seated = self.xp.take(values, self.pair_of_seat, axis=0)
        return seated.reshape((self.classes, self.classes - 1, -1))

    def votes(self, first_wins: Array) -> Array:
        """(classes, samples): the pairs that each class wins."""
        won = self.by_class(first_wins) == self.comes_first
        narrow = np.uint8 if self.classes <= 256 else np.int64  # Bytes add many times faster.
        return self.xp.sum(won.view(np.uint8), axis=1, dtype=narrow)

    def ranking(self, decisions: Array) -> Array:
        """Votes, plus the summed decisions squeezed into (-1/3, 1/3) to break their ties."""
        xp, seated = self.xp, self.by_class(decisions)
        confidence = xp.sum(xp.where(self.comes_first, seated, -seated), axis=1)
        return self.votes(decisions >= 0) + confidence / (3 * (xp.abs(confidence) + 1))


@dataclass(frozen=True)
class Predictor:
    """A fitted model on one device."""

    expansion: Expansion
    intercept: Array  # (problems, 1)
    pairs: Pairs | None

    @property
    def backend(self) -> Backend:
        return self.expansion.backend

    @np.errstate(over="ignore", invalid="ignore")
    def sums(self, tile: Array) -> Array:
        """(problems, rows of the tile): the decision values without their intercepts."""
        xp = self.backend.xp
        sums = self.expansion.sums(tile)
        if xp.count_nonzero(xp.isfinite(sums)) < sums.size:  # `all` is slower on few values.
            raise ValueError("Kernel values overflow on these rows. Scale them as for the fit.")
        if self.pairs is None or self.expansion.by_problem:
            return sums
        return self.pairs.decisions(sums)

    def decisions(self, tile: Array) -> Array:
        """(problems, rows of the tile)."""
        return self.sums(tile) + self.intercept

    def map(
        self,
        tile_of: Callable[[slice], Array],
        count: int,
        row_bytes: float,
        finish: Callable[["Predictor", Array], Array],
    ) -> Array:
        """`finish` of each tile's decisions, whose last axis is rows, stacked with rows first."""
        xp, out = self.backend.xp, None
        for span in spans(count, row_bytes, self._budget(count * row_bytes)):
            result = finish(self, self.decisions(tile_of(span)))
            result = result.T if result.ndim == 2 else result
            if out is None:
                out = xp.empty((count, *result.shape[1:]), dtype=result.dtype)
            out[span, ...] = result
        return out

    def _budget(self, wanted: float) -> float:
        tile = self.backend.tuning.tile_bytes
        return wanted if wanted < 1 << 16 else min(TILES * tile, self.backend.free_bytes() / 8)
