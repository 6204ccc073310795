"""Solving small problems from start to end, each on one thread, with rows fetched as needed."""

from typing import NamedTuple

import numpy as np

from ..types import Variables
from .extrapolation import Ray
from .fetching import Computer, Fetched, Reader, begin, row_of
from .jit import compiled, inlined
from .simd import claim, fma, get, lanes, larger, load, load_as_float64, load_four, store
from .subproblem import MOVED, PUT_OFF, STEPS, Local, gather, put_back, take_steps

PAUSE = 200_000_000
"""The pair updates times slots after which the loop lets Python look for Ctrl-C: 0.1 s or so."""


class Scratch(NamedTuple):
    """One thread's memory, besides its `Local`. The first four make a `Fetched` block."""

    values: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    members: np.ndarray  # each slot's variable, or -1
    sums: np.ndarray  # what the moves add to the scores


@inlined
def enlist(variables: Variables, request: np.record, constraints: int, scratch: Scratch) -> int:
    """Give each of a problem's variables a slot in its constraint's share. Return the slots."""
    positions, sides = len(variables.rows), len(variables.linear)
    end = request.start + request.count
    below = 0  # the variables of the second constraint
    for side in range(sides * (constraints - 1)):
        for position in range(request.start, end):
            below += get(variables.lower, side * positions + position) < 0
    grain = lanes(load_four(scratch.values, 0))
    per_constraint = (larger(sides * request.count - below, below) + grain - 1) // grain * grain

    for slot in range(constraints * per_constraint):
        scratch.members[slot] = -1
        scratch.rows[slot] = get(variables.rows, request.start)  # A vacant slot needs some row.
    for constraint in range(constraints):
        slot = constraint * per_constraint
        for side in range(sides):
            for position in range(request.start, end):
                member = side * positions + position
                if constraints == 1 or (get(variables.lower, member) < 0) == constraint:
                    scratch.members[np.uintp(slot)] = member
                    scratch.rows[np.uintp(slot)] = get(variables.rows, position)
                    slot += 1
    return int(constraints * per_constraint)


@inlined
def apply_moves(
    variables: Variables,
    members: np.ndarray,
    local: Local,
    block: Fetched,
    sums: np.ndarray,
    report: np.ndarray,
) -> None:
    """Take the local coefficients, and add their changes' rows to the scores, in float64."""
    size = len(members)
    for slot in range(size):
        sums[slot] = 0
    for slot in range(size):
        change = put_back(variables, get(members, slot), local.b[slot], report)
        if change != 0:
            row = row_of(block, slot)
            for at in range(0, size, lanes(sums)):
                values = load_as_float64(block.values, row + at)
                store(sums, at, fma(values, change, load(sums, at)))
    for slot in range(size):
        member = get(members, slot)
        if 0 <= member < len(variables.rows):  # A position's two variables share a score.
            variables.scores[np.uintp(member)] += get(sums, slot)


@compiled
def solve(
    queue: np.ndarray,
    variables: Variables,
    requests: np.ndarray,
    constraints: int,
    relaxation: float,
    period: int,
    source: Reader | Computer,
    scratch: Scratch,
    report: np.ndarray,
    room: Local,
    ray: Ray | None,
) -> None:
    """See `Backend.solve_whole`. All memory has room for the largest problem."""
    work = 0
    while work < PAUSE:
        number = claim(queue)
        if number >= queue[1]:
            return
        request, line = requests[number], report[number]
        size = enlist(variables, request, constraints, scratch)
        members = scratch.members[:size]
        local = Local(
            room.b[:size],
            room.lower[:size],
            room.upper[:size],
            room.gradient[:size],
            room.diagonal[:size],
            room.up_mask[:size],
            room.low_mask[:size],
        )
        violation = gather(variables, members, constraints, local, line)
        line[MOVED] = 0
        if not violation > request.tol or request.steps == 0:
            continue

        block = Fetched(scratch.values, source, scratch.rows[:size], scratch.starts, scratch.ends)
        begin(block, local.diagonal)
        tol, limit = request.tol / 2, request.steps
        steps = take_steps(local, ray, block, constraints, relaxation, period, tol, limit)
        work += (larger(steps, 0) + size) * size
        if steps == PUT_OFF:
            line[MOVED] = PUT_OFF
            continue
        line[STEPS] += steps
        apply_moves(variables, members, local, block, scratch.sums, line)
        gather(variables, members, constraints, local, line)
