"""Centring, casting and measuring rows in one pass, and turning them into integers."""

import numpy as np

from .jit import compiled
from .simd import claim, get, smaller

ROWS = 256
"""Rows in an item."""


@compiled
def convert(
    queue: np.ndarray,
    values: np.ndarray,
    indptr: np.ndarray,
    width: int,
    centre: np.ndarray,
    out: np.ndarray,
    norms: np.ndarray,
) -> None:
    """See `Backend.prepare_rows`. An empty `indptr`, `centre` or `out` means that there is none."""
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        for row in range(number * ROWS, smaller((number + 1) * ROWS, len(norms))):
            start = indptr[row] if len(indptr) else row * width
            length = indptr[row + 1] - start if len(indptr) else width
            total = 0.0
            for k in range(length):
                value = np.float64(get(values, start + k)) - (centre[k] if len(centre) else 0.0)
                if len(out):
                    out[np.uintp(start + k)] = value
                    value = get(out, start + k)  # as it was rounded
                total += value * value
            norms[row] = total


@compiled
def quantise(
    queue: np.ndarray,
    rows: np.ndarray,
    unit: float,
    slack: float,
    largest: int,
    codes: np.ndarray,
    failed: np.ndarray,
) -> None:
    """Write the multiples of `unit`, or set `failed[0]` at the first that is inexact or large."""
    width = rows.shape[1]
    inverse = 1 / unit
    while not failed[0]:
        number = claim(queue)
        if number >= queue[1]:
            return
        for row in range(number * ROWS, smaller((number + 1) * ROWS, len(rows))):
            misses = 0  # Counted, since a loop that may leave early is not vectorised.
            for k in range(width):
                multiple = get(rows, row * width + k) * inverse
                code = np.rint(multiple)
                fits = (abs(multiple - code) <= slack) & (abs(code) <= largest)
                codes[np.uintp(row), np.uintp(k)] = np.int32(code if fits else 0.0)
                misses += not fits
            if misses:
                failed[0] = True
