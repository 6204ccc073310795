"""Choosing working sets, and finding the rows that still matter. `Backend` states the rules."""

from typing import TypeAlias

import numpy as np

from ..types import Variables, WorkingSets
from .jit import compiled, inlined
from .simd import claim, full, get, iota, lanes, load, load_before, store, where

Scratch: TypeAlias = tuple[np.ndarray, np.ndarray]
"""One constraint's slots, and its buckets' extremes.

The slots are four rows with a column for each bucket: two of kept members, then the lowest
gradient in I_up, then the highest in I_low. They hold indices as floats, to share vector masks.
"""


@inlined
def priority(variables: Variables, member: int) -> int:
    """How much an earlier member deserves to stay: free, at a bound, or vacant."""
    if member < 0:
        return 0
    b = get(variables.coefficients, member)
    return 2 if get(variables.lower, member) < b < get(variables.upper, member) else 1


@inlined
def keep(
    variables: Variables, members: np.ndarray, first: int, buckets: int, slots: np.ndarray
) -> None:
    """Copy each bucket's two best members to its first two slots."""
    for bucket in range(buckets):
        best = second = np.int64(-1)
        for slot in range(3, -1, -1):
            member = get(members, first + slot * buckets + bucket)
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
    n = lanes(slots)
    buckets = len(slots) // 4
    end = request.start + request.count
    for bucket in range(buckets):
        slots[2 * buckets + bucket] = slots[3 * buckets + bucket] = -1
        extremes[bucket], extremes[buckets + bucket] = np.inf, -np.inf

    for side in range(len(variables.linear)):
        offset = side * len(variables.rows)
        bucket = 0
        for position in range(request.start, end, n):
            v, stop = offset + position, offset + end
            b = load_before(variables.coefficients, v, stop)
            lower = load_before(variables.lower, v, stop)
            upper = load_before(variables.upper, v, stop)
            gradient = load_before(variables.scores, position, end)
            gradient = gradient + load_before(variables.linear, v, stop)
            indices = iota(slots) + v
            eligible = (indices != load(slots, bucket)) & (indices != load(slots, buckets + bucket))
            if constraints == 2:
                eligible = eligible & (where(lower < 0, full(slots, 1), 0) == constraint)

            low, high = load(extremes, bucket), load(extremes, buckets + bucket)
            new_low = eligible & (b < upper) & (gradient < low)
            new_high = eligible & (b > lower) & (gradient > high)
            store(extremes, bucket, where(new_low, gradient, low))
            store(extremes, buckets + bucket, where(new_high, gradient, high))
            up_slot, low_slot = 2 * buckets + bucket, 3 * buckets + bucket
            store(slots, up_slot, where(new_low, indices, load(slots, up_slot)))
            store(slots, low_slot, where(new_high, indices, load(slots, low_slot)))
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
    """See `Backend.select`."""
    slots, _ = scratch
    size = sets.members.shape[1]
    positions = len(variables.rows)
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
                position = member - positions if member >= positions else member
                if member < 0:  # A vacant slot needs some valid row.
                    position = request.start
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
    """See `Backend.screen`."""
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        start, length = requests[number].start, requests[number].count
        count = 0
        # The constraints' extremes are read once, so that the loop vectorises. For the same
        # reason it has & and | in place of branches.
        first_low, first_high = extremes[number, 0, 0], extremes[number, 0, 1]
        last_low, last_high = extremes[number, -1, 0], extremes[number, -1, 1]
        for side in range(len(variables.linear)):
            offset = side * len(variables.rows)
            count = 0  # The last side's count stands, since its flags include the first's.
            for position in range(start, start + length):
                v = offset + position
                b, lower = get(variables.coefficients, v), get(variables.lower, v)
                gradient = get(variables.scores, position) + get(variables.linear, v)
                low = last_low if lower < 0 else first_low
                high = last_high if lower < 0 else first_high
                matters = (side > 0) & active[np.uintp(position)]
                matters |= (b < get(variables.upper, v)) & (gradient <= high)
                matters |= (b > lower) & (gradient >= low)
                active[np.uintp(position)] = matters
                count += matters
        counts[number] = count
