"""Going on along the way that a run of pair updates has taken.

At a large C pair updates zigzag down a long, flat valley. Their sum points along it, and its effect
on the gradient is known without any kernel value. That sum is made conjugate to the last such
direction, and followed to its optimum. A variable that meets a bound hands its share of the
direction to the nearest free one, which keeps the constraint's sum and bends the direction least.
"""

from typing import NamedTuple

import numpy as np

from .fetching import Block, row_of
from .jit import inlined
from .simd import (
    absolute,
    fma,
    full,
    get,
    iota,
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

ROUNDINGS = 100.0
"""A generous count of the highest violation's roundings in one run."""

FARTHEST = 1000.0
"""The most that `trusted_length` allows."""


class Ray(NamedTuple):
    """A point of a working set and a direction from it, in float64. Each thread has one."""

    b: np.ndarray  # where the current run of pair updates started
    gradient: np.ndarray
    direction: np.ndarray
    response: np.ndarray  # K @ direction
    lower: np.ndarray
    upper: np.ndarray


@inlined
def shortened(ray: Ray, size: int) -> Ray:
    """The ray of the first slots."""
    return Ray(
        ray.b[:size],
        ray.gradient[:size],
        ray.direction[:size],
        ray.response[:size],
        ray.lower[:size],
        ray.upper[:size],
    )


@inlined
def trusted_length(violation: float, peak: float, gradient: np.ndarray) -> float:
    """The most lengths of a direction to go, once the violation has fallen from its `peak`.

    A difference of two gradients holds their rounding errors, and a move magnifies them.
    """
    noise = ROUNDINGS * np.finfo(gradient.dtype).eps * peak
    return float(smaller(violation / noise, FARTHEST))


@inlined
def aim(ray: Ray, b: np.ndarray, gradient: np.ndarray, per_constraint: int) -> None:
    """Start the ray at this point, with a direction that is conjugate to its last."""
    n, size = lanes(b), len(b)
    zero = full(b, 0)
    overlap = curvature = zero
    for at in range(0, size, n):
        response = load(ray.response, at)
        overlap = fma(load(b, at) - load(ray.b, at), response, overlap)
        curvature = fma(load(ray.direction, at), response, curvature)
    kept = -total(overlap) / total(curvature) if total(curvature) > 0 else 0.0
    for first in range(0, size, per_constraint):
        drift = length = zero
        for at in range(first, first + per_constraint, n):
            now, slope = load(b, at), load_as_float64(gradient, at)
            direction = fma(load(ray.direction, at), kept, now - load(ray.b, at))
            response = fma(load(ray.response, at), kept, slope - load(ray.gradient, at))
            store(ray.b, at, now)
            store(ray.gradient, at, slope)
            store(ray.direction, at, direction)
            store(ray.response, at, response)
            drift = drift + direction
            length = length + absolute(direction)
        excess = total(drift) / (total(length) + 1e-300)  # Rounding must not change the sum.
        for at in range(first, first + per_constraint, n):
            direction = load(ray.direction, at)
            store(ray.direction, at, direction - excess * absolute(direction))


@inlined
def look_ahead(ray: Ray) -> tuple[float, float, np.intp]:
    """How far along the direction its optimum and the first bound are, and that bound's slot."""
    slope = curvature = hit = full(ray.b, 0)
    to_bound = full(ray.b, np.inf)
    slots = iota(ray.b)
    for at in range(0, len(ray.b), lanes(ray.b)):
        direction = load(ray.direction, at)
        slope = fma(direction, load(ray.gradient, at), slope)
        curvature = fma(direction, load(ray.response, at), curvature)
        bound = where(direction > 0, load(ray.upper, at), load(ray.lower, at))
        own = absolute((bound - load(ray.b, at)) / direction)  # NaN and infinity never win.
        hit = where(own < to_bound, slots + at, hit)
        to_bound = minimum(own, to_bound)
    bend = total(curvature)
    optimum = -total(slope) / (bend if bend > 0 else 0.0)
    least = lowest(to_bound)
    return optimum, least, np.intp(lowest(where(to_bound == least, hit, np.inf)))


@inlined
def move(ray: Ray, distance: float) -> None:
    """Go along the direction."""
    for at in range(0, len(ray.b), lanes(ray.b)):
        b = fma(load(ray.direction, at), distance, load(ray.b, at))
        store(ray.b, at, minimum(maximum(b, load(ray.lower, at)), load(ray.upper, at)))
        store(ray.gradient, at, fma(load(ray.response, at), distance, load(ray.gradient, at)))


@inlined
def nearest_free(
    ray: Ray, diagonal: np.ndarray, blocks: np.ndarray, row: int, first: int, end: int
) -> np.intp:
    """The free slot of a constraint with the least curvature against this row's, or -1."""
    least = full(ray.b, np.inf)
    best = full(ray.b, -1)
    slots = iota(ray.b)
    for at in range(first, end, lanes(ray.b)):
        b = load(ray.b, at)
        own = fma(load_as_float64(blocks, row + at), -2, load_as_float64(diagonal, at))
        nearer = (own < least) & (b > load(ray.lower, at)) & (b < load(ray.upper, at))
        best = where(nearer, slots + at, best)
        least = where(nearer, own, least)
    return np.intp(lowest(where(least == lowest(least), best, end)))


@inlined
def follow(ray: Ray, diagonal: np.ndarray, block: Block, per_constraint: int, left: float) -> None:
    """Move the ray's point while the objective falls, by up to `left` times its direction."""
    for _ in range(MOST_BOUNDS):
        optimum, to_bound, hit = look_ahead(ray)
        if to_bound > 0:
            if not optimum > 0:
                return
            distance = smaller(smaller(optimum, left), to_bound)
            move(ray, distance)
            if distance < to_bound:
                return
            left -= distance
        amount = get(ray.direction, hit)
        first = per_constraint if hit >= per_constraint else 0
        ray.b[hit] = get(ray.upper, hit) if amount > 0 else get(ray.lower, hit)
        row = row_of(block, hit)
        heir = nearest_free(ray, diagonal, block.values, row, first, first + per_constraint)
        if heir < 0:
            return
        heirs_row = row_of(block, heir)
        ray.direction[heir] = get(ray.direction, heir) + amount
        ray.direction[hit] = 0
        for at in range(0, len(ray.b), lanes(ray.b)):
            gained = load_as_float64(block.values, heirs_row + at)
            change = gained - load_as_float64(block.values, row + at)
            store(ray.response, at, fma(change, amount, load(ray.response, at)))
