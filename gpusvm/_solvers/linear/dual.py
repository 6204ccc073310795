"""The kernel models' problems under the linear kernel, solved through their weights.

Each variable is a place whose target is minus its linear term, and whose multiplier is the variable
itself. Each equality constraint is an intercept that nothing penalises. The result is a start for
SMO, which nearly always finds nothing left to do, and the engine audits that as it does any other.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..._backends import serial_blas
from ..._backends.types import Array
from ..._kernels.training import FeatureSet
from ..clock import in_turns
from ..problem.feasible import restart
from ..problem.problems import Problems
from ..problem.warm_start import WarmStart
from ..progress import Progress
from .design import Design
from .lagrangian import Lagrangian, Standing, sub_batches
from .losses import Clipped
from .newton import TINY
from .penalties import Ridge

MOST_STEPS = 1000
"""After so many, SMO takes over."""

SHARE_OF_TOL = 0.2
"""For a free row's residual, and again for the error in its score. A violation has two of each."""

ROUGHLY, LAST_STEPS = 0.01, 10
"""The multipliers give weights that are off by the gradient, and could be noise. So once time is
up, a few more steps bring half its square down to this share of the penalty."""


@dataclass(frozen=True)
class _Table:
    """The variables of some problems, as (problems, places). A position's sides are adjacent."""

    problems: Problems

    @property
    def filled(self) -> np.ndarray:
        lengths = self.problems.counts * self.problems.sides
        return np.asarray(np.arange(lengths.max()) < lengths[:, None])

    def of(self, values: np.ndarray, vacant: int = 0) -> np.ndarray:
        """From a value for each variable, or for each position."""
        p = self.problems
        flat = np.broadcast_to(values, p.linear.shape).T.flatten()
        if np.ptp(p.counts) == 0:
            return flat.reshape(len(p), -1)
        table = np.full((len(p), p.longest * p.sides), vacant, flat.dtype)
        table[self.filled] = flat
        return table

    def variables(self, table: np.ndarray) -> np.ndarray:
        """Back to (sides, positions)."""
        return table[self.filled].reshape(-1, self.problems.sides).T


class _SubBatch:
    """Some problems, whose `start` the solver begins from."""

    def __init__(self, data: FeatureSet, rows: Design, problems: Problems) -> None:
        self.backend, self.problems, self.table = data.backend, problems, _Table(problems)
        self.longest = data.largest_norm**0.5 or 1.0
        p, send = problems, data.backend.asarray
        self.plain = replace(rows, rows=send(self.table.of(p.rows, -1)))
        # As large as a row, so that a sum's error weighs as much as a weight's.
        columns = [self.longest * p.in_constraint(number) for number in range(p.constraints)]
        intercepts = (c if isinstance(c, float) else send(self.table.of(c)) for c in columns)
        self.design = replace(self.plain, intercepts=tuple(intercepts))

    def _start(self) -> tuple[Clipped, Ridge, Array]:
        """The loss and penalty at the weights of the start, with intercepts that suit it."""
        p, xp, design = self.problems, self.backend.xp, self.design
        arrays = p.start, p.lower, p.upper, -p.linear
        b, lower, upper, targets = (self.backend.asarray(self.table.of(a)) for a in arrays)
        weights = design.combine(b)
        sums = 1.0 * weights[:, design.features :]  # a copy
        costs, residuals = upper - lower, targets - self.plain.scores(weights)
        telling = costs * (xp.astype((lower < b) & (b < upper), xp.float64) + 1e-9)
        for number, column in enumerate(design.intercepts, design.features):
            own = telling * column
            weights[:, number] = xp.vecdot(own, residuals) / (xp.sum(own * column, axis=1) + TINY)
            residuals -= weights[:, number : number + 1] * column
        band = xp.vecdot(costs, xp.abs(residuals)) / (xp.sum(costs, axis=1) + TINY)
        stiffness = costs / xp.where(band > 0, band, 1.0)[:, None]
        typical = (xp.max(stiffness, axis=1, keepdims=True) + TINY**0.5) * self.longest**2
        loss = Clipped(design, residuals, upper, stiffness, b, lower)
        return loss, Ridge(xp, sums, typical), weights

    def solve(self, tol: np.ndarray, progress: Progress, first: int) -> tuple[Problems, np.ndarray]:
        """As `solve_linear`. The problems are numbered from `first` in the `progress`."""
        p, backend, allowed = self.problems, self.backend, SHARE_OF_TOL * tol
        rounding = np.finfo(float).eps * self.longest * p.reduce(np.maximum, p.upper - p.lower)
        gradient = np.maximum(allowed / self.longest, rounding * np.sqrt(p.counts))
        counted, late = 0, 0  # the steps that were recorded, and those since the time was up

        def goal(now: Standing) -> tuple[np.ndarray, np.ndarray]:
            nonlocal counted, late
            steps, counted = np.full(len(now.numbers), now.steps - counted), now.steps
            if now.steps:
                progress.record(first + now.numbers, steps, 2 * now.violation, 0, len(p.rows))
            if progress.clock.check():
                late += 1
                return np.zeros_like(now.gap), now.unsettled / (ROUGHLY * now.penalty + TINY)
            unsettled = 2 * now.unsettled / gradient[now.numbers] ** 2
            return now.violation / allowed[now.numbers], unsettled

        loss, penalty, weights = self._start()
        entries = self.design.row_entries
        solver = Lagrangian(backend, loss, penalty, weights, entries, lambda: late > LAST_STEPS)
        solver.solve(goal, MOST_STEPS)
        p = restart(p, np.nan_to_num(self.table.variables(loss.retired)))
        weights = self.plain.combine(backend.asarray(self.table.of(p.start)))
        (scores,) = backend.download(self.plain.scores(weights))
        return p, self.table.variables(scores)[0]


def solve_linear(
    data: FeatureSet, problems: Problems, tol: np.ndarray, progress: Progress
) -> tuple[Problems, WarmStart]:
    """The problems with their solution for a start, and its scores."""
    p, rows = problems, Design.of(data.backend, data.matrix)
    b, scores = p.start.copy(), np.zeros(len(p.rows))
    runs = sub_batches(data.backend, len(p), p.longest * p.sides, rows.width)
    with serial_blas(np.inf):
        for run, share in in_turns(progress.clock, runs):
            span = p.span(run.start, run.stop)
            own = replace(p.subrange(run.start, run.stop), start=b[:, span])
            batch = _SubBatch(data, rows, own)
            solved, scores[span] = batch.solve(tol[run], progress.within(share), run.start)
            progress.support += np.count_nonzero(solved.start) - np.count_nonzero(own.start)
            b[:, span] = solved.start
    return replace(p, start=b), WarmStart(b.sum(axis=0), scores)
