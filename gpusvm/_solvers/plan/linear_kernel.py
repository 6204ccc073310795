"""Whether SMO or Newton's method on the weights is the quicker, under the linear kernel.

SMO's kernel values grow with the square of the rows. Its pair updates grow with the *hardness*,
C times the rows' variance, which is large for unscaled columns. Newton's method takes a few dozen
steps almost whatever that is, but each costs a pass and a linear system.

The figures are rough: either method can be a few times off. Work is counted as in costs.py.
"""

import math

import numpy as np

from ..._kernels.training import FeatureSet, TrainingSet
from ..problem.problems import Problems

SWEEPS = 1.6
"""SMO's kernel values, as a multiple of the rows times the support vectors."""

SUPPORT_PER_RARE_ROW, LEAST_SUPPORT = 4, 0.1
"""The support vectors for each row of the rarer class, and their least share of all rows."""

PAIR_UPDATES = 2e4
"""The work of SMO's pair updates for each variable, over the square root of the hardness."""

NEWTON_FIXED, NEWTON_PER_VARIABLE, NEWTON_PER_VALUE = 1e9, 5e4, 1.2e4
"""Newton's work: once, for each variable, and for each variable in units of one kernel value."""

DECADES_TO_DOUBLE = 4
"""Newton's work grows by as much again with so many decades of hardness."""

ROWS_TO_OVERLAP, WIDEST_OVERLAP = 2, 512
"""With fewer rows for each feature (Cover, 1965), or with more features, rows can mostly be fitted
exactly. A larger C then changes nothing, and only uneven scales slow SMO."""

TRIAL_STEPS = 5
"""The pair updates for each row in which SMO mostly ends, if a margin separates the classes."""


def _value_cost(data: TrainingSet) -> float:
    return data.gram(np.float64).cost / data.backend.tuning.double_cost


def newton_work(data: TrainingSet, p: Problems, hardness: float = 0.0) -> float:
    """Without the fixed part."""
    each = NEWTON_PER_VARIABLE + NEWTON_PER_VALUE * _value_cost(data)
    return p.linear.size * each * (1 + math.log10(max(hardness, 1)) / DECADES_TO_DOUBLE)


def _ratio(data: TrainingSet, p: Problems, hardness: float) -> float:
    rarer = np.minimum(p.reduce(np.add, p.upper > 0), p.reduce(np.add, p.lower < 0))
    support = np.clip(SUPPORT_PER_RARE_ROW * rarer, LEAST_SUPPORT * p.counts, p.counts)
    by_smo = SWEEPS * _value_cost(data) * float(support @ p.counts)
    by_smo += PAIR_UPDATES * p.linear.size * math.sqrt(hardness)
    return by_smo / (NEWTON_FIXED + newton_work(data, p, hardness))


def _hardness(data: FeatureSet, p: Problems) -> float:
    centred = data.sample - data.sample.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    total, width = max(float(np.trace(centred)), 0.0), data.matrix.shape[1]
    hardness = p.largest_bound_in_units * total / len(centred)
    if p.longest > ROWS_TO_OVERLAP * width and width <= WIDEST_OVERLAP:
        return hardness
    typical = float(np.median(np.linalg.eigvalsh(centred)[-width:]))
    return min(hardness, total / typical) if typical > 0 else hardness


def smo_over_newton(data: FeatureSet, p: Problems) -> float:
    """About how many times as long SMO would take."""
    # The longest row bounds the hardness, and mostly settles the matter at no cost.
    most = _ratio(data, p, p.largest_bound_in_units * data.largest_norm)
    return most if max(most, _ratio(data, p, 0.0)) < 1 else _ratio(data, p, _hardness(data, p))


def trial_steps(data: TrainingSet, p: Problems) -> int:
    """The steps that SMO gets before Newton's method, if only the hardness speaks against it.

    Classes that a margin separates are not hard at any C, and only a try tells which those are.
    """
    is_worth_it = p.sides == 1 and _ratio(data, p, 0.0) < 1
    return TRIAL_STEPS * p.longest if is_worth_it else 0
