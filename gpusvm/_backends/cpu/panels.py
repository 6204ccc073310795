"""Panels of dense or CSR rows, and their totals against sources.

A *panel* is up to four packs of targets, transposed so that each feature is a vector across them.
Sums then run down the lanes, never across them.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from . import simd
from .jit import inlined
from .simd import (
    BAND,
    Pack,
    as_floats,
    full,
    item,
    lanes,
    load_before,
    load_four,
    load_like,
    smaller,
    store,
)

PACKS = 4
"""Packs across a panel."""

AddTerm: TypeAlias = Callable[[Pack, Pack, float], Pack]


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
    strip: np.ndarray  # (STRIP + 1) panel widths; the last holds a weighted sum


@inlined
def lane_of(target: int, features: int, panel: np.ndarray) -> int:
    """Where a target starts in panel[band, feature, lane], whose features fill whole squares."""
    band = BAND * lanes(panel)
    return int(target // band * band * (features + lanes(panel)) + target % band)


@inlined
def pack_dense(rows: Rows, targets: np.ndarray, first: int, count: int, panel: np.ndarray) -> None:
    """Transpose the targets into the panel, a square at a time."""
    n, d = lanes(panel), rows.width
    for start in range(0, count, n):
        for feature in range(0, d, n):
            corner = lane_of(start, d, panel) + feature * BAND * n
            for t in range(n):
                row = item(targets, first + smaller(start + t, count - 1)) * d
                store(
                    panel, corner + t * BAND * n, load_before(rows.values, row + feature, row + d)
                )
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
    used, width = 1, lanes(zero)
    for t in range(count):
        row = item(targets, first + t)
        for k in range(item(rows.indptr, row), item(rows.indptr, row + 1)):
            feature = item(rows.indices, k)
            line = item(scratch.lines, feature)
            if line == 0:
                store(scratch.panel, used * width, zero)
                scratch.lines[np.uintp(feature)], scratch.features[np.uintp(used)] = used, feature
                line, used = used, used + 1
            scratch.panel[np.uintp(line * width + t)] = 1 if binary else item(rows.values, k)
    return used


@inlined
def forget_lines(used: int, scratch: Scratch) -> None:
    """Point the features of a finished CSR panel back at the line of zeros."""
    for line in range(1, used):
        scratch.lines[np.uintp(item(scratch.features, line))] = 0


@inlined
def totals_dense(
    add_term: AddTerm,
    rows: Rows,
    sources: np.ndarray,
    first: int,
    height: int,
    count: int,
    zero: Pack,
    scratch: Scratch,
) -> None:
    """Six sources against as many targets at a time as `zero` has lanes, all in registers."""
    x, d, panel, strip = rows.values, rows.width, scratch.panel, scratch.strip
    down, last = PACKS * lanes(strip), first + height - 1
    for s in range(first, last + 1, 6):
        r0, r1 = item(sources, s) * d, item(sources, smaller(s + 1, last)) * d
        r2, r3 = item(sources, smaller(s + 2, last)) * d, item(sources, smaller(s + 3, last)) * d
        r4, r5 = item(sources, smaller(s + 4, last)) * d, item(sources, smaller(s + 5, last)) * d
        for start in range(0, count, lanes(zero)):
            a0 = a1 = a2 = a3 = a4 = a5 = zero
            lane, at = lane_of(start, d, panel), (s - first) * down + start
            for k in range(d):
                across = load_like(panel, lane + k * BAND * lanes(panel), zero)
                a0 = add_term(a0, across, item(x, r0 + k))
                a1 = add_term(a1, across, item(x, r1 + k))
                a2 = add_term(a2, across, item(x, r2 + k))
                a3 = add_term(a3, across, item(x, r3 + k))
                a4 = add_term(a4, across, item(x, r4 + k))
                a5 = add_term(a5, across, item(x, r5 + k))
            store(strip, at, as_floats(a0, strip))
            store(strip, at + down, as_floats(a1, strip))
            store(strip, at + 2 * down, as_floats(a2, strip))
            store(strip, at + 3 * down, as_floats(a3, strip))
            store(strip, at + 4 * down, as_floats(a4, strip))
            store(strip, at + 5 * down, as_floats(a5, strip))


@inlined
def sum_sizes(rows: Rows, targets: np.ndarray, first: int, count: int, sizes: np.ndarray) -> None:
    """Each CSR target's Σ|x|, which is its distance from a row of zeros."""
    for t in range(count):
        row, size = targets[first + t], 0.0
        for k in range(rows.indptr[row], rows.indptr[row + 1]):
            size += abs(item(rows.values, k))
        sizes[t] = size


@inlined
def totals_sparse(add_term: AddTerm, sized: bool, rows: Rows, row: int, scratch: Scratch) -> Pack:
    """One source's non-zeros against the whole panel. A distance corrects that from zero."""
    total = load_four(scratch.sizes, 0)
    for k in range(item(rows.indptr, row), item(rows.indptr, row + 1)):
        x = load_four(scratch.panel, item(scratch.lines, item(rows.indices, k)) * lanes(total))
        total = total - simd.absolute(x) if sized else total
        total = add_term(total, x, item(rows.values, k))
    return total


@inlined
def count_shared(rows: Rows, row: int, scratch: Scratch) -> None:
    """Count a binary source's features in each target. A whole line of bytes is one addition."""
    counts = full(load_four(scratch.panel, 0), 0)
    for k in range(item(rows.indptr, row), item(rows.indptr, row + 1)):
        line = item(scratch.lines, item(rows.indices, k))
        counts = simd.add_bytes(counts, load_four(scratch.panel, line * lanes(counts)))
    store(scratch.counts, 0, counts)
