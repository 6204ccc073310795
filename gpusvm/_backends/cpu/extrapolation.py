"""Going on along the way that a run of pair updates has taken.

At a large C pair updates zigzag down a long, flat valley. Their sum points along it, and its effect
on the gradient is known without any kernel value. That sum is made conjugate to the last such
direction, and followed to its optimum. A variable that meets a bound hands its share of the
direction to the nearest free one, which keeps the constraint's sum and bends the direction least.
"""

from typing import NamedTuple

import numpy as np

from .jit import inlined
from .simd import (
    absolute,
    fma,
    full,
    iota,
    item,
    lanes,
    load,
    load_as_float64,
    lowest,
    maximum,
    minimum,
    smaller,
    store,
    total,
    where,
)

PERIOD = 200
"""The pair updates in a run. The first has one more for each slot in use."""

MOST_BOUNDS = 16
"""The bounds that one extrapolation may meet. Each costs about three pair updates."""

ROUNDINGS, FARTHEST = 100.0, 1000.0
"""A generous count of the highest violation's roundings in one run, and the most `reach`."""


class Trail(NamedTuple):
    """One thread's float64 record of a working set. Its first two start a run of pair updates."""

    b: np.ndarray
    gradient: np.ndarray
    direction: np.ndarray
    response: np.ndarray  # K @ direction
    lower: np.ndarray
    upper: np.ndarray


@inlined
def reach(violation: float, peak: float, gradient: np.ndarray) -> float:
    """The most lengths of a direction to go, once the violation has fallen from its `peak`.

    A difference of two gradients holds their rounding errors, and a move magnifies them.
    """
    return float(smaller(violation / (ROUNDINGS * np.finfo(gradient.dtype).eps * peak), FARTHEST))


@inlined
def turn(trail: Trail, b: np.ndarray, gradient: np.ndarray, share: int) -> None:
    """Bring the trail up to this point, with a direction that is conjugate to its last."""
    n, zero, size = lanes(b), full(b, 0), len(b)
    overlap = curvature = zero
    for at in range(0, size, n):
        response = load(trail.response, at)
        overlap = fma(load(b, at) - load(trail.b, at), response, overlap)
        curvature = fma(load(trail.direction, at), response, curvature)
    kept = -total(overlap) / total(curvature) if total(curvature) > 0 else 0.0
    for first in range(0, size, share):
        drift = length = zero
        for at in range(first, first + share, n):
            now, slope = load(b, at), load_as_float64(gradient, at)
            direction = fma(load(trail.direction, at), kept, now - load(trail.b, at))
            response = fma(load(trail.response, at), kept, slope - load(trail.gradient, at))
            store(trail.b, at, now)
            store(trail.gradient, at, slope)
            store(trail.direction, at, direction)
            store(trail.response, at, response)
            drift, length = drift + direction, length + absolute(direction)
        excess = total(drift) / (total(length) + 1e-300)  # Rounding must not change the sum.
        for at in range(first, first + share, n):
            direction = load(trail.direction, at)
            store(trail.direction, at, direction - excess * absolute(direction))


@inlined
def look_ahead(trail: Trail) -> tuple[float, float, np.intp]:
    """How far along the direction its optimum and the first bound are, and that bound's slot."""
    slope = curvature = hit = full(trail.b, 0)
    room, names = full(trail.b, np.inf), iota(trail.b)
    for at in range(0, len(trail.b), lanes(trail.b)):
        direction = load(trail.direction, at)
        slope = fma(direction, load(trail.gradient, at), slope)
        curvature = fma(direction, load(trail.response, at), curvature)
        bound = where(direction > 0, load(trail.upper, at), load(trail.lower, at))
        own = absolute((bound - load(trail.b, at)) / direction)  # NaN and infinity never win.
        hit, room = where(own < room, names + at, hit), minimum(own, room)
    bend, least = total(curvature), lowest(room)
    optimum = -total(slope) / (bend if bend > 0 else 0.0)
    return optimum, least, np.intp(lowest(where(room == least, hit, np.inf)))


@inlined
def move(trail: Trail, distance: float) -> None:
    """Go along the direction."""
    for at in range(0, len(trail.b), lanes(trail.b)):
        b = fma(load(trail.direction, at), distance, load(trail.b, at))
        store(trail.b, at, minimum(maximum(b, load(trail.lower, at)), load(trail.upper, at)))
        store(trail.gradient, at, fma(load(trail.response, at), distance, load(trail.gradient, at)))


@inlined
def nearest_free(
    trail: Trail, diagonal: np.ndarray, blocks: np.ndarray, row: int, first: int, end: int
) -> np.intp:
    """The free slot of a constraint with the least curvature against this row's, or -1."""
    least, best, names = full(trail.b, np.inf), full(trail.b, -1), iota(trail.b)
    for at in range(first, end, lanes(trail.b)):
        b = load(trail.b, at)
        own = fma(load_as_float64(blocks, row + at), -2, load_as_float64(diagonal, at))
        nearer = (own < least) & (b > load(trail.lower, at)) & (b < load(trail.upper, at))
        best, least = where(nearer, names + at, best), where(nearer, own, least)
    return np.intp(lowest(where(least == lowest(least), best, end)))


@inlined
def follow(
    trail: Trail, diagonal: np.ndarray, blocks: np.ndarray, corner: int, share: int, left: float
) -> None:
    """Move the trail's point while the objective falls, by up to `left` times its direction."""
    size = len(trail.b)
    for _ in range(MOST_BOUNDS):
        optimum, room, hit = look_ahead(trail)
        if room > 0:
            if not optimum > 0:
                return
            distance = smaller(smaller(optimum, left), room)
            move(trail, distance)
            if distance < room:
                return
            left -= distance
        amount, row, first = item(trail.direction, hit), corner + hit * size, share * (hit >= share)
        trail.b[hit] = item(trail.upper, hit) if amount > 0 else item(trail.lower, hit)
        heir = nearest_free(trail, diagonal, blocks, row, first, first + share)
        if heir < 0:
            return
        trail.direction[hit], trail.direction[heir] = 0, item(trail.direction, heir) + amount
        for at in range(0, size, lanes(trail.b)):
            gained = load_as_float64(blocks, corner + heir * size + at)
            change = gained - load_as_float64(blocks, row + at)
            store(trail.response, at, fma(change, amount, load(trail.response, at)))
