"""Turning any guess at the coefficients into a feasible starting point."""

from dataclasses import replace

import numpy as np

from .problems import Problems

ROUNDING = 1e-13
"""A sum's error, relative to its terms, that is not worth making another support vector."""


def _shift(b: np.ndarray, goal: np.ndarray, amount: float, slack: float) -> float:
    """Move variables to their goals in turn until `amount` is used. Return what is left."""
    rooms = np.abs(goal - b).cumsum()
    whole = int(rooms.searchsorted(abs(amount) + slack, side="right"))
    left = np.sign(amount) * (abs(amount) - (rooms[whole - 1] if whole else 0.0))
    b[:whole] = goal[:whole]
    if whole < len(b) and abs(left) > slack:
        b[whole] += left
        return 0.0
    return float(left)


def _repair(p: Problems, span: slice, members: np.ndarray, missing: float, slack: float) -> None:
    """Add `missing` to the members' sum in a span of the start, adding few support vectors."""
    b, lower, upper, member = (array[:, span] for array in (p.start, p.lower, p.upper, members))
    bound = upper if missing > 0 else lower
    kinds = [member]
    if np.count_nonzero(b):  # The free variables move first, and then those that move to zero.
        kinds = [member & (lower < b) & (b < upper), member & (bound == 0), member]
    for movers in kinds:
        if abs(missing) > slack:
            moved = b[movers]
            missing = _shift(moved, bound[movers], missing, slack)
            b[movers] = moved


def _within_bounds(p: Problems, guess: np.ndarray | None) -> np.ndarray:
    if guess is None:
        return np.zeros(p.start.shape)
    start = np.clip(guess, p.lower, p.upper)
    # A guess that was rescaled may miss its bound by a rounding error.
    missed = (start > p.upper * (1 - ROUNDING)) | (start < p.lower * (1 - ROUNDING))
    (near,) = (missed & (p.lower < start) & (start < p.upper)).ravel().nonzero()
    start.flat[near] = np.where(start.flat[near] > 0, p.upper.flat[near], p.lower.flat[near])
    return start


def with_sums(problems: Problems, sums: np.ndarray, guess: np.ndarray | None = None) -> Problems:
    """The problems, starting with these (problems, constraints) sums near a `guess`, or zero."""
    p = replace(problems, start=_within_bounds(problems, guess))
    start = p.start
    for constraint, total in enumerate(sums.T):
        own = start * p.in_constraint(constraint)
        missing = total - p.reduce(np.add, own)
        slack = ROUNDING * np.maximum(p.reduce(np.add, np.abs(own)), np.abs(total))
        member = p.in_constraint(constraint) & (p.lower < p.upper)
        for number in (np.abs(missing) > slack).nonzero()[0].tolist():
            _repair(p, p.span(number, number + 1), member, missing[number], slack[number])
    return p


def restart(problems: Problems, guess: np.ndarray) -> Problems:
    """The same problems, starting near a guess: for each variable, or each position."""
    p = problems
    sums = [
        p.reduce(np.add, p.start * p.in_constraint(constraint))
        for constraint in range(p.constraints)
    ]
    return with_sums(p, np.column_stack(sums), guess)
