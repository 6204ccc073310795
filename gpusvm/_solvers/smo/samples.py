"""A good model for a fit that may run out of time.

SMO moves the worst rows first, so on noisy data its early points predict little better than
chance. The exact solution of a random sample is feasible too, and predicts well. So a fit whose
time is short solves growing samples on its way. If it is stopped, it returns the best point that
it has had, by the primal objective.
"""

from collections.abc import Iterator

import numpy as np

from ..clock import Clock
from ..plan import costs
from ..problem.iterate import Iterate
from ..problem.problems import Problems


def samples(problems: Problems, value_cost: float, clock: Clock) -> Iterator[np.ndarray]:
    """Masks of growing samples, if time is short and the other rows can stay at zero."""
    counts = problems.counts.astype(float)
    if problems.start.any() or clock.has_time_for(costs.AMPLE * (counts @ counts) * value_cost):
        return
    draws = np.random.default_rng(0).random(problems.rows.max() + 1)[problems.rows]
    share = costs.FIRST_SAMPLE / counts.max()
    while share <= 1 / 2 and not clock.stopped:
        yield draws < share
        share *= costs.SAMPLE_GROWTH


def better(first: Iterate, second: Iterate) -> Iterate:
    """For each problem, the point with the lower primal objective."""
    keeps = first.problems.per_position(first.primal_objective < second.primal_objective)
    coefficients = np.where(keeps, first.coefficients, second.coefficients)
    return Iterate.of(first.problems, coefficients, np.where(keeps, first.scores, second.scores))
