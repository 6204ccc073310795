"""Working sets that hold whole problems, for solving those by blocks of kernel values."""

import numpy as np
from numpy.typing import ArrayLike

from .protocol import Backend
from .types import GRAIN, JOB, Array, Source, Variables, WorkingSets, table


def whole_sets(
    backend: Backend,
    variables: Variables,
    starts: np.ndarray,
    counts: np.ndarray,
    constraints: int,
    size: int,
) -> tuple[Array, Array]:
    """Members and rows of sets that hold every variable, each in its constraint's share."""
    xp, (sides, length) = backend.xp, variables.linear.shape
    constraint, slot = np.divmod(np.arange(size), size // constraints)
    place, side = np.divmod(slot, sides)
    positions = starts[:, None] + np.minimum(place, counts[:, None] - 1)
    members = positions + side * length
    members[place >= counts[:, None]] = -1
    members = backend.asarray(members)
    rows = xp.take(variables.rows, backend.asarray(positions.ravel()))
    if constraints == 2:
        lower = xp.reshape(variables.lower, (-1,))
        below = xp.take(lower, xp.reshape(xp.maximum(members, 0), (-1,))) < 0
        belongs = xp.reshape(below, members.shape) == backend.asarray(constraint == 1)
        members = xp.where(belongs, members, -1)
    return members, xp.reshape(rows, members.shape)


def _jobs(sets: WorkingSets, **columns: ArrayLike) -> np.ndarray:
    """A job for each set, with its slots as the sources."""
    count, size = sets.members.shape
    starts = np.arange(count) * size
    return table(JOB, count, source_start=starts, source_count=size, row_stride=1, **columns)


def _write_blocks(backend: Backend, source: Source, sets: WorkingSets) -> None:
    xp, (count, size) = backend.xp, sets.members.shape
    starts, rows = np.arange(count) * size, xp.reshape(sets.rows, (-1,))
    jobs = _jobs(
        sets, target_start=starts, target_count=size, out_start=starts * size, column_stride=size
    )
    backend.kernel_blocks(source, rows, rows, jobs, xp.reshape(sets.blocks, (-1,)))


def _add_moves(
    backend: Backend, source: Source, sets: WorkingSets, requests: np.ndarray, variables: Variables
) -> None:
    xp, starts = backend.xp, requests["start"]
    jobs = _jobs(sets, target_start=starts, target_count=requests["count"], out_start=starts)
    rows, weights = xp.reshape(sets.moved_rows, (-1,)), xp.reshape(sets.moved_by, (1, -1))
    backend.kernel_products(source, variables.rows, rows, weights, jobs, variables.scores)


def solve_by_blocks(
    backend: Backend,
    source: Source,
    dtype: np.dtype,
    variables: Variables,
    requests: np.ndarray,
    constraints: int,
    relaxation: float,
    budget: int,
    report: Array,
) -> None:
    """`Backend.solve_whole` from the other primitives, for a device that is quickest in blocks."""
    xp = backend.xp
    most = int(requests["count"].max()) * variables.linear.shape[0]
    size = constraints * GRAIN * -(-most // GRAIN)
    at_once = min(max(budget // (size**2 * dtype.itemsize), 1), len(requests))
    blocks = xp.empty((at_once, size, size), dtype=dtype)
    for first in range(0, len(requests), at_once):
        own, own_report = requests[first : first + at_once].copy(), report[first : first + at_once]
        count, starts, counts = len(own), own["start"], own["count"]
        own["problem"] = np.arange(count)
        members, rows = whole_sets(backend, variables, starts, counts, constraints, size)
        moved_rows, moved_by = xp.empty_like(rows), xp.empty(rows.shape, dtype=xp.float64)
        sets = WorkingSets(members, rows, blocks[:count, ...], moved_rows, moved_by)
        settings = constraints, 0.0, relaxation, own_report
        if own["steps"].any():
            _write_blocks(backend, source, sets)
            backend.solve_subproblems(variables, sets, own, *settings)
            _add_moves(backend, source, sets, own, variables)
        own["steps"] = 0  # This only finds the extremes.
        backend.solve_subproblems(variables, sets, own, *settings)
