"""Panels of dense or CSR rows, and their totals against sources.

A *panel* is up to four vectors of targets, transposed so that each feature is a vector across them.
Sums then run down the lanes, never across them. A dense panel is stored as micro-panels, each as
wide as an accumulator. The *total* of two rows is the sum of their terms; see `Computed`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from . import simd
from .jit import inlined
from .simd import (
    BAND,
    Vector,
    as_floats,
    full,
    get,
    lanes,
    load_before,
    load_four,
    load_like,
    smaller,
    store,
)

VECTORS = 4
"""Vectors across a panel."""

AddTerm: TypeAlias = Callable[[Vector, Vector, float], Vector]


class Rows(NamedTuple):
    """`Features` in one shape for both layouts: dense rows have an empty `indptr`."""

    values: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shift: np.ndarray
    width: int


class Scratch(NamedTuple):
    """One thread's memory. All but a CSR panel starts as zeros."""

    panel: np.ndarray  # of bytes for binary rows, and of int32 for quantised ones
    lines: np.ndarray  # for CSR, each feature's line of the panel; line 0 stays zero
    features: np.ndarray  # for CSR, each line's feature
    shift: np.ndarray  # of the panel's targets, or their `fill_factors`
    sizes: np.ndarray  # for CSR distances, their `sum_sizes`
    counts: np.ndarray  # for binary rows, one source's totals
    tile: np.ndarray  # [source, target], and then a row for weighted sums


@inlined
def lane_of(target: int, features: int, panel: np.ndarray) -> int:
    """Where a target starts in panel[micro-panel, feature, lane]."""
    width = BAND * lanes(panel)
    depth = features + lanes(panel)  # Transposing writes whole squares.
    return int(target // width * width * depth + target % width)


@inlined
def pack_dense(rows: Rows, targets: np.ndarray, first: int, count: int, panel: np.ndarray) -> None:
    """Transpose the targets into the panel, a square at a time."""
    n, d = lanes(panel), rows.width
    for start in range(0, count, n):
        for feature in range(0, d, n):
            corner = lane_of(start, d, panel) + feature * BAND * n
            for t in range(n):
                row = get(targets, first + smaller(start + t, count - 1)) * d
                values = load_before(rows.values, row + feature, row + d)
                store(panel, corner + t * BAND * n, values)
            simd.transpose(panel, corner, BAND * n)


@inlined
def pack_sparse(
    rows: Rows, binary: bool, targets: np.ndarray, first: int, count: int, scratch: Scratch
) -> int:
    """Lay targets out as panel[line, target], with a line for each feature that they use.

    Return the number of lines, for `forget_lines`.
    """
    zero = full(load_four(scratch.panel, 0), 0)
    store(scratch.panel, 0, zero)
    width = lanes(zero)
    used = 1
    for t in range(count):
        row = get(targets, first + t)
        for k in range(get(rows.indptr, row), get(rows.indptr, row + 1)):
            feature = get(rows.indices, k)
            line = get(scratch.lines, feature)
            if line == 0:
                store(scratch.panel, used * width, zero)
                scratch.lines[np.uintp(feature)] = used
                scratch.features[np.uintp(used)] = feature
                line = used
                used += 1
            scratch.panel[np.uintp(line * width + t)] = 1 if binary else get(rows.values, k)
    return used


@inlined
def forget_lines(used: int, scratch: Scratch) -> None:
    """Point the features of a finished CSR panel back at the line of zeros."""
    for line in range(1, used):
        scratch.lines[np.uintp(get(scratch.features, line))] = 0


@inlined
def totals_dense(
    add_term: AddTerm,
    rows: Rows,
    sources: np.ndarray,
    first: int,
    height: int,
    count: int,
    zero: Vector,
    scratch: Scratch,
) -> None:
    """The micro-kernel: fill the tile with totals, in six accumulators that are shaped like `zero`.

    Each accumulator is one source against as many targets as it has lanes.
    """
    x, d = rows.values, rows.width
    panel, tile = scratch.panel, scratch.tile
    down = VECTORS * lanes(tile)
    last = first + height - 1
    for s in range(first, last + 1, 6):
        r0, r1 = get(sources, s) * d, get(sources, smaller(s + 1, last)) * d
        r2, r3 = get(sources, smaller(s + 2, last)) * d, get(sources, smaller(s + 3, last)) * d
        r4, r5 = get(sources, smaller(s + 4, last)) * d, get(sources, smaller(s + 5, last)) * d
        for start in range(0, count, lanes(zero)):
            a0 = a1 = a2 = a3 = a4 = a5 = zero
            lane = lane_of(start, d, panel)
            for k in range(d):
                across = load_like(panel, lane + k * BAND * lanes(panel), zero)
                a0 = add_term(a0, across, get(x, r0 + k))
                a1 = add_term(a1, across, get(x, r1 + k))
                a2 = add_term(a2, across, get(x, r2 + k))
                a3 = add_term(a3, across, get(x, r3 + k))
                a4 = add_term(a4, across, get(x, r4 + k))
                a5 = add_term(a5, across, get(x, r5 + k))
            at = (s - first) * down + start
            store(tile, at, as_floats(a0, tile))
            store(tile, at + down, as_floats(a1, tile))
            store(tile, at + 2 * down, as_floats(a2, tile))
            store(tile, at + 3 * down, as_floats(a3, tile))
            store(tile, at + 4 * down, as_floats(a4, tile))
            store(tile, at + 5 * down, as_floats(a5, tile))


@inlined
def sum_sizes(rows: Rows, targets: np.ndarray, first: int, count: int, sizes: np.ndarray) -> None:
    """Each CSR target's Σ|x|, which is its distance from a row of zeros."""
    for t in range(count):
        row = targets[first + t]
        size = 0.0
        for k in range(rows.indptr[row], rows.indptr[row + 1]):
            size += abs(get(rows.values, k))
        sizes[t] = size


@inlined
def totals_sparse(
    add_term: AddTerm, distance: bool, rows: Rows, row: int, scratch: Scratch
) -> Vector:
    """One source against the panel. A `distance` starts from `sum_sizes`, and is then corrected."""
    total = load_four(scratch.sizes, 0)
    for k in range(get(rows.indptr, row), get(rows.indptr, row + 1)):
        x = load_four(scratch.panel, get(scratch.lines, get(rows.indices, k)) * lanes(total))
        if distance:
            total = total - simd.absolute(x)
        total = add_term(total, x, get(rows.values, k))
    return total


@inlined
def count_shared(rows: Rows, row: int, scratch: Scratch) -> None:
    """Count a binary source's features in each target. A whole line of bytes is one addition."""
    counts = full(load_four(scratch.panel, 0), 0)
    for k in range(get(rows.indptr, row), get(rows.indptr, row + 1)):
        line = get(scratch.lines, get(rows.indices, k))
        counts = simd.add_bytes(counts, load_four(scratch.panel, line * lanes(counts)))
    store(scratch.counts, 0, counts)
