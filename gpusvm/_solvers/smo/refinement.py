"""Refinement: solving again, in float64, the rows that float32 may have misjudged."""

from dataclasses import replace

import numpy as np

from ..._backends.types import Array
from ..._kernels.gram import Gram
from ..checks.precision import needs_refinement
from ..plan.planner import Plan
from ..problem.iterate import Iterate
from .batch import Batch
from .loop import Smo
from .state import DeviceState


def refine(
    smo: Smo, plan: Plan, gram: Gram, exact: Gram, point: Iterate, error: np.ndarray, tol: float
) -> Iterate:
    """Go on from a float32 solution, until every score near the margin is exact."""
    p, backend = point.problems, gram.backend
    gram.workspace.release()  # Only `exact` computes blocks here.
    b, scores, rounded = point.coefficients.copy(), point.scores.copy(), point.rounded.copy()
    is_doubtful = needs_refinement(point, error, tol)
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
    return Iterate(p, b, scores, rounded)


def _refine(
    smo: Smo,
    state: DeviceState,
    exact: Gram,
    point: Iterate,
    doubtful: np.ndarray,
    error: np.ndarray,
) -> Array:
    """Rescore and solve the rows within twice the error of the margin. Return all exact ones."""
    batch, extremes = state.batch, point.extremes
    redone = batch.backend.asarray(~point.rounded)
    leeway = np.multiply.outer(error[doubtful], [[-2, 2]])
    while True:
        near, _ = batch.screen(doubtful, extremes[doubtful] + leeway)
        fresh = batch.where(near & ~redone)
        if not fresh.offsets[-1]:
            return redone
        batch.set_scores(fresh, batch.products(exact, batch.dual_coef, fresh))
        redone = redone | near
        with state.shrunk(redone, gram=exact) as smaller:
            smo.solve(smaller)
        extremes = smo.solve(DeviceState(batch, exact, state.plan), check_first=True)
