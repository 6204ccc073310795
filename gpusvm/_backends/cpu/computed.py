"""Kernel tiles computed from dense or CSR rows.

An item of work is a *panel* of up to four packs of targets, transposed so that each feature is
a vector across them. Sources stream past it in strips. A strip's totals, its kernel values
and their weighted sum all stay in the L1 cache, and sums run down the lanes, never across them.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ..types import Link
from . import simd
from .jit import compiled, inlined
from .links import LINKS, PRODUCT, add_term
from .simd import band_lanes, claim, fma, full, item, lanes, load, load_band, load_four, store
from .work import Work, locate

PACKS = 4
"""Packs across a panel."""

STRIP = 48
"""Sources in a strip: a multiple of six, and the longest sum that is taken in float32."""

Formula: TypeAlias = tuple[float, int]  # scale and degree; a NamedTuple is slower to pass


class Rows(NamedTuple):
    """`Features` in one shape for both layouts: dense rows have an empty `indptr`."""

    values: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shift: np.ndarray
    width: int


class Scratch(NamedTuple):
    """One thread's memory. All but a CSR panel starts as zeros."""

    panel: np.ndarray
    lines: np.ndarray  # for CSR, each feature's line of the panel; line 0 stays zero
    shift: np.ndarray  # of the panel's targets
    sizes: np.ndarray  # for CSR distances, `sum_sizes` of the panel's targets
    strip: np.ndarray  # (STRIP + 1) panel widths; the last holds a weighted sum


@inlined
def pack_dense(rows: Rows, targets: np.ndarray, first: int, count: int, panel: np.ndarray) -> None:
    """Lay targets out as panel[band, feature, lane]."""
    n = band_lanes(panel)
    for t in range(count):
        row, at = targets[first + t] * rows.width, (t // n) * n * rows.width + t % n
        for feature in range(rows.width):
            panel[np.uintp(at + feature * n)] = item(rows.values, row + feature)


@inlined
def pack_sparse(rows: Rows, targets: np.ndarray, first: int, count: int, scratch: Scratch) -> None:
    """Lay targets out as panel[line, target], with a line for each feature that they use."""
    width, zero = PACKS * lanes(scratch.panel), full(load_four(scratch.panel, 0), 0)
    store(scratch.panel, 0, zero)
    used = 1
    for t in range(count):
        row = targets[first + t]
        for k in range(rows.indptr[row], rows.indptr[row + 1]):
            feature = np.uintp(item(rows.indices, k))
            if scratch.lines[feature] == 0:
                store(scratch.panel, used * width, zero)
                scratch.lines[feature] = used
                used += 1
            scratch.panel[np.uintp(scratch.lines[feature] * width + t)] = item(rows.values, k)


@inlined
def forget_lines(
    rows: Rows, targets: np.ndarray, first: int, count: int, lines: np.ndarray
) -> None:
    """Point the features of a finished CSR panel back at the line of zeros."""
    for t in range(count):
        row = targets[first + t]
        for k in range(rows.indptr[row], rows.indptr[row + 1]):
            lines[np.uintp(item(rows.indices, k))] = 0


@inlined
def totals_dense(
    term: int, rows: Rows, sources: np.ndarray, first: int, count: int, bands: int, scratch: Scratch
) -> None:
    """Six sources against one band at a time: twelve registers of sums."""
    x, d, panel, strip = rows.values, rows.width, scratch.panel, scratch.strip
    n, down, last = band_lanes(panel), PACKS * lanes(panel), first + count - 1
    for six in range((count + 5) // 6):
        s = first + 6 * six
        r0, r1 = item(sources, s) * d, item(sources, min(s + 1, last)) * d
        r2, r3 = item(sources, min(s + 2, last)) * d, item(sources, min(s + 3, last)) * d
        r4, r5 = item(sources, min(s + 4, last)) * d, item(sources, min(s + 5, last)) * d
        for band in range(bands):
            a0 = a1 = a2 = a3 = a4 = a5 = full(load_band(panel, 0), 0)
            for k in range(d):
                across = load_band(panel, (band * d + k) * n)
                a0 = add_term(a0, across, item(x, r0 + k), term)
                a1 = add_term(a1, across, item(x, r1 + k), term)
                a2 = add_term(a2, across, item(x, r2 + k), term)
                a3 = add_term(a3, across, item(x, r3 + k), term)
                a4 = add_term(a4, across, item(x, r4 + k), term)
                a5 = add_term(a5, across, item(x, r5 + k), term)
            at = 6 * six * down + band * n
            store(strip, at, a0)
            store(strip, at + down, a1)
            store(strip, at + 2 * down, a2)
            store(strip, at + 3 * down, a3)
            store(strip, at + 4 * down, a4)
            store(strip, at + 5 * down, a5)


@inlined
def sum_sizes(rows: Rows, targets: np.ndarray, first: int, count: int, sizes: np.ndarray) -> None:
    """Each CSR target's Σ|x|, which is its distance from a row of zeros."""
    for t in range(count):
        row, size = targets[first + t], 0.0
        for k in range(rows.indptr[row], rows.indptr[row + 1]):
            size += abs(item(rows.values, k))
        sizes[t] = size


@inlined
def totals_sparse(
    term: int, rows: Rows, sources: np.ndarray, first: int, count: int, scratch: Scratch
) -> None:
    """One source's non-zeros against the whole panel. A distance corrects that from zero."""
    width = PACKS * lanes(scratch.panel)
    for s in range(count):
        row, total = item(sources, first + s), load_four(scratch.sizes, 0)
        for k in range(item(rows.indptr, row), item(rows.indptr, row + 1)):
            x = load_four(scratch.panel, item(scratch.lines, item(rows.indices, k)) * width)
            total = total if term == PRODUCT else total - simd.absolute(x)
            total = add_term(total, x, item(rows.values, k), term)
        store(scratch.strip, s * width, total)


@inlined
def prefetch_strip(height: int, at: int, across: int, out: np.ndarray) -> None:
    """Ask for the lines that `write_strip` will fill: too far apart for the processor to guess."""
    for s in range(height):
        for pack in range(PACKS):
            simd.prefetch(out, at + s * across + pack * lanes(out))


@inlined
def write_strip(
    strip: np.ndarray, height: int, count: int, at: int, down: int, across: int, out: np.ndarray
) -> None:
    """Copy target t of source s to out[at + t * down + s * across]."""
    n = lanes(strip)
    whole = count // n if down == 1 else 0
    for s in range(height):
        for pack in range(whole):
            store(out, at + s * across + pack * n, load(strip, (s * PACKS + pack) * n))
    for t in range(whole * n, count):
        for s in range(height):
            out[np.uintp(at + t * down + s * across)] = item(strip, s * PACKS * n + t)


@inlined
def weigh_strip(strip: np.ndarray, height: int, weights: np.ndarray, first: int) -> int:
    """Sum the strip's rows with weights into its spare row, and return where that starts."""
    width, sums = PACKS * lanes(strip), full(load_four(strip, 0), 0)
    for s in range(height):
        sums = fma(load_four(strip, s * width), item(weights, first + s), sums)
    store(strip, STRIP * width, sums)
    return int(STRIP * width)


@cache
def evaluator(term: int, link: int, sparse: bool) -> Callable[..., None]:
    """The loop for one `Term`, `Link` and layout. Only the code that those need is compiled."""
    apply_link, sized = LINKS[Link(link)], sparse and term != PRODUCT

    @compiled
    def evaluate(
        queue: np.ndarray,
        work: Work,
        values: np.ndarray,
        left: Rows,
        right: Rows,
        formula: Formula,
        scratch: Scratch,
    ) -> None:
        """Write kernel values into `values` or, given weights, add weighted sums to `work.sums`."""
        n, (scale, degree) = lanes(values), formula
        targets, sources, weights = work.targets, work.sources, work.weights
        j = np.intp(0)
        while True:
            number = claim(queue)
            if number >= queue[1]:
                return
            j, target, count, source, end = locate(work, number, j, PACKS * n)
            job, bands = work.jobs[j], (count - 1) // band_lanes(values) + 1
            first_target, at = job.target_start + target, job.out_start + target * job.row_stride
            for t in range(count):
                scratch.shift[t] = left.shift[targets[first_target + t]]
            if sparse:
                pack_sparse(left, targets, first_target, count, scratch)
                if sized:
                    sum_sizes(left, targets, first_target, count, scratch.sizes)
            else:
                pack_dense(left, targets, first_target, count, scratch.panel)

            while source < end:
                first, height = job.source_start + source, min(STRIP, end - source)
                down, across = job.row_stride, job.column_stride
                if len(weights) == 0 and down == 1:
                    prefetch_strip(height, at + source * across, across, values)
                if sparse:
                    totals_sparse(term, right, sources, first, height, scratch)
                else:
                    totals_dense(term, right, sources, first, height, bands, scratch)
                for s in range(height):
                    total = load_four(scratch.strip, s * PACKS * n)
                    own = item(right.shift, item(sources, first + s))
                    argument = fma(total, scale, load_four(scratch.shift, 0) + own)
                    store(scratch.strip, s * PACKS * n, apply_link(argument, total, degree))
                for _ in range(0 if len(weights) else 1 + job.mirrored):
                    corner = job.out_start + target * down + source * across
                    write_strip(scratch.strip, height, count, corner, down, across, values)
                    down, across = across, down
                for column in range(len(weights)):
                    sums = weigh_strip(
                        scratch.strip, height, weights, column * len(sources) + first
                    )
                    for t in range(count):
                        place = np.uintp(at + column * across + t * down)
                        work.sums[place] += item(scratch.strip, sums + t)
                source += STRIP

            if sparse:
                forget_lines(left, targets, first_target, count, scratch.lines)

    return evaluate
