"""From an `Objective` to audited weights, a sub-batch of problems at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._backends.types import Array
from ..checks.audit import BLAME, AuditError
from ..clock import Clock, in_turns
from ..problem.solution import Status
from . import audit
from .lagrangian import Lagrangian, Standing, sub_batches
from .losses import Loss
from .newton import TINY
from .objective import Objective
from .part import Rows
from .penalties import Lasso, Penalty, Ridge

PER_CENT = 0.01
"""`tol` is a duality gap in per cent, so scikit-learn's default gives an objective six digits."""

FINEST = 1e-12
"""The least relative gap that is asked for."""

ORDINARY = 100
"""A regression's gap is relative to no more than the loss of so many typical residuals a row. A
wild target would otherwise make the objective so large that the other rows hardly count."""

ROUNDING = 1e-14
"""Of a residual, relative to the targets. With a hard margin, C times that can rule the gap."""

FIRST_BAND = 1 / 3
"""The residuals over which a loss is first smoothed, as a share of the size of the targets."""

FEW_ROWS, SOFT = 10, 10.0
"""With under so many rows for each weight, a large C may never be reached. The fit then begins with
a stiffness that gives a typical row at most this curvature, which suits conjugate gradients."""

FAULTY = 1e-3
"""The audit's relative gap over which rounding cannot explain that the solver found none."""


class Answer(NamedTuple):
    """Audited weights. The other arrays have an entry for each problem."""

    weights: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    primal: np.ndarray
    dual: np.ndarray


@dataclass(frozen=True)
class Primal:
    """Minimises an objective over its rows."""

    rows: Rows
    objective: Objective
    tol: float
    most_steps: int
    observer: Callable[[float], None] | None = None  # is told the largest relative gap

    @property
    def _width(self) -> int:
        return self.rows.features + bool(self.objective.intercept)

    def solve(self, clock: Clock) -> Answer:
        runs = self._sub_batches()
        at_once = self.rows.concurrent and not clock.limited
        answers = self._side_by_side(runs, clock) if at_once else self._in_turns(runs, clock)
        return Answer(*map(np.concatenate, zip(*answers, strict=True)))

    def _side_by_side(self, runs: list[slice], clock: Clock) -> list[Answer]:
        def solve(run: slice) -> Answer:
            try:
                return self._solve(run, clock)
            except BaseException:
                clock.stop()  # An error or Ctrl-C must not wait for the others.
                raise

        return self.rows.backend.each(solve, runs)

    def _in_turns(self, runs: list[slice], clock: Clock) -> list[Answer]:
        """A sub-batch that gets a second turn begins again, and keeps its better answer."""
        turns: dict[int, list[Answer]] = {}
        for run, share in in_turns(clock, runs):
            turns.setdefault(run.start, []).append(self._solve(run, share))
        return [min(own, key=lambda answer: answer.primal.sum()) for own in turns.values()]

    def _sub_batches(self) -> list[slice]:
        objective = self.objective
        if objective.coupled:
            return [slice(0, objective.count)]
        return sub_batches(self.rows.backend, objective.count, len(objective.y), self._width)

    @cached_property
    def _size(self) -> float:
        """Of the first residuals."""
        objective = self.objective
        if objective.loss != "tube" or objective.squared:
            return 1.0
        return float(np.average(np.abs(objective.y), weights=objective.costs)) or 1.0

    @cached_property
    def _ceiling(self) -> float:
        """The most that a gap may be relative to. See `ORDINARY`."""
        objective = self.objective
        if objective.loss != "tube" or objective.squared:
            return np.inf
        y = objective.y[objective.costs > 0]
        apart = np.abs(y - np.median(y))
        typical = np.median(apart[apart > 0]) if apart.any() else np.inf
        return float(ORDINARY * typical * objective.costs.sum())

    def _allowed(self, objective: np.ndarray) -> np.ndarray:
        """The duality gap at which a problem has converged."""
        wanted = PER_CENT * self.tol * np.minimum(objective, self._ceiling)
        return np.asarray(np.maximum(wanted, FINEST * objective) + TINY)

    def _goal(self, now: Standing) -> tuple[np.ndarray, np.ndarray]:
        if self.observer:
            self.observer(float(np.max((now.gap + now.unsettled) / (now.objective + TINY))))
        # Under a tiny C, zero weights are within any share of the least objective, and no model.
        half = self._allowed(now.objective if now.steps else 0 * now.objective) / 2
        loose = now.gap / half
        if not self.objective.squared:
            loose = np.minimum(loose, now.violation / (ROUNDING * self._size))
        return loose, now.unsettled / half

    def _curvature(self, run: slice) -> Array:
        """Of each weight, if all rows are free and their band is the size of the targets."""
        loss = self.rows.begin(run, self._size)
        loss.read()
        return loss.diagonal()

    def _begin(self, run: slice) -> tuple[Loss, Penalty]:
        rows, xp, costs = self.rows, self.rows.backend.xp, self.objective.costs
        count = np.count_nonzero(costs)  # A row of no weight must not even change the path.
        if self.objective.lasso:
            curvature = self._curvature(run)
            typical, cost = xp.where(curvature > 0, curvature, 1.0), costs.sum() / count
            return rows.begin(run, 1.0), Lasso(xp, typical, float(cost))
        band = 1.0 if self.objective.squared else FIRST_BAND
        if count < FEW_ROWS * self._width:
            (of_weights,) = rows.backend.download(self._curvature(run))
            band = max(band, float(np.median(of_weights)) * self._width / count / SOFT)
        return rows.begin(run, band * self._size), Ridge(xp)

    def _solve(self, run: slice, clock: Clock) -> Answer:
        rows, xp, count = self.rows, self.rows.backend.xp, run.stop - run.start
        shape = (1, count * self._width) if self.objective.coupled else (count, self._width)
        loss, penalty = self._begin(run)
        start = xp.zeros(shape, dtype=xp.float64)
        solver = Lagrangian(rows.backend, loss, penalty, start, rows.row_entries, clock.check)
        weights, steps, status = solver.solve(self._goal, self.most_steps)
        weights = weights.reshape(count, -1)
        sums = rows.audit(loss, run, weights)
        primal, dual = audit.both_objectives(self.objective, weights, sums)
        return Answer(weights, steps, self._audited(status, primal, dual), primal, dual)

    def _audited(self, status: np.ndarray, primal: np.ndarray, dual: np.ndarray) -> np.ndarray:
        """The status that the audit bears out."""
        objective = self.objective
        noise = 0.0 if objective.squared else ROUNDING * self._size * objective.costs.sum()
        excess = primal - dual - 2 * (self._allowed(primal) + noise)
        claimed = status == Status.CONVERGED
        if (claimed & (excess > FAULTY * primal + noise / FAULTY)).any():
            raise AuditError(f"The fit failed its audit: its duality gap is not closed. {BLAME}")
        return np.where(claimed & ~(excess <= 0), Status.STALLED, status)
