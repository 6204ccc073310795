"""SMO inside one working set, with second-order pair selection (Fan, Chen and Lin, 2005).

A step raises b[i] and lowers b[j] by the same amount. i has the lowest gradient that can rise;
j, among those that can fall, maximises the gain (g[j] - g[i])² / (K[i,i] + K[j,j] - 2 K[i,j]).

The local gradient has the block's type. It is measured from the midpoint of its constraint's extremes,
so float32 resolves it however small the violation has become. Coefficients stay float64.
"""

from typing import NamedTuple

import numpy as np

from ..types import Report, Variables, WorkingSets
from .extrapolation import Trail, follow, reach, turn
from .jit import compiled, inlined
from .simd import (
    claim,
    fma,
    full,
    highest,
    iota,
    item,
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
"""The steps, and the moves reported, of a subproblem that needs a `Trail` and was given none."""

STEPS, MOVED, NEW_SUPPORT = int(Report.STEPS), int(Report.MOVED), int(Report.NEW_SUPPORT)


class Local(NamedTuple):
    """One thread's copy of a working set."""

    b: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray
    no_rise: np.ndarray  # 0 where the variable can rise, else infinite
    no_fall: np.ndarray


@inlined
def assign(local: Local, slot: int, b: float) -> None:
    """Set a coefficient and which ways it can move."""
    local.b[slot] = b
    local.no_rise[slot] = 0.0 if b < local.upper[slot] else np.inf
    local.no_fall[slot] = 0.0 if b > local.lower[slot] else np.inf


@inlined
def gradient_of(variables: Variables, member: int) -> float:
    """The float64 gradient of a variable."""
    positions = len(variables.rows)
    position = member - positions if member >= positions else member
    return float(item(variables.scores, position) + item(variables.linear, member))


@inlined
def gather(
    variables: Variables, sets: WorkingSets, problem: int, first: int, end: int, local: Local
) -> tuple[float, float]:
    """Copy one constraint's slots in, and return its extremes."""
    low, high = np.inf, -np.inf
    for slot in range(first, end):
        member, b = sets.members[problem, slot], 0.0
        local.lower[slot] = local.upper[slot] = 0.0
        if member >= 0:
            b, gradient = item(variables.coefficients, member), gradient_of(variables, member)
            local.lower[slot] = item(variables.lower, member)
            local.upper[slot] = item(variables.upper, member)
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
    local: Local, blocks: np.ndarray, rising: int, falling: int, step: float, first: int, end: int
) -> tuple[np.intp, np.float64]:
    """Apply a step to one constraint's gradient. Return its next riser and its violation."""
    n = lanes(blocks)
    low, high = full(blocks, np.inf), full(blocks, -np.inf)
    names = best = iota(blocks) + first
    for pack in range(first // n, end // n):
        at = pack * n
        change = load(blocks, rising + at) - load(blocks, falling + at)
        gradient = fma(change, step, load(local.gradient, at))
        store(local.gradient, at, gradient)
        candidate = gradient + load(local.no_rise, at)
        best = where(candidate < low, names, best)
        low = where(candidate < low, candidate, low)
        high = maximum(gradient - load(local.no_fall, at), high)
        names = names + n
    least = lowest(low)
    return np.intp(lowest(where(low == least, best, end))), np.float64(highest(high) - least)


@inlined
def partner(local: Local, blocks: np.ndarray, row: int, i: int, first: int, end: int) -> np.intp:
    """The slot whose fall gains most against i's rise, or -1 if none gains."""
    n = lanes(blocks)
    most, best, names = full(blocks, 0), full(blocks, -1), iota(blocks) + first
    own_gradient, own_diagonal = local.gradient[i], local.diagonal[i]
    for pack in range(first // n, end // n):
        at = pack * n
        slope = maximum(load(local.gradient, at) - own_gradient - load(local.no_fall, at), 0)
        curvature = fma(load(blocks, row + at), -2, load(local.diagonal, at) + own_diagonal)
        gain = slope * slope / maximum(curvature, FLATTEST)
        best = where(gain > most, names, best)
        most = maximum(gain, most)
        names = names + n
    return np.intp(lowest(where(most == highest(most), best, end)))


@inlined
def catch_up(local: Local, trail: Trail) -> None:
    """Move to the trail's point."""
    for slot in range(len(local.b)):
        assign(local, slot, trail.b[slot])
        local.gradient[slot] = trail.gradient[slot]


@inlined
def take_steps(
    local: Local,
    trail: Trail | None,
    blocks: np.ndarray,
    block: int,
    constraints: int,
    relaxation: float,
    period: int,
    tol: float,
    limit: int,
) -> int:
    """Take SMO steps, each in the constraint that violates most. Return how many."""
    size, n = len(local.b), lanes(blocks)
    corner, share, filled = block * size * size, size // constraints, n
    for slot in range(size):  # A small problem of a batch leaves the end of each share vacant.
        place, local.diagonal[slot] = slot - share * (slot >= share), 0
        if local.lower[slot] < local.upper[slot]:
            local.diagonal[slot] = item(blocks, corner + slot * size + slot)
            filled = larger(filled, (place // n + 1) * n)
        if trail is not None:
            trail.b[slot], trail.gradient[slot] = local.b[slot], local.gradient[slot]
            trail.direction[slot] = trail.response[slot] = 0
    steps, step, due, peak = 0, 0.0, constraints * filled + period, 0.0
    i = j = first = 0
    while True:
        rising, falling, worst = corner + i * size, corner + j * size, -np.inf
        for constraint in range(constraints):
            start = constraint * share
            riser, violation = advance(local, blocks, rising, falling, step, start, start + filled)
            if violation > worst:
                i, first, worst = riser, start, violation
        if steps >= limit or not worst > tol:
            return steps
        peak = larger(worst, peak)
        if steps == due:
            if trail is None:
                return PUT_OFF
            turn(trail, local.b, local.gradient, share)
            follow(trail, local.diagonal, blocks, corner, share, reach(worst, peak, local.gradient))
            catch_up(local, trail)
            due, step = steps + period, 0.0
            continue
        j = partner(local, blocks, corner + i * size, i, first, first + filled)
        if j < 0:
            return steps

        between = np.float64(item(blocks, corner + i * size + j))
        curvature = larger(
            np.float64(local.diagonal[i]) + local.diagonal[j] - 2 * between, FLATTEST
        )
        headroom, legroom = local.upper[i] - local.b[i], local.b[j] - local.lower[j]
        length = relaxation * (local.gradient[j] - local.gradient[i]) / curvature
        step = smaller(length, smaller(headroom, legroom))
        assign(local, i, local.upper[i] if step == headroom else local.b[i] + step)
        assign(local, j, local.lower[j] if step == legroom else local.b[j] - step)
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
    trail: Trail | None,
) -> None:
    """See `Backend.solve_subproblems`."""
    size, positions = len(local.b), len(variables.rows)
    share = size // constraints
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        request, violation = requests[number], -np.inf
        problem = request.problem
        for constraint in range(constraints):
            low, high = gather(
                variables, sets, problem, constraint * share, (constraint + 1) * share, local
            )
            report[number, 2 * constraint], report[number, 2 * constraint + 1] = low, high
            violation = larger(violation, high - low)
        report[number, MOVED] = 0
        for slot in range(size):
            sets.moved_rows[problem, slot], sets.moved_by[problem, slot] = (
                sets.rows[problem, slot],
                0,
            )
        if not violation > request.tol or request.steps == 0:
            continue

        block = problem // (len(sets.members) // len(sets.blocks))
        target = larger(reduction * violation, request.tol / 2)
        steps = take_steps(
            local, trail, sets.blocks, block, constraints, relaxation, period, target, request.steps
        )
        if steps == PUT_OFF:
            report[number, MOVED] = PUT_OFF
            continue
        report[number, STEPS] += steps

        moved = 0
        for slot in range(size):
            member, b = sets.members[problem, slot], local.b[slot]
            before = item(variables.coefficients, member) if member >= 0 else b
            if b != before:
                side = np.intp(member >= positions)
                variables.coefficients[side, member - side * positions] = b
                sets.moved_rows[problem, moved] = sets.rows[problem, slot]
                sets.moved_by[problem, moved] = b - before
                report[number, NEW_SUPPORT] += (before == 0) - (b == 0)
                moved += 1
        report[number, MOVED] = moved
