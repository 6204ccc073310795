"""A good model for a fit that may run out of time.

SMO moves the worst rows first, so on noisy data its early points predict little better than
chance. The exact solution of a random sample is feasible too, and predicts well. So a fit whose
time is short solves growing samples on its way. If it is stopped, it returns the best point that
it has had, by the primal objective.
"""

from dataclasses import replace

import numpy as np

from ..plan import costs
from ..problem.iterate import Iterate
from ..problem.problems import Problems
from .loop import Smo
from .state import DeviceState


def solve_samples(smo: Smo, state: DeviceState, problems: Problems) -> Iterate | None:
    """The best solution of growing samples, if time is short and the other rows can be zero."""
    clock = smo.progress.clock
    if not clock.limited or problems.start.any():
        return None
    counts = problems.counts.astype(float)
    if clock.has_time_for(costs.AMPLE * counts @ counts * state.gram.cost):
        return None
    rough = replace(smo, tol=smo.tol * costs.ROUGHLY)
    draws = np.random.default_rng(0).random(problems.rows.max() + 1)[problems.rows]
    share, best = costs.FIRST_SAMPLE / counts.max(), None
    while share <= 1 / 2 and not clock.stopped:
        with state.shrunk(state.batch.backend.asarray(draws < share)) as sample:
            rough.solve(sample)
        coefficients, scores = state.batch.download()
        point = Iterate.of(problems, coefficients.copy(), scores.copy())
        best = point if best is None else better(best, point)
        share *= costs.SAMPLE_GROWTH
        clock.check()
    return best


def better(first: Iterate, second: Iterate) -> Iterate:
    """For each problem, the point with the lower primal objective."""
    keeps = first.problems.per_position(first.primal_objective < second.primal_objective)
    coefficients = np.where(keeps, first.coefficients, second.coefficients)
    return Iterate.of(first.problems, coefficients, np.where(keeps, first.scores, second.scores))
