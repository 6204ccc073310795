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
    b, scores, rounded = point.coefficients.copy(), point.scores.copy(), point.rounded.copy()
    for first, end in plan.sub_batches(len(p)):
        sub_batch, span = point.subrange(first, end), p.span(first, end)
        if len(doubtful := np.flatnonzero(needs_refinement(sub_batch, error[first:end], tol))):
            problems = replace(sub_batch.problems, start=sub_batch.coefficients)
            batch = Batch.upload(backend, problems, sub_batch.scores, first)
            state = DeviceState(batch, gram, plan)
            redone = _refine(smo, state, exact, sub_batch, doubtful, error[first:end])
            b[:, span], scores[span] = batch.download()
            rounded[span] = ~backend.download(redone)[0]
    return Iterate(p, b, scores, rounded)


def _refine(
    smo: Smo,
    state: DeviceState,
    exact: Gram,
    sub_batch: Iterate,
    doubtful: np.ndarray,
    error: np.ndarray,
) -> Array:
    """Rescore and solve the rows within twice the error of the margin. Return all exact ones."""
    batch, extremes = state.batch, sub_batch.extremes
    redone = batch.backend.asarray(~sub_batch.rounded)
    leeway = np.multiply.outer(error[doubtful], [[-2, 2]])
    while True:
        near, _ = batch.screen(doubtful, extremes[doubtful] + leeway)
        if not (fresh := batch.where(near & ~redone)).offsets[-1]:
            return redone
        batch.set_scores(fresh, batch.products(exact, batch.dual_coef, fresh))
        redone = redone | near
        with state.shrunk(redone, gram=exact) as smaller:
            smo.solve(smaller)
        extremes = smo.solve(DeviceState(batch, exact, state.plan), check_first=True)
