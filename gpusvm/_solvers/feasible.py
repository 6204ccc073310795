"""Turning any guess at the coefficients into a feasible starting point."""

from dataclasses import replace

import numpy as np

from .problem import Problems

ROUNDING = 1e-13
"""A sum's error, relative to its terms, that is not worth making another support vector."""


def _shift(b: np.ndarray, goal: np.ndarray, amount: float, slack: float) -> float:
    """Move variables to their goals in turn until `amount` is used. Return what is left."""
    rooms = np.cumsum(np.abs(goal - b))
    whole = int(np.searchsorted(rooms, abs(amount) + slack, side="right"))
    left = np.sign(amount) * (abs(amount) - (rooms[whole - 1] if whole else 0.0))
    b[:whole] = goal[:whole]
    if whole < len(b) and abs(left) > slack:
        b[whole] += left
        return 0.0
    return float(left)


def _repair(b: np.ndarray, lower: np.ndarray, upper: np.ndarray, total: float) -> None:
    """Make b sum to `total`, changing few variables and adding few support vectors."""
    slack = ROUNDING * max(np.abs(b).sum(), abs(total))
    missing = total - b.sum()
    bound = upper if missing > 0 else lower
    free, towards_zero = (lower < b) & (b < upper), bound == 0
    for movers in (free, towards_zero, True):
        if abs(missing) > slack:
            missing = _shift(b, np.where(movers, bound, b), missing, slack)


def with_sums(problems: Problems, guess: np.ndarray, sums: np.ndarray) -> Problems:
    """The problems, starting near `guess` with these (problems, groups) sums."""
    p = problems
    # A guess that was rescaled may miss its bound by a rounding error.
    start = np.where(guess >= p.upper * (1 - ROUNDING), p.upper, guess)
    start = np.where(start <= p.lower * (1 - ROUNDING), p.lower, start)
    for group in range(p.groups):
        member = np.broadcast_to(p.in_group(group), start.shape) & (p.lower < p.upper)
        for number, span in enumerate(map(slice, p.offsets[:-1], p.offsets[1:])):
            mask = member[:, span]
            b = start[:, span][mask]
            _repair(b, p.lower[:, span][mask], p.upper[:, span][mask], sums[number, group])
            start[:, span][mask] = b
    return replace(p, start=start)


def restart(problems: Problems, guess: np.ndarray) -> Problems:
    """The same problems, starting near a guess: each variable, or each position's net value."""
    p = problems
    sums = [p.reduce(np.add, p.start * p.in_group(group)) for group in range(p.groups)]
    return with_sums(p, guess, np.column_stack(sums))
