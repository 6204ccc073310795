"""Questions about working sets and their subproblems."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.random import Generator

from ..protocol import Backend
from ..types import REQUEST, Report, Variables, WorkingSets, table
from .answers import Answers, Routine, member_rows, quarters

POSITIONS = 340


def _batches(random: Generator) -> Iterator[tuple[Variables, np.ndarray, int]]:
    """Host variables with many ties, requests for a long and a short problem, and the constraints."""
    requests = table(REQUEST, 2, problem=[1, 0], start=[40, 0], count=[300, 37])
    for sides, constraints in [(2, 1), (1, 2)]:
        lower = -random.integers(2, size=(sides, POSITIONS)).astype(float)
        b = lower + random.integers(3, size=lower.shape) / 2
        scores, linear = quarters(random, POSITIONS), quarters(random, *lower.shape)
        rows = random.permutation(POSITIONS)
        yield Variables(rows, scores, b, linear, lower, lower + 1), requests, constraints


def _renewed(
    host: Variables, members: np.ndarray, requests: np.ndarray, constraints: int
) -> np.ndarray:
    """The working sets after `select`, by its rule."""
    gradient, numbers = host.scores + host.linear, np.arange(host.linear.size)
    b, lower, upper, gradient = map(np.ravel, (host.coefficients, host.lower, host.upper, gradient))
    free, slots = (
        (lower < b) & (b < upper),
        members.reshape(len(members), constraints, 4, -1).copy(),
    )
    for request, constraint, bucket in product(requests, range(constraints), range(slots.shape[3])):
        own = slots[request["problem"], constraint, :, bucket]
        at = numbers % POSITIONS - request["start"]
        newest_first = np.flip(own[own >= 0])
        best, second, *_ = *sorted(newest_first, key=lambda v: not free[v]), -1, -1
        rest = (at >= 0) & (at < request["count"]) & (at % slots.shape[3] == bucket)
        rest &= (
            ((lower < 0) * (constraints - 1) == constraint)
            & (numbers != best)
            & (numbers != second)
        )
        riser = min(numbers[rest & (b < upper)], key=lambda v: gradient[v], default=-1)
        faller = max(numbers[rest & (b > lower)], key=lambda v: gradient[v], default=-1)
        own[:] = second, best, riser, -1 if faller == riser else faller
    return slots.reshape(members.shape)


def _sets(backend: Backend, members: np.ndarray, rows: np.ndarray, K: np.ndarray) -> WorkingSets:
    parts = members.copy(), rows, K, np.zeros_like(members), np.ones(members.shape)
    return WorkingSets(*map(backend.asarray, parts))


def select(backend: Backend, random: Generator, _: Routine) -> Answers:
    for host, requests, constraints in _batches(random):
        variables, expected = Variables(*map(backend.asarray, host)), np.full((2, 64), -1)
        sets = _sets(backend, expected, expected.copy(), np.zeros((1, 64, 64)))
        for _step in range(3):  # The third finds all four slots of a bucket taken.
            backend.select(variables, sets, requests, constraints)
            members, rows = backend.download(sets.members, sets.rows)
            expected = _renewed(host, expected, requests, constraints)
            yield f"the members, with constraints={constraints}", members, expected
            yield "their rows", rows, member_rows(members, rows, host.rows)


def screen(backend: Backend, random: Generator, _: Routine) -> Answers:
    for host, requests, constraints in _batches(random):
        extremes = quarters(random, 2, constraints, 2)
        flags = backend.asarray(np.zeros(POSITIONS, bool))
        counts = backend.screen(Variables(*map(backend.asarray, host)), requests, extremes, flags)
        flags, counts = backend.download(flags, counts)
        low, high = np.moveaxis(extremes[:, (host.lower < 0) * (constraints - 1)], -1, 0)
        b, gradient = host.coefficients, host.scores + host.linear
        matters = (b < host.upper) & (gradient <= high) | (b > host.lower) & (gradient >= low)
        at = np.arange(POSITIONS) - requests["start"][:, None]
        matters = matters.any(axis=1) & (at >= 0) & (at < requests["count"][:, None])
        yield f"the flags, with constraints={constraints}", flags, matters.any(axis=0)
        yield "their counts", counts, matters.sum(axis=1)


def solve_subproblems(backend: Backend, random: Generator, routine: Routine) -> Answers:
    """Problems that SMO solves a pair at a time, the steepest first.

    With K[i, j] = d [i = j] + u[i] + u[j], a step shifts all other gradients alike. So a pair
    with gradients -a and +a, at opposite ends of boxes of width 1, moves by min(a / d, 1), once.
    Problem 0 stops at a quarter of its violation, 1 is within its tolerance, 2 is not requested,
    and 3 runs out of steps.
    """
    size, a = 128, np.arange(31, 0, -2) / 16
    d, steps, requested = np.array([1, 1, 2, 2])[:, None], np.array([12, 0, 0, 5]), [3, 0, 1]
    requests = table(REQUEST, 3, problem=requested, steps=[5, 99, 99], tol=[1e-3, 1e-3, 9])
    (dtype,) = routine.types
    for constraints in (1, 2):
        # Row k of `dealt` holds slots of constraint k % constraints: a riser, a faller and two more.
        dealt = random.permuted(np.arange(size).reshape(constraints, -1), axis=1)
        dealt = dealt.reshape(constraints, -1, 4).swapaxes(0, 1).reshape(-1, 4)
        risers, fallers, vacant, _ = dealt[: len(a)].T
        slope, lower = np.zeros(size), -(np.arange(size) >= size / 2).astype(float)
        slope[risers], slope[fallers] = -a, a
        b = lower + (1 + np.sign(slope)) / 2
        moves = np.clip(-slope / d, -1, 1) * (abs(slope) > a[steps, None])

        members = random.permutation(4 * size).reshape(4, size)
        rows, scores = random.permutation(2 * size), quarters(random, 2 * size)
        by_slot = np.broadcast_arrays(b, slope + 3, lower, lower + 1, b + moves)
        by_variable = np.reshape(by_slot, (5, -1)).take(members.ravel().argsort(), axis=1)
        start, gradient, *bounds, end = by_variable.reshape(5, 2, -1)
        host = rows, scores, start, gradient - scores, *bounds
        slot_rows, u = rows[members % len(rows)], quarters(random, size)
        members[:, vacant] = -1
        K = d[::2, None] * np.eye(size) + u[:, None] + u

        variables = Variables(*map(backend.asarray, host))
        sets = _sets(backend, members, slot_rows, K.astype(dtype))
        report = backend.asarray(np.ones((3, int(Report.WIDTH))))
        backend.solve_subproblems(variables, sets, requests, constraints, 1 / 4, 1.0, report)
        report, coefficients, *moved = backend.download(report, variables.coefficients, *sets[3:])

        asked = f"{dtype} blocks, with constraints={constraints}"
        yield f"the coefficients of {asked}", coefficients, end
        extremes = np.tile((3 + np.outer(a[:constraints], [-1, 1])).ravel(), (3, 1))
        yield f"the extremes of {asked}", report[:, : 2 * constraints], extremes
        support = np.count_nonzero(b + moves, axis=1) - np.count_nonzero(b)
        counts = np.stack([1 + steps, 2 * steps, 1 + support], axis=1)
        yield f"the counts of {asked}", report[:, Report.STEPS :], counts[requested]
        yield (
            f"the zeros after the moves of {asked}",
            np.count_nonzero(moved[1][requested], axis=1),
            2 * steps[requested],
        )
        for at in np.flatnonzero(steps):
            listed = np.column_stack([part[at, : 2 * steps[at]] for part in moved])
            expected = np.column_stack([slot_rows[at], moves[at]])[moves[at] != 0]
            yield f"the moves of {asked}", np.unique(listed, axis=0), np.unique(expected, axis=0)
