"""Tolerances for the models whose margin is not 1.

ν-SVC's model is the solution divided by its margin, and so is its violation. A one-class model's
margin is rho. Only a solution shows what these are, so the tolerance is tightened, a few times,
to follow them.
"""

from dataclasses import replace

import numpy as np

from .._kernels.training import TrainingSet
from .problem.problems import Problems
from .problem.solution import Solution, Status

MOST_TIGHTENINGS = 4
"""Each may gain three digits."""

FINEST, FINEST_IF_CLEAR, CLEAR = 3000, 100, 3e8
"""In rounding errors of the scores: the least tolerance, that for a clear margin, and the size of
such a margin. Chasing a margin of zero any further would take rounding for a fault in the audit."""


def in_units_of_the_kernel(problems: Problems, data: TrainingSet) -> Problems:
    """A one-class gradient has no linear term, so it varies only as much as the kernel does."""
    if problems.constraints > 1 or not np.count_nonzero(problems.start) or problems.linear.any():
        return problems
    values = data.sample
    low, high = float(values.min()), float(values.max())
    size = max(high - low, 1e-8 * max(high, -low))
    unit = problems.unit * (min(size, 1.0) or 1.0)
    # Under other kernels rho may be zero at the optimum, and so is no measure.
    decays = low >= 0 and high > 0 and values.diagonal().min() >= (1 - 1e-5) * high
    return replace(problems, unit=unit, within_rho=bool(decays))


def tightened(solution: Solution, tol: float, resolution: float, limit: int) -> Problems | None:
    """The problems again, from this point, with smaller units. None if that would help none.

    Where there is no margin at all no unit is small enough, so the steps have a `limit`.
    """
    point, problems = solution.point, solution.point.problems
    rounding = resolution * point.length
    finest = np.where(point.unit > CLEAR * rounding, FINEST_IF_CLEAR, FINEST) * rounding
    short = solution.status == Status.NO_MARGIN
    short &= point.violation > np.maximum(tol * point.unit, finest)
    if not (short & (solution.steps < limit)).any():
        return None
    # A margin that is smaller than the violation means nothing yet.
    unit = np.maximum(point.unit, point.violation) / 2
    unit = np.minimum(np.maximum(unit, finest / tol), problems.unit)
    return replace(problems, start=point.coefficients, unit=np.where(short, unit, problems.unit))
