"""A batch of problems on the device, and the views of it that shrinking needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._backends import Backend
from ..._backends.types import REQUEST, Array, Variables, table
from ..._kernels.gram import Gram, Hint
from ..._kernels.jobs import Runs, product_jobs
from ..problem.problems import Problems, count_folds
from .folds import Sources, share


@dataclass(frozen=True)
class Subset(Runs):
    """Some positions of a batch, in order, and where each problem's begin among them."""

    positions: Array
    offsets: np.ndarray


@dataclass(frozen=True)
class Batch(Runs):
    """Variables on the device. `numbers` names each problem in the batch that it came from."""

    backend: Backend
    variables: Variables
    offsets: np.ndarray
    numbers: np.ndarray
    parts: np.ndarray  # see `Partition.of_problem`
    constraints: int
    folds: int = 1  # see `Problems.folds`

    @classmethod
    def upload(cls, backend: Backend, problems: Problems, scores: np.ndarray, first: int) -> Self:
        """The problems at their starting points, numbered from `first`."""
        p = problems
        arrays = (p.rows, scores.copy(), p.start.copy(), p.linear, p.lower, p.upper)
        variables = Variables(*(backend.asarray(np.ascontiguousarray(a)) for a in arrays))
        numbers, parts = first + np.arange(len(p)), p.partition.of_problem
        return cls(backend, variables, p.offsets, numbers, parts, p.constraints, p.folds)

    @property
    def sides(self) -> int:
        """The variables at each position."""
        return int(self.variables.linear.shape[0])

    @property
    def dual_coef(self) -> Array:
        """Each position's coefficient in the model."""
        return self.backend.xp.sum(self.variables.coefficients, axis=0)

    def requests(self, problems: np.ndarray, **columns: np.ndarray | float) -> np.ndarray:
        """A REQUEST table for some of the problems."""
        start, count = self.offsets[problems], self.counts[problems]
        return table(REQUEST, len(problems), problem=problems, start=start, count=count, **columns)

    def screen(self, problems: np.ndarray, extremes: Array) -> tuple[Array, Array]:
        """A mask of these problems' active sets, and their sizes, on the device."""
        xp = self.backend.xp
        active = xp.zeros(self.variables.rows.shape, dtype=xp.bool)
        requests = self.requests(problems)
        return active, self.backend.screen(self.variables, requests, extremes, active)

    def where(self, mask: Array) -> Subset:
        """The positions at which a mask is set."""
        xp = self.backend.xp
        (positions,) = xp.nonzero(mask)
        if len(self) == 1:
            return Subset(positions, np.array([0, positions.shape[0]]))
        offsets = xp.searchsorted(positions, self.backend.asarray(self.offsets))
        return Subset(positions, *self.backend.download(offsets))

    def subset(self, positions: np.ndarray) -> Subset:
        """These positions, which are in order."""
        return Subset(self.backend.asarray(positions), np.searchsorted(positions, self.offsets))

    def restrict(self, subset: Subset) -> Self:
        """A copy with only these positions, and only the problems that have any."""
        take, kept = self.backend.xp.take, np.flatnonzero(subset.counts)
        variables = Variables(*(take(array, subset.positions, axis=-1) for array in self.variables))
        offsets = np.append(subset.offsets[kept], subset.offsets[-1])
        numbers, parts, folds = self.numbers[kept], self.parts[kept], self.folds
        if folds > 1:
            (rows,) = self.backend.download(variables.rows)
            folds = count_folds(rows, offsets) or 1
        own = variables, offsets, numbers, parts, self.constraints, folds
        return type(self)(self.backend, *own)

    def products(self, gram: Gram, weights: Array, targets: Subset) -> Array:
        """K @ weights within each problem, at some positions. Zero weights cost nothing."""
        return self._products(gram, weights, targets, self.where(weights != 0))

    def _products(self, gram: Gram, weights: Array, targets: Subset, sources: Subset) -> Array:
        xp, rows = self.backend.xp, self.variables.rows
        source_rows, values = (xp.take(array, sources.positions) for array in (rows, weights))
        starts, hint = targets.offsets[:-1], None
        jobs = product_jobs(starts, targets.counts, sources.offsets[:-1], sources.counts)
        if self.folds > 1 or gram.wants_hints:
            owners = sources.per_position(np.arange(len(self)))
            terms = Sources(owners, *self.backend.download(source_rows, values))
            hint = Hint(terms.rows, self.parts)
            if shared := share(gram, self.offsets, self.folds, terms, jobs):
                everywhere = xp.zeros(rows.shape, dtype=xp.float64)
                self.add_shared_products(gram, *shared, everywhere)
                return xp.take(everywhere, targets.positions)
        out, wanted = xp.zeros(targets.positions.shape, dtype=xp.float64), targets.positions
        gram.add_products(xp.take(rows, wanted), source_rows, values[None, :], jobs, out, hint)
        return out

    def add_shared_products(
        self, gram: Gram, sources: np.ndarray, weights: np.ndarray, jobs: np.ndarray, out: Array
    ) -> None:
        """Add the products that `share` laid out, which have a job for each run of folds."""
        send, hint = self.backend.asarray, Hint(sources, self.parts[:: self.folds])
        gram.add_products(self.variables.rows, send(sources), send(weights), jobs, out, hint)

    def add_products(self, gram: Gram, weights: Array, wanted: Array) -> None:
        """Add `products` to the scores of a mask's positions, in the problems that have any."""
        backend, scores, sources = self.backend, self.variables.scores, self.where(weights != 0)
        if not sources.counts.all():
            wanted = wanted & backend.asarray(self.per_position(sources.counts > 0))
        targets = self.where(wanted)
        change = self._products(gram, weights, targets, sources)
        self.set_scores(targets, backend.xp.take(scores, targets.positions) + change)

    def set_scores(self, at: Subset, scores: Array) -> None:
        """Replace the scores of some positions."""
        self.backend.scatter(self.variables.scores, at.positions, scores)

    def download(self) -> list[np.ndarray]:
        """The coefficients and the scores."""
        return self.backend.download(self.variables.coefficients, self.variables.scores)

    def absorb(self, part: Self, kept: Subset) -> None:
        """Take back a restricted copy's coefficients and scores."""
        self.backend.scatter(
            self.variables.coefficients, kept.positions, part.variables.coefficients
        )
        self.set_scores(kept, part.variables.scores)
