"""SMO inside one working set, with second-order pair selection (Fan, Chen and Lin, 2005).

A step raises b[i] and lowers b[j] by the same amount. i has the lowest gradient in I_up;
j, in I_low, maximises the gain (g[j] - g[i])² / (K[i,i] + K[j,j] - 2 K[i,j]).

The local gradient has the block's type. It is measured from the midpoint of its constraint's
extremes, so float32 resolves it however small the violation has become. Coefficients stay float64.
"""

from typing import NamedTuple

import numpy as np

from ..types import Report, Variables, WorkingSets
from .extrapolation import Ray, aim, follow, shortened, trusted_length
from .fetching import Block, Complete, row_of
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
    variables: Variables, members: np.ndarray, constraints: int, local: Local, report: np.ndarray
) -> float:
    """Copy the members in, and report their extremes. Return the violation."""
    violation = -np.inf
    per_constraint = len(members) // constraints
    for constraint in range(constraints):
        first, end = constraint * per_constraint, (constraint + 1) * per_constraint
        low, high = np.inf, -np.inf
        for slot in range(first, end):
            member = get(members, slot)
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
            member = get(members, slot)
            local.gradient[slot] = gradient_of(variables, member) - middle if member >= 0 else 0.0
        report[2 * constraint], report[2 * constraint + 1] = low, high
        violation = larger(violation, high - low)
    return violation


@inlined
def put_back(variables: Variables, member: int, b: float, report: np.ndarray) -> float:
    """Give a slot's variable its new coefficient, and report that. Return the change."""
    before = get(variables.coefficients, member) if member >= 0 else b
    if b != before:
        positions = len(variables.rows)
        side = 1 if member >= positions else 0
        variables.coefficients[side, member - side * positions] = b
        report[MOVED] += 1
        report[NEW_SUPPORT] += (before == 0) - (b == 0)
    return b - before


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
    block: Block,
    constraints: int,
    relaxation: float,
    period: int,
    tol: float,
    limit: int,
) -> int:
    """Take SMO steps, each in the constraint that violates most. Return how many."""
    blocks = block.values
    size, n = len(local.b), lanes(blocks)
    per_constraint = size // constraints
    filled = n  # A small problem of a batch leaves each constraint's last slots vacant.
    for slot in range(size):
        if local.lower[slot] < local.upper[slot]:
            place = slot - per_constraint if slot >= per_constraint else slot
            filled = larger(filled, (place // n + 1) * n)
        if ray is not None:
            ray.b[slot], ray.gradient[slot] = local.b[slot], local.gradient[slot]
            ray.direction[slot] = ray.response[slot] = 0

    steps = 0
    due = constraints * filled + period  # the step of the next extrapolation
    peak = 0.0  # the highest violation so far
    i = first = 0
    step = 0.0  # of the last pair update, which the gradient does not have yet
    row_i = row_j = row_of(block, i)
    while True:
        worst = -np.inf
        for constraint in range(constraints):
            start = constraint * per_constraint
            candidate, violation = advance(local, blocks, row_i, row_j, step, start, start + filled)
            if violation > worst:
                i, first, worst = candidate, start, violation
        if steps >= limit or not worst > tol:
            return steps
        peak = larger(worst, peak)
        if steps == due:
            if ray is None:
                return PUT_OFF
            own = shortened(ray, size)
            aim(own, local.b, local.gradient, per_constraint)
            farthest = trusted_length(worst, peak, local.gradient)
            follow(own, local.diagonal, block, per_constraint, farthest)
            catch_up(local, own)
            due = steps + period
            step = 0.0
            continue
        row_i = row_of(block, i)
        j = partner(local, blocks, row_i, i, first, first + filled)
        if j < 0:
            return steps
        row_j = row_of(block, j)

        between = np.float64(get(blocks, row_i + j))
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
) -> None:
    """See `Backend.solve_subproblems`."""
    size = len(local.b)
    folds = len(sets.members) // len(sets.blocks)  # that share a block
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        request, line = requests[number], report[number]
        problem = request.problem
        members = sets.members[problem]
        violation = gather(variables, members, constraints, local, line)
        line[MOVED] = 0
        for slot in range(size):
            sets.moved_rows[problem, slot] = sets.rows[problem, slot]
            sets.moved_by[problem, slot] = 0
        if not violation > request.tol or request.steps == 0:
            continue

        block = Complete(sets.blocks, problem // folds * size * size, size)
        for slot in range(size):
            is_used = local.lower[slot] < local.upper[slot]
            local.diagonal[slot] = get(sets.blocks, row_of(block, slot) + slot) if is_used else 0.0
        tol = larger(reduction * violation, request.tol / 2)
        steps = take_steps(local, ray, block, constraints, relaxation, period, tol, request.steps)
        if steps == PUT_OFF:
            line[MOVED] = PUT_OFF
            continue
        line[STEPS] += steps

        moved = 0
        for slot in range(size):
            change = put_back(variables, get(members, slot), local.b[slot], line)
            if change != 0:
                sets.moved_rows[problem, moved] = sets.rows[problem, slot]
                sets.moved_by[problem, moved] = change
                moved += 1
