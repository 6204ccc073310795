"""Turning any guess at the coefficients into a feasible starting point."""

from dataclasses import replace

import numpy as np

from .problem import Problems
from .solution import Solution, WarmStart

ROUNDING = 1e-13
"""A sum's error, relative to its terms, that is not worth making another support vector."""

LOOK_AHEAD = 2
"""Steps along C. A row too many in the focus costs little, and one too few undoes work."""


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


def _repair(
    b: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    member: np.ndarray,
    missing: float,
    slack: float,
) -> None:
    """Add `missing` to the members' sum, changing few and adding few support vectors."""
    bound = upper if missing > 0 else lower
    free, towards_zero = (lower < b) & (b < upper), bound == 0
    for movers in (free, towards_zero, True):
        if abs(missing) > slack:
            at = np.divmod(np.flatnonzero(member & movers), b.shape[1])
            moved = b[at]
            missing = _shift(moved, bound[at], missing, slack)
            b[at] = moved


def with_sums(problems: Problems, guess: np.ndarray, sums: np.ndarray) -> Problems:
    """The problems, starting near `guess` with these (problems, groups) sums."""
    p = problems
    # A guess that was rescaled may miss its bound by a rounding error.
    start = np.where(guess >= p.upper * (1 - ROUNDING), p.upper, guess)
    start = np.where(start <= p.lower * (1 - ROUNDING), p.lower, start)
    for group, total in enumerate(sums.T):
        own = start * p.in_group(group)
        missing = total - p.reduce(np.add, own)
        slack = ROUNDING * np.maximum(p.reduce(np.add, np.abs(own)), np.abs(total))
        member = p.in_group(group) & (p.lower < p.upper)
        for number in np.flatnonzero(np.abs(missing) > slack):
            span = slice(*p.offsets[number : number + 2])
            b, lower, upper, mask = (array[:, span] for array in (start, p.lower, p.upper, member))
            _repair(b, lower, upper, mask, missing[number], slack[number])
    return replace(p, start=start)


def restart(problems: Problems, guess: np.ndarray) -> Problems:
    """The same problems, starting near a guess: each variable, or each position's net value."""
    p = problems
    sums = [p.reduce(np.add, p.start * p.in_group(group)) for group in range(p.groups)]
    return with_sums(p, guess, np.column_stack(sums))


def likely_support(last: Solution, earlier: Solution | None) -> np.ndarray:
    """The support, and the positions whose drift since `earlier` would soon cross the margin."""
    p, support = last.problems, last.net != 0
    if earlier is None:
        return np.asarray(support)
    ahead = last.excess + LOOK_AHEAD * (last.excess - earlier.excess)
    return np.asarray(support | ((ahead * last.excess < 0) & (p.lower < p.upper)).any(axis=0))


def widen(
    problems: Problems, last: Solution, ratio: float, earlier: Solution | None = None
) -> tuple[Problems, WarmStart]:
    """A start for problems that are `last`'s with bounds `ratio` times as wide, and its scores.

    Scaling the coefficients too keeps those at a bound there, and scales their scores. But a
    problem that hardly meets its bounds is better left as it is. The objective decides.
    """
    gains = last.objective + ratio * last.squared_norm / 2 < 0
    factors = np.where(gains, ratio, 1.0)
    scale, error = problems.spread(factors), float((factors * last.error).max())
    problems = restart(problems, scale * last.coefficients)
    net, scaled = problems.start.sum(axis=0), scale * last.net
    # A difference of mere rounding would cost a kernel row for every support vector.
    known = np.where(np.abs(net - scaled) <= ROUNDING * np.abs(net), net, scaled)
    return problems, WarmStart(known, scale * last.scores, error, likely_support(last, earlier))
