"""Questions about working sets and their subproblems."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.random import Generator

from ..protocol import Backend
from ..types import REQUEST, Computed, Epilogue, Features, Report, Variables, WorkingSets, table
from .answers import Answers, Routine, quarters

POSITIONS = 340


def _batches(random: Generator) -> Iterator[tuple[Variables, np.ndarray, int]]:
    """Host variables with many ties, requests for two problems, and the number of constraints."""
    requests = table(REQUEST, 2, problem=[1, 0], start=[40, 0], count=[300, 37])
    for sides, constraints in [(2, 1), (1, 2)]:
        lower = -random.integers(2, size=(sides, POSITIONS)).astype(float)
        b = lower + random.integers(3, size=lower.shape) / 2
        scores = quarters(random, POSITIONS)
        linear = quarters(random, *lower.shape)
        rows = random.permutation(POSITIONS)
        yield Variables(rows, scores, b, linear, lower, lower + 1), requests, constraints


def _constraint_of(host: Variables, constraints: int) -> np.ndarray:
    """The equality constraint that each variable is in."""
    return np.where(host.lower < 0, constraints - 1, 0)


def _renewed(
    host: Variables, members: np.ndarray, requests: np.ndarray, constraints: int
) -> np.ndarray:
    """The working sets after `select`, by its rule."""
    gradient = np.ravel(host.scores + host.linear)
    in_up = np.ravel(host.coefficients < host.upper)
    in_low = np.ravel(host.coefficients > host.lower)
    constraint_of = _constraint_of(host, constraints).ravel()
    numbers = np.arange(len(gradient))
    slots = members.reshape(len(members), constraints, 4, -1).copy()
    buckets = slots.shape[-1]
    for request, constraint, bucket in product(requests, range(constraints), range(buckets)):
        own = slots[request["problem"], constraint, :, bucket]
        newest_first = np.flip(own[own >= 0])
        free_first = sorted(newest_first, key=lambda v: not (in_up[v] and in_low[v]))
        best, second = [*free_first, -1, -1][:2]
        at = numbers % POSITIONS - request["start"]
        rest = (at >= 0) & (at < request["count"]) & (at % buckets == bucket)
        rest &= (constraint_of == constraint) & (numbers != best) & (numbers != second)
        riser = min(numbers[rest & in_up], key=lambda v: gradient[v], default=-1)
        faller = max(numbers[rest & in_low], key=lambda v: gradient[v], default=-1)
        own[:] = second, best, riser, -1 if faller == riser else faller
    return slots.reshape(members.shape)


def _sets(backend: Backend, members: np.ndarray, rows: np.ndarray, K: np.ndarray) -> WorkingSets:
    arrays = members.copy(), rows, K, np.zeros_like(members), np.ones(members.shape)
    return WorkingSets(*map(backend.asarray, arrays))


def select(backend: Backend, random: Generator, _: Routine) -> Answers:
    for host, requests, constraints in _batches(random):
        variables = Variables(*map(backend.asarray, host))
        expected = np.full((2, 64), -1)
        sets = _sets(backend, expected, expected.copy(), np.zeros((1, 64, 64)))
        for _step in range(3):  # The third finds all four slots of a bucket taken.
            backend.select(variables, sets, requests, constraints)
            members, rows = backend.download(sets.members, sets.rows)
            expected = _renewed(host, expected, requests, constraints)
            yield f"the members, with constraints={constraints}", members, expected
            valid = rows.clip(0, POSITIONS - 1)  # In a vacant slot, any valid row will do.
            yield "their rows", rows, np.where(members < 0, valid, host.rows[members % POSITIONS])


def screen(backend: Backend, random: Generator, _: Routine) -> Answers:
    for host, requests, constraints in _batches(random):
        extremes = quarters(random, 2, constraints, 2)
        flags = backend.asarray(np.zeros(POSITIONS, bool))
        counts = backend.screen(Variables(*map(backend.asarray, host)), requests, extremes, flags)
        flags, counts = backend.download(flags, counts)
        low, high = np.moveaxis(extremes[:, _constraint_of(host, constraints)], -1, 0)
        b = host.coefficients
        gradient = host.scores + host.linear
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
    size = 128
    a = np.arange(31, 0, -2) / 16  # of each pair
    d = np.array([1, 1, 2, 2])[:, None]  # of each problem; two adjacent ones share a block
    steps = np.array([12, 0, 0, 5])  # that each will take
    requested = [3, 0, 1]
    requests = table(REQUEST, 3, problem=requested, steps=[5, 99, 99], tol=[1e-3, 1e-3, 9])
    (dtype,) = routine.types
    for constraints in (1, 2):
        # Row k holds four slots of constraint k % constraints: a riser, a faller and two more.
        slots = random.permuted(np.arange(size).reshape(constraints, -1), axis=1)
        slots = slots.reshape(constraints, -1, 4).swapaxes(0, 1).reshape(-1, 4)
        risers, fallers, vacant, _ = slots[: len(a)].T
        lower = np.where(np.arange(size) < size / 2, 0.0, -1.0)
        slope = np.zeros(size)
        slope[risers], slope[fallers] = -a, a
        b = lower + (1 + np.sign(slope)) / 2
        moves = np.where(abs(slope) > a[steps, None], np.clip(-slope / d, -1, 1), 0)

        members = random.permutation(4 * size).reshape(4, size)
        rows = random.permutation(2 * size)
        scores = quarters(random, 2 * size)
        by_slot = np.broadcast_arrays(b, slope + 3, lower, lower + 1, b + moves)
        by_variable = np.reshape(by_slot, (5, -1)).take(members.ravel().argsort(), axis=1)
        start, gradient, *bounds, end = by_variable.reshape(5, 2, -1)
        host = rows, scores, start, gradient - scores, *bounds
        slot_rows = rows[members % len(rows)]
        members[:, vacant] = -1
        u = quarters(random, size)
        K = d[::2, None] * np.eye(size) + u[:, None] + u

        variables = Variables(*map(backend.asarray, host))
        sets = _sets(backend, members, slot_rows, K.astype(dtype))
        report = backend.asarray(np.ones((3, int(Report.WIDTH))))
        backend.solve_subproblems(variables, sets, requests, constraints, 1 / 4, 1.0, report)
        report, coefficients = backend.download(report, variables.coefficients)
        moved_rows, moved_by = backend.download(sets.moved_rows, sets.moved_by)

        asked = f"{dtype} blocks, with constraints={constraints}"
        yield f"the coefficients of {asked}", coefficients, end
        extremes = np.tile((3 + np.outer(a[:constraints], [-1, 1])).ravel(), (3, 1))
        yield f"the extremes of {asked}", report[:, : 2 * constraints], extremes
        support = np.count_nonzero(b + moves, axis=1) - np.count_nonzero(b)
        counts = np.stack([1 + steps, 2 * steps, 1 + support], axis=1)
        yield f"the counts of {asked}", report[:, Report.STEPS :], counts[requested]
        nonzero = np.count_nonzero(moved_by[requested], axis=1)
        yield f"the zeros after the moves of {asked}", nonzero, 2 * steps[requested]
        for at in np.flatnonzero(steps):
            listed = np.column_stack([moved_rows[at], moved_by[at]])[: 2 * steps[at]]
            expected = np.column_stack([slot_rows[at], moves[at]])[moves[at] != 0]
            yield f"the moves of {asked}", np.unique(listed, axis=0), np.unique(expected, axis=0)


def solve_whole(backend: Backend, random: Generator, routine: Routine) -> Answers:
    """Two problems with K = I, in which each variable's optimum is its target, and those sum to 0.

    The budget holds only one problem's values at a time.
    """
    (dtype,) = routine.types
    half = random.permutation(np.arange(1, 8) / 8)
    targets = np.concatenate([half[:2], -half[:2], half[2:], -half[2:]])
    count, bound = len(targets), np.ones((1, len(targets)))
    host = random.permutation(count), 0 * targets, 0 * bound, -targets[None], -bound, bound
    variables = Variables(*map(backend.asarray, host))
    rows = Features(*map(backend.asarray, (np.eye(count, dtype=dtype), np.zeros(count, dtype))))
    source = Computed(rows, rows, Epilogue.IDENTITY, 1.0, 0)
    requests = table(REQUEST, 2, problem=[0, 1], start=[0, 4], count=[4, 10], steps=99, tol=1e-3)
    report = backend.asarray(np.zeros((2, int(Report.WIDTH))))
    backend.solve_whole(source, dtype, variables, requests, 1, 1.0, 0, report)
    report, coefficients, scores = backend.download(
        report, variables.coefficients, variables.scores
    )
    yield "the coefficients", coefficients[0], targets
    yield "the scores", scores, targets
    yield "the last extremes", report[:, :2], np.zeros((2, 2))
    yield "the steps", report[:, Report.STEPS], np.array([2, 5])
