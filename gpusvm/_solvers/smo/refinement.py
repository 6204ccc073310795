"""Refinement: solving again, in float64, the rows that float32 may have misjudged."""

from dataclasses import replace

import numpy as np

from ..._backends.types import Array
from ..._kernels.gram import Gram
from ..checks.precision import needs_refinement
from ..plan.planner import Plan
from ..problem.iterate import Iterate
from .batch import Batch, Subset
from .loop import Smo
from .state import DeviceState


def refine(
    smo: Smo, plan: Plan, gram: Gram, exact: Gram, point: Iterate, error: np.ndarray, tol: float
) -> tuple[Iterate, np.ndarray]:
    """Go on from a float32 solution, until every score near the margin is exact.

    Also returns `error`, raised to the largest that any rescored row turned out to have.
    """
    p, backend = point.problems, gram.backend
    gram.workspace.release()  # Only `exact` computes blocks here.
    b, scores, rounded = point.coefficients.copy(), point.scores.copy(), point.rounded.copy()
    is_doubtful, error = needs_refinement(point, error, tol), error.copy()
    for first, end in plan.sub_batches(len(p)):
        doubtful = np.flatnonzero(is_doubtful[first:end])
        if not len(doubtful):
            continue
        own, span = point.subrange(first, end), p.span(first, end)
        problems = replace(own.problems, start=own.coefficients)
        state = DeviceState(Batch.upload(backend, problems, own.scores, first), gram, plan)
        redone = _refine(smo, state, exact, own, doubtful, error[first:end])
        b[:, span], scores[span] = state.batch.download()
        rounded[span] = ~backend.download(redone)[0]
    return Iterate(p, b, scores, rounded), error


def _refine(
    smo: Smo,
    state: DeviceState,
    exact: Gram,
    point: Iterate,
    doubtful: np.ndarray,
    error: np.ndarray,
) -> Array:
    """Rescore and solve the rows within twice the error of the margin. Return all exact ones.

    Those rows are a far larger sample than the audit's, so they raise `error` in place.
    """
    batch, extremes = state.batch, point.extremes
    redone = batch.backend.asarray(~point.rounded)
    is_solved = True
    while True:
        leeway = np.multiply.outer(error[doubtful], [[-2, 2]])
        near, _ = batch.screen(doubtful, extremes[doubtful] + leeway)
        fresh = batch.where(near & ~redone)
        if fresh.offsets[-1]:
            _rescore(batch, exact, fresh, error)
            redone, is_solved = redone | near, False
        elif is_solved:
            return redone
        else:
            with state.shrunk(redone, gram=exact) as smaller:
                smo.solve(smaller)
            extremes = smo.solve(DeviceState(batch, exact, state.plan), check_first=True)
            is_solved = True


def _rescore(batch: Batch, exact: Gram, rows: Subset, error: np.ndarray) -> None:
    """Give these rows exact scores, and raise each problem's `error` to the largest change."""
    backend, xp = batch.backend, batch.backend.xp
    scores = batch.products(exact, batch.dual_coef, rows)
    (changes,) = backend.download(xp.abs(scores - xp.take(batch.variables.scores, rows.positions)))
    np.maximum.at(error, rows.per_position(np.arange(len(batch))), changes)
    batch.set_scores(rows, scores)
