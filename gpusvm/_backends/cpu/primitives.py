"""The compiled primitives: each lays out a loop's arguments, and runs it on the threads.

`Backend` states their contracts. Importing this module imports Numba.
"""

import platform
from math import isqrt
from weakref import WeakKeyDictionary

import numpy as np

from ..types import (
    Array,
    Computed,
    Csr,
    DType,
    Matrix,
    Prepared,
    Source,
    Spacing,
    Stored,
    Variables,
    WorkingSets,
)
from . import (
    conversion,
    selection,
    threads,
    tiles,
)
from .evaluators import NO_INDPTR, NO_SUMS, Computing, Reading
from .memory import flat
from .solving import solve_subproblems as solve_subproblems
from .solving import solve_whole as solve_whole
from .work import Work

TILE_SPAN = 5 * tiles.HEIGHT
"""The fewest sources in an item of `kernel_blocks`. A product's takes all."""

NO_WEIGHTS, NO_ROWS = np.empty((0, 0)), np.empty(0, np.float32)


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
    values = flat(matrix.values if sparse else matrix)
    indptr = flat(matrix.indptr) if sparse else NO_INDPTR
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
    arguments = flat(rows).reshape(rows.shape), *spacing, largest, codes, failed
    items = -(-height // conversion.ROWS)
    threads.run(conversion.quantise, lambda: arguments, items, 10 * rows.size)
    return None if failed[0] else codes.view(np.int32)


_EVALUATORS: WeakKeyDictionary[Computed, Computing] = WeakKeyDictionary()
"""A fit uses a source hundreds of times, and laying it out takes as long as a small tile."""


def _evaluator(source: Source) -> Reading | Computing:
    if isinstance(source, Stored):
        return Reading(source)
    return _EVALUATORS.get(source) or _EVALUATORS.setdefault(source, Computing(source))


def kernel_blocks(
    source: Source, targets: Array, sources: Array, jobs: np.ndarray, out: Array
) -> None:
    # Each item packs its targets anew, so items are as long as keeps the threads balanced.
    evaluator = _evaluator(source)
    panel_counts = jobs["target_count"] // evaluator.width + 1
    spans = max(int(panel_counts @ jobs["source_count"]) // (4 * threads.cores() * TILE_SPAN), 1)
    evaluator.run(Work(targets, sources, NO_WEIGHTS, NO_SUMS, jobs, spans * TILE_SPAN), out)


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
    _evaluator(source).run(work, None)


def _interleaved(count: int) -> np.ndarray:
    """An order that takes from eight runs in turn, so that float32 sums round less.

    Weights come in runs of one sign, such as a class. Mixed, they keep the partial sums small.
    """
    order = np.arange(count)
    order[: count // 8 * 8] = order[: count // 8 * 8].reshape(8, -1).T.ravel()
    return order


def select(variables: Variables, sets: WorkingSets, requests: np.ndarray, constraints: int) -> None:
    slots = sets.members.shape[1] // constraints

    def arguments() -> tuple[object, ...]:
        return variables, sets, requests, constraints, (np.empty(slots), np.empty(slots // 2))

    threads.run(selection.select, arguments, len(requests), 60 * int(requests["count"].sum()))


def screen(variables: Variables, requests: np.ndarray, extremes: Array, active: Array) -> Array:
    counts = np.empty(len(requests), np.int64)
    arguments = variables, requests, np.ascontiguousarray(extremes), active, counts
    cost = 100 * int(requests["count"].sum())
    threads.run(selection.screen, lambda: arguments, len(requests), cost)
    return counts
