"""What a point of a batch amounts to in each problem, from one threaded pass on the host."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..types import Variables
from . import threads
from .memory import frozen

SUMMARY = np.dtype(
    [
        ("extremes", "f8", (2, 2)),  # low and high, for each of up to two constraints
        ("violation", "f8"),  # never negative
        ("rho", "f8", 2),  # see `Iterate.rho`
        ("dual_gap", "f8"),  # see `Iterate.dual_gap`
        ("squared_norm", "f8"),  # bᵀKb
        ("linear_term", "f8"),  # linearᵀb
        ("support", "i8"),  # the variables that are not zero
        ("total", "f8"),  # Σ|b|
        ("squares", "f8"),  # Σb²
        ("largest", "f8"),  # max |b|
        ("least_gap", "f8"),  # between a bound and a variable that is on neither
        ("drift", "f8"),  # the most that a constraint's sum has moved from the start's
        ("has_both_sides", "?"),  # whether neither of some position's two variables is zero
        ("is_outside", "?"),  # whether any variable is not within its bounds
        ("overflows", "?"),  # whether any score is not finite
    ],
    align=True,
)

VARIABLE_COST = 150
"""The work for each variable, in multiply-adds."""


@cache
def _loop() -> Callable[..., None]:
    from . import summing  # It imports Numba.

    return summing.summarise


def summarise(
    point: Variables, start: np.ndarray, offsets: np.ndarray, constraints: int
) -> np.ndarray:
    """A `SUMMARY` table of the problems that lie between these offsets. All is on the host."""
    out = np.zeros(len(offsets) - 1, SUMMARY)
    given = Variables._make(map(frozen, point)), frozen(start), frozen(offsets), constraints, out
    threads.run(_loop(), lambda: given, len(out), VARIABLE_COST * start.size)
    return out
