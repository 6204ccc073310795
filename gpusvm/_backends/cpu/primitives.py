"""The compiled primitives: each lays out a loop's arguments, and runs it on the threads.

`Backend` states their contracts. Importing this module imports Numba.
"""

import platform
from collections.abc import Callable
from math import isqrt
from typing import TypeAlias

import numpy as np

from ..types import (
    Array,
    Computed,
    Csr,
    DType,
    Features,
    Matrix,
    Prepared,
    Report,
    Source,
    Spacing,
    Stored,
    Variables,
    WorkingSets,
    number_items,
)
from . import (
    CpuBackend,
    computed,
    conversion,
    lookup,
    panels,
    selection,
    stored,
    subproblem,
    threads,
    tiles,
)
from .extrapolation import PERIOD, Ray
from .fetching import Fetcher
from .memory import aligned, frozen
from .simd import VECTOR_BYTES
from .work import Work

Call: TypeAlias = tuple[Callable[..., None], Callable[[], tuple[object, ...]]]
"""A loop, and a function that makes its arguments for one thread."""

TILE_SPAN = 8 * tiles.HEIGHT
"""The fewest sources in an item of `kernel_blocks`. A product's takes all."""

NO_WEIGHTS, NO_SUMS, NO_ROWS = np.empty((0, 0)), np.empty(0), np.empty(0, np.float32)


def _frozen(array: Array) -> np.ndarray:
    """`frozen`, and flat."""
    return frozen(array).reshape(-1)


NO_INDICES, NO_INDPTR = _frozen(np.empty(0, np.int32)), _frozen(np.empty(0, np.int64))


def _rows(features: Features, whole: bool) -> panels.Rows:
    """With `whole`, dense rows are given as their codes."""
    matrix = features.codes if whole and features.codes is not None else features.matrix
    shift = features.shift
    if isinstance(matrix, Csr):
        values, indices, indptr = map(_frozen, (matrix.values, matrix.indices, matrix.indptr))
        return panels.Rows(values, indices, indptr, shift, matrix.shape[1])
    return panels.Rows(_frozen(matrix), NO_INDICES, NO_INDPTR, shift, matrix.shape[1])


def prepare_rows(
    matrix: Matrix, centre: Array | None, dtype: DType, spacing: Spacing | None = None
) -> Prepared:
    rows, norms = _convert(matrix, centre, dtype)
    if spacing and platform.machine() in ("x86_64", "AMD64"):  # See `simd.add_pair_products`.
        return Prepared(rows, norms, _quantise(rows, spacing))
    return Prepared(rows, norms)


def _convert(matrix: Matrix, centre: Array | None, dtype: DType) -> tuple[Matrix, Array]:
    height, width = matrix.shape
    sparse = isinstance(matrix, Csr)
    values = _frozen(matrix.values if sparse else matrix)
    indptr = _frozen(matrix.indptr) if sparse else NO_INDPTR
    changes = centre is not None or values.dtype != dtype
    out = np.empty(len(values), dtype) if changes else NO_ROWS
    norms = np.empty(height)
    arguments = values, indptr, width, NO_SUMS if centre is None else centre, out, norms
    items = -(-height // conversion.ROWS)
    threads.run(conversion.convert, lambda: arguments, items, 30 * len(values))
    result = out if changes else values
    return matrix._replace(values=result) if sparse else result.reshape(height, width), norms


def _quantise(rows: Array, spacing: Spacing) -> Array | None:
    """The int16 codes of two features in each element, unless a value is off its level or large."""
    height, width = rows.shape
    failed = np.zeros(1, bool)
    codes = np.zeros((height, width + width % 2), np.int16)
    largest = isqrt((2**31 - 1) // codes.shape[1])  # A dot product must fit an int32.
    arguments = _frozen(rows).reshape(rows.shape), *spacing, largest, codes, failed
    items = -(-height // conversion.ROWS)
    threads.run(conversion.quantise, lambda: arguments, items, 10 * rows.size)
    return None if failed[0] else codes.view(np.int32)


def _panel_width(source: Source) -> int:
    """The targets in one item."""
    if isinstance(source, Stored):
        return stored.WIDTH
    itemsize = 1 if source.binary else source.left.shift.itemsize
    return panels.VECTORS * VECTOR_BYTES // itemsize


def kernel_blocks(
    source: Source, targets: Array, sources: Array, jobs: np.ndarray, out: Array
) -> None:
    # Each item vectors its targets anew, so items are as long as keeps the threads balanced.
    panel_counts = jobs["target_count"] // _panel_width(source) + 1
    spans = max(int(panel_counts @ jobs["source_count"]) // (4 * threads.cores() * TILE_SPAN), 1)
    work = Work(targets, sources, NO_WEIGHTS, NO_SUMS, jobs, spans * TILE_SPAN)
    _evaluate(source, work, out)


def kernel_products(
    source: Source,
    targets: Array,
    sources: Array,
    weights: Array,
    jobs: np.ndarray,
    out: Array,
) -> None:
    if len(jobs) == 1 and isinstance(source, Computed) and source.left.shift.itemsize == 4:
        order = jobs["source_start"] + _interleaved(int(jobs["source_count"][0]))
        sources, weights = sources[order], weights.take(order, axis=1)
        jobs = jobs.copy()
        jobs["source_start"] = 0
    work = Work(targets, sources, np.ascontiguousarray(weights), out, jobs, 1 << 62)
    _evaluate(source, work, None)


def _interleaved(count: int) -> np.ndarray:
    """An order that takes from eight runs in turn, so that float32 sums round less.

    Weights come in runs of one sign, such as a class. Mixed, they keep the partial sums small.
    """
    order = np.arange(count)
    order[: count // 8 * 8] = order[: count // 8 * 8].reshape(8, -1).T.ravel()
    return order


def _evaluate(source: Source, work: Work, values: np.ndarray | None) -> None:
    if isinstance(source, Stored):
        loop, arguments = _reading(source, work, values)
    else:
        loop, arguments = _computing(source, work, values)
    entries = int(work.jobs["target_count"] @ work.jobs["source_count"])
    items = number_items(work.jobs, _panel_width(source), work.span)
    cost = source.cost(CpuBackend.tuning) + len(work.weights)
    threads.run(loop, arguments, items, entries * cost)


def _reading(source: Stored, work: Work, values: np.ndarray | None) -> Call:
    out = NO_SUMS if values is None else values
    source = source._replace(values=_frozen(source.values))

    def arguments() -> tuple[object, ...]:
        sums = aligned(len(work.weights) * stored.COLUMNS, np.dtype(float), np.empty)
        vectors, places = np.empty((2, stored.WIDTH), np.int64)
        return work, out, source, stored.Scratch(vectors, places, sums)

    return stored.read, arguments


def _computing(source: Computed, work: Work, values: np.ndarray | None) -> Call:
    sparse = isinstance(source.left.matrix, Csr)
    whole = source.unit != 0
    tabulated = source.binary and lookup.applies(source)
    loop = computed.evaluator(int(source.term), int(source.epilogue), sparse, whole, tabulated)

    dtype = source.left.shift.dtype
    nothing = np.empty(0, dtype)
    table = lookup.tables(source.scale * source.unit, dtype) if tabulated else nothing
    formula = float(source.scale), int(source.degree), float(source.unit or 1), table
    left, right = _rows(source.left, whole), _rows(source.right, whole)
    out = nothing if values is None else values
    scratch = _scratch_maker(source, left)
    return loop, lambda: (work, out, left, right, formula, scratch())


def _scratch_maker(source: Computed, left: panels.Rows) -> Callable[[], panels.Scratch]:
    """A thread's floats are one allocation: the tile, three rows as wide, and then the panel."""
    sparse = isinstance(source.left.matrix, Csr)
    dtype = source.left.shift.dtype
    panel_type = np.dtype(np.uint8) if source.binary else left.values.dtype
    width = _panel_width(source)
    lines = min(left.width, len(left.values)) + VECTOR_BYTES // left.values.itemsize
    if sparse and lines > 1 << 16:  # So many repay a pass over the rows, for a closer bound.
        lines = min(lines, width * int(np.diff(left.indptr).max()) + 1)
    tile_end = (tiles.HEIGHT + 1) * width
    panel_start = tile_end + 3 * width
    size = panel_start + lines * width // (dtype.itemsize if source.binary else 1)
    zeros = panel_start if sparse else size

    def scratch() -> panels.Scratch:
        floats = aligned(size, dtype, np.empty)
        floats[:zeros] = 0
        shift, sizes, counts = floats[tile_end:panel_start].reshape(3, width)
        return panels.Scratch(
            panel=floats[panel_start:].view(panel_type),
            lines=np.zeros(left.width, np.int32),
            features=np.empty(lines, np.int32),
            shift=shift,
            sizes=sizes,
            counts=counts.view(np.uint8),
            tile=floats[:tile_end],
        )

    return scratch


def select(variables: Variables, sets: WorkingSets, requests: np.ndarray, constraints: int) -> None:
    slots = sets.members.shape[1] // constraints

    def arguments() -> tuple[object, ...]:
        return variables, sets, requests, constraints, (np.empty(slots), np.empty(slots // 2))

    threads.run(selection.select, arguments, len(requests), 60 * int(requests["count"].sum()))


class SubproblemSolver:
    """`Backend.solve_subproblems`, which loads the loop that extrapolates at its first need.

    That loop is slow to compile. Up to the first extrapolation the plain loop takes the same steps,
    so no result depends on which ran.
    """

    def __init__(self) -> None:
        self.extrapolating: set[np.dtype] = set()  # the types of block for which it is loaded

    def __call__(
        self,
        variables: Variables,
        sets: WorkingSets,
        requests: np.ndarray,
        constraints: int,
        reduction: float,
        relaxation: float,
        report: Array,
        matrix: Stored | None = None,
        period: int = PERIOD,
    ) -> None:
        size, dtype = sets.members.shape[1], sets.blocks.dtype
        settings = constraints, reduction, relaxation, period

        def run(requests: np.ndarray, report: Array, extrapolates: bool) -> None:
            def arguments() -> tuple[object, ...]:
                local, ray = _subproblem_scratch(size, dtype, extrapolates)
                own_sets, fetcher = (sets, None) if matrix is None else _fetching(sets, matrix)
                return variables, own_sets, requests, *settings, report, local, ray, fetcher

            cost = 20 * size * size * len(requests)
            threads.run(subproblem.solve, arguments, len(requests), cost)

        if dtype in self.extrapolating:
            run(requests, report, extrapolates=True)
            return
        run(requests, report, extrapolates=False)
        put_off = report[:, Report.MOVED] == subproblem.PUT_OFF
        if put_off.any():
            self.extrapolating.add(dtype)
            their_report = report[put_off]
            run(requests[put_off], their_report, extrapolates=True)
            report[put_off] = their_report


solve_subproblems = SubproblemSolver()


def _subproblem_scratch(
    size: int, dtype: np.dtype, extrapolates: bool
) -> tuple[subproblem.Local, Ray | None]:
    b, lower, upper, *of_ray = aligned(7 * size, np.dtype(float), np.empty).reshape(7, size)
    in_block_type = aligned(4 * size, dtype, np.empty).reshape(4, size)
    local = subproblem.Local(b, lower, upper, *in_block_type)
    return local, Ray._make([*of_ray, lower, upper]) if extrapolates else None


def _fetching(sets: WorkingSets, matrix: Stored) -> tuple[WorkingSets, Fetcher]:
    """The sets with a block for one thread, and what fills that."""
    size = sets.members.shape[1]
    block = aligned(size * size, sets.blocks.dtype, np.empty).reshape(1, size, size)
    matrix = matrix._replace(values=_frozen(matrix.values))
    return sets._replace(blocks=block), Fetcher(matrix, *np.empty((3, size), np.int64))


def screen(variables: Variables, requests: np.ndarray, extremes: Array, active: Array) -> Array:
    counts = np.empty(len(requests), np.int64)
    arguments = variables, requests, np.ascontiguousarray(extremes), active, counts
    cost = 100 * int(requests["count"].sum())
    threads.run(selection.screen, lambda: arguments, len(requests), cost)
    return counts
