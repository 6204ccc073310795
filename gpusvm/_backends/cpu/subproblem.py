"""SMO inside one working set, with second-order pair selection (Fan, Chen and Lin, 2005).

A step raises b[i] and lowers b[j] by the same amount. i has the lowest gradient in I_up;
j, in I_low, maximises the gain (g[j] - g[i])² / (K[i,i] + K[j,j] - 2 K[i,j]).

The local gradient has the block's type. It is measured from the midpoint of its constraint's
extremes, so float32 resolves it however small the violation has become. Coefficients stay float64.
"""

from typing import NamedTuple

import numpy as np

from ..types import Report, Variables, WorkingSets
from .extrapolation import Ray, aim, follow, trusted_length
from .fetching import Fetcher, begin, fetch
from .jit import compiled, inlined
from .simd import (
    claim,
    fma,
    full,
    get,
    highest,
    iota,
    lanes,
    larger,
    load,
    lowest,
    maximum,
    smaller,
    store,
    where,
)

FLATTEST = 1e-12
"""The curvature assumed where the true one is not positive."""

PUT_OFF = -1
"""The steps, and the moves reported, of a subproblem that needs a `Ray` and was given none."""

STEPS, MOVED, NEW_SUPPORT = int(Report.STEPS), int(Report.MOVED), int(Report.NEW_SUPPORT)


class Local(NamedTuple):
    """One thread's copy of a working set."""

    b: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray
    up_mask: np.ndarray  # 0 in I_up, else infinite, so that adding it rules a slot out
    low_mask: np.ndarray  # the same for I_low


@inlined
def assign(local: Local, slot: int, b: float) -> None:
    """Set a coefficient and whether it is in I_up and I_low."""
    local.b[slot] = b
    local.up_mask[slot] = 0.0 if b < local.upper[slot] else np.inf
    local.low_mask[slot] = 0.0 if b > local.lower[slot] else np.inf


@inlined
def gradient_of(variables: Variables, member: int) -> float:
    """The float64 gradient of a variable."""
    positions = len(variables.rows)
    position = member - positions if member >= positions else member
    return float(get(variables.scores, position) + get(variables.linear, member))


@inlined
def gather(
    variables: Variables, sets: WorkingSets, problem: int, first: int, end: int, local: Local
) -> tuple[float, float]:
    """Copy one constraint's slots in, and return its extremes."""
    low, high = np.inf, -np.inf
    for slot in range(first, end):
        member = sets.members[problem, slot]
        b = 0.0
        local.lower[slot] = local.upper[slot] = 0.0
        if member >= 0:
            b = get(variables.coefficients, member)
            gradient = gradient_of(variables, member)
            local.lower[slot] = get(variables.lower, member)
            local.upper[slot] = get(variables.upper, member)
            low = gradient if b < local.upper[slot] and gradient < low else low
            high = gradient if b > local.lower[slot] and gradient > high else high
        assign(local, slot, b)
    middle = (low + high) / 2 if np.isfinite(low + high) else 0.0
    for slot in range(first, end):
        member = sets.members[problem, slot]
        local.gradient[slot] = gradient_of(variables, member) - middle if member >= 0 else 0.0
    return low, high


@inlined
def advance(
    local: Local, blocks: np.ndarray, row_i: int, row_j: int, step: float, first: int, end: int
) -> tuple[np.intp, np.float64]:
    """Apply a step to one constraint's gradient. Return its next i and its violation."""
    n = lanes(blocks)
    low, high = full(blocks, np.inf), full(blocks, -np.inf)
    slots = best = iota(blocks) + first
    for vector in range(first // n, end // n):
        at = vector * n
        change = load(blocks, row_i + at) - load(blocks, row_j + at)
        gradient = fma(change, step, load(local.gradient, at))
        store(local.gradient, at, gradient)
        candidate = gradient + load(local.up_mask, at)
        best = where(candidate < low, slots, best)
        low = where(candidate < low, candidate, low)
        high = maximum(gradient - load(local.low_mask, at), high)
        slots = slots + n
    least = lowest(low)
    return np.intp(lowest(where(low == least, best, end))), np.float64(highest(high) - least)


@inlined
def partner(local: Local, blocks: np.ndarray, row: int, i: int, first: int, end: int) -> np.intp:
    """The j in I_low that gains most with i, or -1 if none gains."""
    n = lanes(blocks)
    most = full(blocks, 0)
    best = full(blocks, -1)
    slots = iota(blocks) + first
    own_gradient, own_diagonal = local.gradient[i], local.diagonal[i]
    for vector in range(first // n, end // n):
        at = vector * n
        slope = maximum(load(local.gradient, at) - own_gradient - load(local.low_mask, at), 0)
        curvature = fma(load(blocks, row + at), -2, load(local.diagonal, at) + own_diagonal)
        gain = slope * slope / maximum(curvature, FLATTEST)
        best = where(gain > most, slots, best)
        most = maximum(gain, most)
        slots = slots + n
    return np.intp(lowest(where(most == highest(most), best, end)))


@inlined
def catch_up(local: Local, ray: Ray) -> None:
    """Move to the ray's point."""
    for slot in range(len(local.b)):
        assign(local, slot, ray.b[slot])
        local.gradient[slot] = ray.gradient[slot]


@inlined
def take_steps(
    local: Local,
    ray: Ray | None,
    blocks: np.ndarray,
    fetcher: Fetcher | None,
    block: int,
    constraints: int,
    relaxation: float,
    period: int,
    tol: float,
    limit: int,
) -> int:
    """Take SMO steps, each in the constraint that violates most. Return how many."""
    size, n = len(local.b), lanes(blocks)
    corner = block * size * size
    per_constraint = size // constraints
    filled = n  # A small problem of a batch leaves each constraint's last slots vacant.
    for slot in range(size):
        local.diagonal[slot] = 0
        if local.lower[slot] < local.upper[slot]:
            place = slot - per_constraint if slot >= per_constraint else slot
            local.diagonal[slot] = get(blocks, corner + slot * size + slot)
            filled = larger(filled, (place // n + 1) * n)
        if ray is not None:
            ray.b[slot], ray.gradient[slot] = local.b[slot], local.gradient[slot]
            ray.direction[slot] = ray.response[slot] = 0

    steps = 0
    due = constraints * filled + period  # the step of the next extrapolation
    peak = 0.0  # the highest violation so far
    i = j = first = 0
    step = 0.0  # of the last pair update, which the gradient does not have yet
    fetch(fetcher, blocks, i)
    while True:
        row_i, row_j = corner + i * size, corner + j * size
        worst = -np.inf
        for constraint in range(constraints):
            start = constraint * per_constraint
            candidate, violation = advance(local, blocks, row_i, row_j, step, start, start + filled)
            if violation > worst:
                i, first, worst = candidate, start, violation
        if steps >= limit or not worst > tol:
            return steps
        peak = larger(worst, peak)
        fetch(fetcher, blocks, i)  # `advance` reads it next, even after a step of zero.
        if steps == due:
            if ray is None:
                return PUT_OFF
            aim(ray, local.b, local.gradient, per_constraint)
            farthest = trusted_length(worst, peak, local.gradient)
            follow(ray, local.diagonal, blocks, fetcher, corner, per_constraint, farthest)
            catch_up(local, ray)
            due = steps + period
            step = 0.0
            continue
        j = partner(local, blocks, corner + i * size, i, first, first + filled)
        if j < 0:
            return steps
        fetch(fetcher, blocks, j)

        between = np.float64(get(blocks, corner + i * size + j))
        curvature = np.float64(local.diagonal[i]) + local.diagonal[j] - 2 * between
        to_upper, to_lower = local.upper[i] - local.b[i], local.b[j] - local.lower[j]
        length = relaxation * (local.gradient[j] - local.gradient[i]) / larger(curvature, FLATTEST)
        step = smaller(length, smaller(to_upper, to_lower))
        assign(local, i, local.upper[i] if step == to_upper else local.b[i] + step)
        assign(local, j, local.lower[j] if step == to_lower else local.b[j] - step)
        steps += 1


@compiled
def solve(
    queue: np.ndarray,
    variables: Variables,
    sets: WorkingSets,
    requests: np.ndarray,
    constraints: int,
    reduction: float,
    relaxation: float,
    period: int,
    report: np.ndarray,
    local: Local,
    ray: Ray | None,
    fetcher: Fetcher | None,
) -> None:
    """See `Backend.solve_subproblems`. With a fetcher, `sets.blocks` is this thread's own."""
    size = len(local.b)
    positions = len(variables.rows)
    per_constraint = size // constraints
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        request = requests[number]
        problem = request.problem
        violation = -np.inf
        for constraint in range(constraints):
            first = constraint * per_constraint
            low, high = gather(variables, sets, problem, first, first + per_constraint, local)
            report[number, 2 * constraint], report[number, 2 * constraint + 1] = low, high
            violation = larger(violation, high - low)
        report[number, MOVED] = 0
        for slot in range(size):
            sets.moved_rows[problem, slot] = sets.rows[problem, slot]
            sets.moved_by[problem, slot] = 0
        if not violation > request.tol or request.steps == 0:
            continue

        folds = len(sets.members) // len(sets.blocks)  # that share a block
        block = problem // folds
        if fetcher is not None:
            block = 0
            begin(fetcher, sets, problem)
        tol = larger(reduction * violation, request.tol / 2)
        limit = request.steps
        steps = take_steps(
            local, ray, sets.blocks, fetcher, block, constraints, relaxation, period, tol, limit
        )
        if steps == PUT_OFF:
            report[number, MOVED] = PUT_OFF
            continue
        report[number, STEPS] += steps

        moved = 0
        for slot in range(size):
            member = sets.members[problem, slot]
            b = local.b[slot]
            before = get(variables.coefficients, member) if member >= 0 else b
            if b != before:
                side = 1 if member >= positions else 0
                variables.coefficients[side, member - side * positions] = b
                sets.moved_rows[problem, moved] = sets.rows[problem, slot]
                sets.moved_by[problem, moved] = b - before
                report[number, NEW_SUPPORT] += (before == 0) - (b == 0)
                moved += 1
        report[number, MOVED] = moved
