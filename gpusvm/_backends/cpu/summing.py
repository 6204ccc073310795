"""The loop of summary.py. It shares no logic with the solver, which it judges."""

import numpy as np

from ..types import Variables
from .jit import compiled, inlined
from .simd import claim, get, larger, smaller


@inlined
def _rho(low: float, high: float, total: float, free: int) -> float:
    if free:
        return total / free
    if np.isfinite(low) and np.isfinite(high):
        return (low + high) / 2
    return low if np.isfinite(low) else high if np.isfinite(high) else 0.0


@inlined
def _add_constraint(
    point: Variables,
    start: np.ndarray,
    first: int,
    end: int,
    constraint: int,
    constraints: int,
    summary: np.record,
) -> None:
    """Add one constraint's variables to their problem's summary."""
    positions, is_alone = len(point.scores), constraints == 1
    low, high = np.inf, -np.inf
    free_gradients = drift = 0.0
    free = 0
    for offset in range(0, point.linear.size, positions):
        for position in range(first, end):
            v = offset + position
            b, lower, upper = get(point.coefficients, v), get(point.lower, v), get(point.upper, v)
            if not (is_alone or (lower < 0) == constraint):
                continue
            score, linear = get(point.scores, position), get(point.linear, v)
            gradient = score + linear
            low = smaller(low, gradient if b < upper else np.inf)
            high = larger(high, gradient if b > lower else -np.inf)
            drift += b - get(start, v)
            if not np.isfinite(score):
                summary.overflows = True
            if not lower <= b <= upper:
                summary.is_outside = True
            if b == 0:
                continue
            summary.support += 1
            summary.total += abs(b)
            summary.largest = larger(summary.largest, abs(b))
            summary.squares += b * b
            summary.squared_norm += b * score
            summary.linear_term += b * linear
            if offset and get(point.coefficients, position) != 0:
                summary.has_both_sides = True
            if b != lower and b != upper:
                summary.least_gap = smaller(summary.least_gap, abs(smaller(b - lower, upper - b)))
            if lower < b < upper:
                free_gradients += gradient
                free += 1
    summary.extremes[constraint, 0], summary.extremes[constraint, 1] = low, high
    summary.violation = larger(summary.violation, high - low)
    summary.rho[constraint] = _rho(low, high, free_gradients, free)
    summary.drift = larger(summary.drift, abs(drift))


@inlined
def _dual_gap(point: Variables, first: int, end: int, first_rho: float, last_rho: float) -> float:
    gap = 0.0
    for offset in range(0, point.linear.size, len(point.scores)):
        for position in range(first, end):
            v = offset + position
            b, lower, upper = get(point.coefficients, v), get(point.lower, v), get(point.upper, v)
            gradient = get(point.scores, position) + get(point.linear, v)
            reduced = gradient - (last_rho if lower < 0 else first_rho)
            room = b - (lower if reduced > 0 else upper)
            gap += reduced * room if np.isfinite(room) else 0.0
    return gap


@compiled
def summarise(
    queue: np.ndarray,
    point: Variables,
    start: np.ndarray,
    offsets: np.ndarray,
    constraints: int,
    out: np.ndarray,
) -> None:
    """Fill a table of zeros, with a record for each problem."""
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        first, end, summary = offsets[number], offsets[number + 1], out[number]
        summary.least_gap = np.inf
        for constraint in range(constraints):
            _add_constraint(point, start, first, end, constraint, constraints, summary)
        summary.dual_gap = _dual_gap(
            point, first, end, summary.rho[0], summary.rho[constraints - 1]
        )
