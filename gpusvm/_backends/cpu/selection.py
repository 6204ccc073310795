"""Choosing working sets, and finding the rows that still matter. `Backend` states the rules."""

from typing import TypeAlias

import numpy as np

from ..types import Variables, WorkingSets
from .jit import compiled, inlined
from .simd import claim, full, iota, item, lanes, larger, load, load_before, store, where

Scratch: TypeAlias = tuple[
    np.ndarray, np.ndarray
]  # one constraint's slots, and its buckets' extremes


@inlined
def priority(variables: Variables, member: int) -> int:
    """How much an earlier member deserves to stay: free, at a bound, or vacant."""
    if member < 0:
        return 0
    b = item(variables.coefficients, member)
    return 2 if item(variables.lower, member) < b < item(variables.upper, member) else 1


@inlined
def keep(
    variables: Variables, members: np.ndarray, first: int, buckets: int, slots: np.ndarray
) -> None:
    """Copy each bucket's two best members to its first two slots."""
    for bucket in range(buckets):
        best = second = np.int64(-1)
        for slot in range(3, -1, -1):
            member = item(members, first + slot * buckets + bucket)
            rank = priority(variables, member)
            if rank > priority(variables, best):
                best, second = member, best
            elif rank > priority(variables, second):
                second = member
        slots[bucket], slots[buckets + bucket] = second, best


@inlined
def scan(
    variables: Variables, request: np.record, constraint: int, constraints: int, scratch: Scratch
) -> None:
    """Fill each bucket's last two slots with its extreme gradients, in one pass."""
    slots, extremes = scratch
    n, buckets, end = lanes(slots), len(slots) // 4, request.start + request.count
    for bucket in range(buckets):
        slots[2 * buckets + bucket] = slots[3 * buckets + bucket] = -1
        extremes[bucket], extremes[buckets + bucket] = np.inf, -np.inf

    for side in range(len(variables.linear)):
        offset, bucket = side * len(variables.rows), 0
        for position in range(request.start, end, n):
            v, stop = offset + position, offset + end
            b = load_before(variables.coefficients, v, stop)
            lower = load_before(variables.lower, v, stop)
            upper = load_before(variables.upper, v, stop)
            gradient = load_before(variables.scores, position, end)
            gradient = gradient + load_before(variables.linear, v, stop)
            names = iota(slots) + v
            open_ = (names != load(slots, bucket)) & (names != load(slots, buckets + bucket))
            if constraints == 2:
                open_ = open_ & (where(lower < 0, full(slots, 1), 0) == constraint)

            low, high = load(extremes, bucket), load(extremes, buckets + bucket)
            rises = open_ & (b < upper) & (gradient < low)
            falls = open_ & (b > lower) & (gradient > high)
            store(extremes, bucket, where(rises, gradient, low))
            store(extremes, buckets + bucket, where(falls, gradient, high))
            riser, faller = 2 * buckets + bucket, 3 * buckets + bucket
            store(slots, riser, where(rises, names, load(slots, riser)))
            store(slots, faller, where(falls, names, load(slots, faller)))
            bucket = bucket + n if bucket + n < buckets else 0

    for bucket in range(buckets):
        if slots[2 * buckets + bucket] == slots[3 * buckets + bucket]:
            slots[3 * buckets + bucket] = -1


@compiled
def select(
    queue: np.ndarray,
    variables: Variables,
    sets: WorkingSets,
    requests: np.ndarray,
    constraints: int,
    scratch: Scratch,
) -> None:
    """Renew working sets. Scratch slots hold variables as floats, to share the gradients' lanes."""
    slots, size, positions = scratch[0], sets.members.shape[1], len(variables.rows)
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        request = requests[number]
        for constraint in range(constraints):
            first = constraint * len(slots)
            keep(variables, sets.members, request.problem * size + first, len(slots) // 4, slots)
            scan(variables, request, constraint, constraints, scratch)
            for slot in range(len(slots)):
                member = np.int64(slots[slot])
                position = (
                    member - positions if member >= positions else larger(member, request.start)
                )
                sets.members[request.problem, first + slot] = member
                sets.rows[request.problem, first + slot] = variables.rows[position]


@compiled
def screen(
    queue: np.ndarray,
    variables: Variables,
    requests: np.ndarray,
    extremes: np.ndarray,
    active: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Flag and count the positions that matter."""
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        start, length, count = requests[number].start, requests[number].count, 0
        # The constraints' extremes are read once, so that the loop has no lookup and vectorises.
        first_low, first_high = extremes[number, 0, 0], extremes[number, 0, 1]
        last_low, last_high = extremes[number, -1, 0], extremes[number, -1, 1]
        for side in range(len(variables.linear)):
            offset, count = side * len(variables.rows), 0
            for position in range(start, start + length):
                v = offset + position
                b, lower = item(variables.coefficients, v), item(variables.lower, v)
                gradient = item(variables.scores, position) + item(variables.linear, v)
                matters = (side > 0) & active[np.uintp(position)]
                matters |= (b < item(variables.upper, v)) & (
                    gradient <= (last_high if lower < 0 else first_high)
                )
                matters |= (b > lower) & (gradient >= (last_low if lower < 0 else first_low))
                active[np.uintp(position)] = matters
                count += matters
        counts[number] = count
