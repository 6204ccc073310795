"""A batch of problems on the device, and the views of it that shrinking needs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._backends import Backend
from ..._backends.types import REQUEST, Array, Variables, table
from ..._kernels.gram import Gram, Hint
from ..._kernels.jobs import Runs, product_jobs
from ..problem.problems import Problems, count_folds
from .folds import SharedProduct, Sources, share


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
    classes: np.ndarray  # see `Partition.of_problem`
    constraints: int
    folds: int = 1  # see `Problems.folds`

    @classmethod
    def upload(
        cls,
        backend: Backend,
        problems: Problems,
        scores: np.ndarray,
        first: int,
        folds_share: bool = True,
    ) -> Self:
        """The problems at their starting points, numbered from `first`."""
        p = problems
        arrays = (p.rows, scores.copy(), p.start.copy(), p.linear, p.lower, p.upper)
        variables = Variables(*(backend.asarray(np.ascontiguousarray(a)) for a in arrays))
        numbers, classes = first + np.arange(len(p)), p.partition.of_problem
        folds = p.folds if folds_share else 1
        return cls(backend, variables, p.offsets, numbers, classes, p.constraints, folds)

    @property
    def sides(self) -> int:
        """The variables at each position."""
        return int(self.variables.linear.shape[0])

    @property
    def dual_coef(self) -> Array:
        """Each position's coefficient in the model, as a new array."""
        return sum(self.variables.coefficients[side, :] for side in range(self.sides))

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
        folds = 1
        if self.folds > 1:  # Those that keep the same rows can go on sharing.
            (rows,) = self.backend.download(variables.rows)
            folds = count_folds(rows, offsets) or 1
        return replace(
            self,
            variables=variables,
            offsets=offsets,
            numbers=self.numbers[kept],
            classes=self.classes[kept],
            folds=folds,
        )

    def products(self, gram: Gram, weights: Array, targets: Subset) -> Array:
        """K @ weights within each problem, at some positions. Zero weights cost nothing."""
        out = self.backend.xp.zeros(targets.positions.shape, dtype=self.backend.xp.float64)
        self._add(gram, weights, self.where(weights != 0), targets, out)
        return out

    def _add(
        self, gram: Gram, weights: Array, sources: Subset, targets: Subset | None, out: Array
    ) -> None:
        """Add `products` to `out`, which has an element for each target. None is all positions."""
        xp, rows = self.backend.xp, self.variables.rows
        source_rows = xp.take(rows, sources.positions)
        values = xp.take(weights, sources.positions)
        runs = self if targets is None else targets
        counts = runs.counts * (sources.counts > 0)
        jobs = product_jobs(runs.offsets[:-1], counts, sources.offsets[:-1], sources.counts)
        hint = None
        if self.folds > 1 or gram.wants_hints:
            owners = sources.per_position(np.arange(len(self)))
            terms = Sources(owners, *self.backend.download(source_rows, values))
            hint = Hint(terms.rows, self.classes)
            if shared := share(gram, self.offsets, self.folds, terms, jobs):
                everywhere = xp.zeros(rows.shape, dtype=xp.float64)
                self.add_shared_products(gram, shared, everywhere)
                out += everywhere if targets is None else xp.take(everywhere, targets.positions)
                return
        target_rows = rows if targets is None else xp.take(rows, targets.positions)
        gram.add_products(target_rows, source_rows, values[None, :], jobs, out, hint)

    def add_shared_products(self, gram: Gram, shared: SharedProduct, out: Array) -> None:
        """Add a product that `share` laid out."""
        sources, weights = (
            self.backend.asarray(shared.sources),
            self.backend.asarray(shared.weights),
        )
        hint = Hint(shared.sources, self.classes[:: self.folds])
        gram.add_products(self.variables.rows, sources, weights, shared.jobs, out, hint)

    def add_products(self, gram: Gram, weights: Array, wanted: Array | None = None) -> None:
        """Add `products` to the scores of a mask's positions, or of all."""
        backend, sources = self.backend, self.where(weights != 0)
        if wanted is None:
            self._add(gram, weights, sources, None, self.variables.scores)
            return
        if not sources.counts.all():
            wanted = wanted & backend.asarray(self.per_position(sources.counts > 0))
        targets = self.where(wanted)
        scores = backend.xp.take(self.variables.scores, targets.positions)
        self._add(gram, weights, sources, targets, scores)
        self.set_scores(targets, scores)

    def set_scores(self, at: Subset, scores: Array) -> None:
        """Replace the scores of some positions."""
        self.backend.scatter(self.variables.scores, at.positions, scores)

    def download(self) -> list[np.ndarray]:
        """The coefficients and the scores."""
        return self.backend.download(self.variables.coefficients, self.variables.scores)

    def absorb(self, smaller: Self, kept: Subset) -> None:
        """Take back a restricted copy's coefficients and scores."""
        own, theirs = self.variables, smaller.variables
        self.backend.scatter(own.coefficients, kept.positions, theirs.coefficients)
        self.set_scores(kept, theirs.scores)
