"""The two primitives that run SMO: each lays out a loop's memory, and runs it on the threads."""

from collections.abc import Callable

import numpy as np

from ..types import Array, Source, Stored, Variables, WorkingSets
from . import subproblem, threads, whole
from .extrapolation import PERIOD, Ray
from .fetching import SPARE_ROWS, Computer, Reader
from .memory import aligned, frozen
from .simd import VECTOR_BYTES

STEPS_COST = 20
"""About the work of a subproblem, in multiply-adds for each value of its block."""

_extrapolating: set[object] = set()
"""The kinds of subproblem for which the loop that extrapolates is loaded."""


def _run(
    loop: Callable[..., None],
    kind: object,
    arguments: Callable[[np.ndarray], tuple[object, ...]],
    requests: np.ndarray,
    report: np.ndarray,
    size: int,
    dtype: np.dtype,
) -> None:
    """Run `loop(queue, *arguments(requests), report, local, ray)`, with a ray only if need be.

    The loop that extrapolates is slow to compile. Up to the first extrapolation the plain loop
    takes the same steps, so no result depends on which ran.
    """
    extrapolates = kind in _extrapolating

    def of_a_thread() -> tuple[object, ...]:
        doubles = aligned(11 * size, np.dtype(float), np.empty).reshape(11, size)
        local = subproblem.Local(*doubles[:3], *doubles[3:7].view(dtype)[:, :size])
        ray = Ray._make([*doubles[7:], local.lower, local.upper]) if extrapolates else None
        return *arguments(requests), report, local, ray

    threads.run(loop, of_a_thread, len(requests), STEPS_COST * size * size * len(requests))
    if extrapolates:
        return
    (put_off,) = (report[:, subproblem.MOVED] == subproblem.PUT_OFF).nonzero()
    if len(put_off):
        _extrapolating.add(kind)
        their_report = report[put_off]
        _run(loop, kind, arguments, requests[put_off], their_report, size, dtype)
        report[put_off] = their_report


def solve_subproblems(
    variables: Variables,
    sets: WorkingSets,
    requests: np.ndarray,
    constraints: int,
    reduction: float,
    relaxation: float,
    report: Array,
    period: int = PERIOD,
) -> None:
    def arguments(requests: np.ndarray) -> tuple[object, ...]:
        return variables, sets, requests, constraints, reduction, relaxation, period

    size, dtype = sets.members.shape[1], sets.blocks.dtype
    _run(subproblem.solve, dtype, arguments, requests, report, size, dtype)


def _fetcher(source: Source, size: int) -> Reader | Computer:
    """One thread's way to the rows of problems of up to `size` slots."""
    if isinstance(source, Stored):
        matrix = source._replace(values=frozen(source.values))
        return Reader(matrix, *np.empty((2, size), np.int64))
    rows, shift = frozen(source.left.matrix), source.left.shift
    panels = aligned(size * (rows.shape[1] + 1), shift.dtype, np.empty)
    formula = int(source.term), int(source.epilogue), float(source.scale), int(source.degree)
    return Computer(rows, shift, *formula, panels)


def solve_whole(
    source: Source,
    dtype: np.dtype,
    variables: Variables,
    requests: np.ndarray,
    constraints: int,
    relaxation: float,
    budget: int,
    report: Array,
) -> None:
    grain = 4 * VECTOR_BYTES // dtype.itemsize  # See `whole.enlist`.
    most = int(requests["count"].max()) * len(variables.linear)
    size = constraints * grain * -(-most // grain)
    share = budget // (dtype.itemsize * size * min(len(requests), threads.cores()))
    rows = SPARE_ROWS + min(share, size)

    def arguments(requests: np.ndarray) -> tuple[object, ...]:
        values = aligned(rows * size, dtype, np.empty)
        scratch = whole.Scratch._make([values, *np.empty((4, size), np.int64), np.empty(size)])
        return variables, requests, constraints, relaxation, PERIOD, _fetcher(source, size), scratch

    kind = dtype, source.values.dtype.name if isinstance(source, Stored) else None
    _run(whole.solve, kind, arguments, requests, report, size, dtype)
