"""A batch of problems on the device, and the views of it that shrinking needs."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from .._backends import Backend
from .._backends.types import ORDER, Array, Variables, table
from .._kernels.gram import Gram
from .._kernels.jobs import ragged_jobs
from .problem import Problems


class Subset(NamedTuple):
    """Some positions of a batch, in order, and where each problem's begin among them."""

    positions: Array
    offsets: np.ndarray


@dataclass(frozen=True)
class Batch:
    """Variables on the device. `numbers` names each problem in the batch that it came from."""

    backend: Backend
    variables: Variables
    offsets: np.ndarray
    numbers: np.ndarray
    blocks: np.ndarray  # see `Partition.of_problem`
    groups: int

    @classmethod
    def upload(cls, backend: Backend, problems: Problems, scores: np.ndarray, first: int) -> Self:
        """The problems at their starting points, numbered from `first`."""
        p = problems
        arrays = (p.rows, scores.copy(), p.start.copy(), p.linear, p.lower, p.upper)
        variables = Variables(*(backend.asarray(np.ascontiguousarray(a)) for a in arrays))
        numbers = first + np.arange(len(p))
        return cls(backend, variables, p.offsets, numbers, p.blocks.of_problem, p.groups)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def counts(self) -> np.ndarray:
        """The positions in each problem."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def net(self) -> Array:
        """Each position's coefficient in the model."""
        return self.backend.xp.sum(self.variables.coefficients, axis=0)

    def orders(self, problems: np.ndarray, **columns: Any) -> np.ndarray:
        """An ORDER table for some of the problems."""
        start, count = self.offsets[problems], self.counts[problems]
        return table(ORDER, len(problems), problem=problems, start=start, count=count, **columns)

    def screen(self, problems: np.ndarray, windows: np.ndarray) -> tuple[Array, Array]:
        """A mask of these problems' positions that matter, and their counts, on the device."""
        xp = self.backend.xp
        active = xp.zeros(self.variables.rows.shape, dtype=xp.bool)
        return active, self.backend.screen(self.variables, self.orders(problems), windows, active)

    def where(self, mask: Array) -> Subset:
        """The positions at which a mask is set."""
        xp = self.backend.xp
        (positions,) = xp.nonzero(mask)
        offsets = xp.searchsorted(positions, self.backend.asarray(self.offsets))
        return Subset(positions, *self.backend.download(offsets))

    def restrict(self, subset: Subset) -> Self:
        """A copy with only these positions, and only the problems that have any."""
        take, kept = self.backend.xp.take, np.flatnonzero(np.diff(subset.offsets))
        variables = Variables(*(take(array, subset.positions, axis=-1) for array in self.variables))
        offsets = np.append(subset.offsets[kept], subset.offsets[-1])
        numbers, blocks = self.numbers[kept], self.blocks[kept]
        return type(self)(self.backend, variables, offsets, numbers, blocks, self.groups)

    def products(self, gram: Gram, weights: Array, targets: Subset | None = None) -> Array:
        """K @ weights within each problem, at some positions or all. Zero weights cost nothing."""
        xp, rows = self.backend.xp, self.variables.rows
        sources = self.where(weights != 0)
        target_rows = rows if targets is None else xp.take(rows, targets.positions)
        out = xp.zeros(target_rows.shape, dtype=xp.float64)
        gram.add_products(
            target_rows,
            xp.take(rows, sources.positions),
            xp.take(weights, sources.positions)[None, :],
            ragged_jobs(self.offsets if targets is None else targets.offsets, sources.offsets),
            out,
        )
        return out

    def catch_up(self, gram: Gram, rows: np.ndarray, change: np.ndarray) -> None:
        """Add to the scores the effect of a change in the coefficients, given on the host."""
        moved = np.flatnonzero(change)
        if moved.size:
            offsets, send = np.searchsorted(moved, self.offsets), self.backend.asarray
            gram.expect(rows[moved], np.repeat(self.blocks, np.diff(offsets), axis=0))
            jobs, variables = ragged_jobs(self.offsets, offsets), self.variables
            sources, weights = send(rows[moved]), send(change[None, moved])
            gram.add_products(variables.rows, sources, weights, jobs, variables.scores)

    def download(self) -> list[np.ndarray]:
        """The coefficients and the scores."""
        return self.backend.download(self.variables.coefficients, self.variables.scores)

    def absorb(self, gram: Gram, part: Self, active: Array, kept: Subset) -> None:
        """Take back a restricted copy's progress, and bring the other scores up to date."""
        scatter, scores = self.backend.scatter, self.variables.scores
        before, dropped = self.net, self.where(~active)
        scatter(self.variables.coefficients, kept.positions, part.variables.coefficients)
        scatter(scores, kept.positions, part.variables.scores)
        change = self.products(gram, self.net - before, dropped)
        scatter(scores, dropped.positions, self.backend.xp.take(scores, dropped.positions) + change)
