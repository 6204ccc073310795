"""From an `Objective` to audited weights, a sub-batch of problems at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._kernels.layout import spans
from ..checks.audit import BLAME, AuditError
from ..clock import Clock, in_turns
from ..problem.solution import Status
from . import audit
from .lagrangian import Lagrangian, Standing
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

NUMBERS_PER_PLACE, NUMBERS_PER_WEIGHT = 12, 12
"""What the solver holds for each row and each weight of a problem, with temporaries."""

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
        answers: dict[int, Answer] = {}

        def solve(number: int, clock: Clock = clock) -> None:
            try:
                answer = self._solve(runs[number], clock)
            except BaseException:
                clock.stop()  # Other sub-batches may be running beside this one.
                raise
            if number not in answers or answer.primal.sum() < answers[number].primal.sum():
                answers[number] = answer

        if clock.limited:
            for number, share in in_turns(clock, range(len(runs))):
                solve(number, share)
        else:
            self.rows.each(solve, len(runs))
        in_order = (answers[number] for number in range(len(runs)))
        return Answer(*map(np.concatenate, zip(*in_order, strict=True)))

    def _sub_batches(self) -> list[slice]:
        objective = self.objective
        if objective.coupled:
            return [slice(0, objective.count)]
        each = 8 * (NUMBERS_PER_PLACE * len(objective.y) + NUMBERS_PER_WEIGHT * self._width)
        return list(spans(objective.count, each, self.rows.backend.tuning.sub_batch_bytes))

    def _solve(self, run: slice, clock: Clock) -> Answer:
        rows, xp, count = self.rows, self.rows.backend.xp, run.stop - run.start
        shape = (1, count * self._width) if self.objective.coupled else (count, self._width)
        band, ceiling = self._scales()

        def allowed(objective: np.ndarray) -> np.ndarray:
            wanted = PER_CENT * self.tol * np.minimum(objective, ceiling)
            return np.asarray(np.maximum(wanted, FINEST * objective) + TINY)

        def goal(now: Standing) -> tuple[np.ndarray, np.ndarray]:
            half = allowed(now.objective) / 2
            if self.observer:
                self.observer(float(np.max((now.gap + now.unsettled) / (now.objective + TINY))))
            return now.gap / half, now.unsettled / half

        loss = rows.begin(run, band)
        start = xp.zeros(shape, dtype=xp.float64)
        solver = Lagrangian(rows.backend, loss, self._penalty(loss), start, rows.row_entries, clock)
        weights, steps, status = solver.solve(goal, self.most_steps)
        weights = weights.reshape(count, -1)
        primal, dual = audit.both_objectives(
            self.objective, weights, rows.audit(loss, run, weights)
        )
        doubtful = (status == Status.CONVERGED) & ~(primal - dual <= 2 * allowed(primal))
        if (doubtful & (primal - dual > FAULTY * primal + 2 * allowed(primal))).any():
            raise AuditError(f"The fit failed its audit: its duality gap is not closed. {BLAME}")
        return Answer(weights, steps, np.where(doubtful, Status.STALLED, status), primal, dual)

    def _scales(self) -> tuple[float, float]:
        """The size of the first residuals, and the most that a gap may be relative to."""
        objective = self.objective
        if objective.loss != "tube" or objective.squared:
            return 1.0, np.inf
        y = objective.y[objective.costs > 0]
        apart = np.abs(y - np.median(y))
        typical = np.median(apart[apart > 0]) if apart.any() else np.inf
        band = np.average(np.abs(objective.y), weights=objective.costs) or 1.0
        return float(band), float(ORDINARY * typical * objective.costs.sum())

    def _penalty(self, loss: Loss) -> Penalty:
        xp = self.rows.backend.xp
        if not self.objective.lasso:
            return Ridge(xp)
        loss.read()
        typical = loss.diagonal()
        typical = xp.where(typical > 0, typical, 1.0)
        return Lasso(xp, 0.01 * typical, typical)
