"""Kernel tiles computed from dense or CSR rows.

An item of work is a panel of targets, past which sources stream in *strips*. A strip's totals, its
kernel values and their weighted sum all stay in the cache.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from ..types import Epilogue, Term
from . import lookup, panels, simd
from .epilogues import EPILOGUES, TERMS, pair_products
from .jit import compiled, inlined
from .panels import PACKS, Rows, Scratch, totals_dense
from .simd import (
    BAND,
    as_floats,
    claim,
    fma,
    full,
    item,
    lanes,
    load,
    load_band,
    load_four,
    load_like,
    smaller,
    store,
    store_some,
)
from .work import Work, locate

STRIP = 48
"""Sources in a strip: a multiple of six and of a pack, and the longest sum taken in float32."""

Formula: TypeAlias = tuple[float, int, float, np.ndarray]
"""The scale, the degree, the totals' unit and any `lookup.tables`. A NamedTuple is slower."""


@inlined
def write_strip(
    strip: np.ndarray, width: int, height: int, count: int, at: int, stride: int, out: np.ndarray
) -> None:
    """Copy target t of source s to out[at + t + s * stride]."""
    for s in range(height):
        for t in range(0, count, lanes(strip)):
            store_some(out, at + t + s * stride, load(strip, s * width + t), count - t)


@inlined
def write_transposed(
    strip: np.ndarray, width: int, height: int, count: int, at: int, stride: int, out: np.ndarray
) -> None:
    """Copy target t of source s to out[at + t * stride + s]. This spoils the strip."""
    n = lanes(strip)
    for start in range(0, count, n):
        for s in range(0, height, n):
            corner = s * width + start
            simd.transpose(strip, corner, width)
            for t in range(smaller(n, count - start)):
                line = load(strip, corner + t * width)
                store_some(out, at + (start + t) * stride + s, line, height - s)


@inlined
def weigh_strip(
    strip: np.ndarray, width: int, height: int, count: int, weights: np.ndarray, first: int
) -> None:
    """Sum the strip's rows with weights into its spare row."""
    for start in range(0, count, PACKS * lanes(strip)):
        sums = full(load_four(strip, 0), 0)
        for s in range(height):
            sums = fma(load_four(strip, s * width + start), item(weights, first + s), sums)
        store(strip, STRIP * width + start, sums)


@cache
def evaluator(
    term: int, epilogue: int, sparse: bool, whole: bool, tabulated: bool
) -> Callable[..., None]:
    """The loop for one `Term`, `Epilogue` and layout. Only the code that those need is compiled.

    With `whole`, sparse rows are binary, and dense ones are given as pairs of integers. The values
    of binary rows may be `tabulated`.
    """
    apply_epilogue, binary, sized = (
        EPILOGUES[Epilogue(epilogue)],
        sparse and whole,
        sparse and term != Term.PRODUCT,
    )
    add_term, banded = pair_products if whole else TERMS[Term(term)], BAND > 1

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
        n, strip, (scale, degree, unit, table) = lanes(values), scratch.strip, formula
        targets, sources, weights = work.targets, work.sources, work.weights
        j, width = np.intp(0), PACKS * lanes(scratch.panel if binary else strip)
        # A binary strip would outgrow the cache, so a lone column of weights is summed at once.
        spare, at_once = STRIP * width, len(weights) == 1
        while True:
            number = claim(queue)
            if number >= queue[1]:
                return
            j, target, count, source, end = locate(work, number, j, width)
            job = work.jobs[j]
            first_target, at = job.target_start + target, job.out_start + target * job.row_stride
            down, across = job.row_stride, job.column_stride
            if tabulated:
                lookup.fill_factors(table, left, targets, first_target, count, scratch.shift)
            else:
                for t in range(count):
                    scratch.shift[t] = item(left.shift, item(targets, first_target + t))
            if sparse:
                lines = panels.pack_sparse(left, binary, targets, first_target, count, scratch)
                if sized:
                    panels.sum_sizes(left, targets, first_target, count, scratch.sizes)
            else:
                panels.pack_dense(left, targets, first_target, count, scratch.panel)

            while source < end:
                first, height = job.source_start + source, smaller(STRIP, end - source)
                if not sparse:
                    band = full(load_like(scratch.panel, 0, load_band(strip, 0)), 0)
                    if banded and 2 * count <= BAND * n:
                        pack = full(load_like(scratch.panel, 0, load(strip, 0)), 0)
                        totals_dense(add_term, right, sources, first, height, count, pack, scratch)
                    else:
                        totals_dense(add_term, right, sources, first, height, count, band, scratch)
                if binary:
                    for start in range(0, count, n):
                        store(strip, spare + start, full(strip, 0))
                for s in range(height):
                    if len(weights) == 0 and down == 1:  # The processor cannot guess these lines.
                        for lane in range(0, count if binary else width, n):
                            simd.prefetch(values, at + (source + s) * across + lane)
                    row = item(sources, first + s)
                    if binary:
                        panels.count_shared(right, row, scratch)
                    for start in range(0, count if binary else 1, PACKS * n):
                        shifts = load_four(scratch.shift, start)
                        if tabulated:
                            ones = lookup.ones_in(right, row)
                            value = lookup.looked_up(table, ones, shifts, start, scratch)
                        else:
                            if binary:
                                total = as_floats(load_like(scratch.counts, start, shifts), strip)
                            elif sparse:
                                total = panels.totals_sparse(add_term, sized, right, row, scratch)
                            else:
                                total = load_four(strip, s * width)
                            argument = fma(total, scale * unit, shifts + item(right.shift, row))
                            value = apply_epilogue(argument, total * unit, degree)
                        if binary and at_once:
                            sums = load_four(strip, spare + start)
                            store(strip, spare + start, fma(value, item(weights, first + s), sums))
                        else:
                            store(strip, s * width + start, value)
                if len(weights) == 0:
                    stride = across if down == 1 else down
                    if down == 1 or job.mirrored:
                        corner = job.out_start + target + source * stride
                        write_strip(strip, width, height, count, corner, stride, values)
                    if down != 1 or job.mirrored:
                        corner = job.out_start + target * stride + source
                        write_transposed(strip, width, height, count, corner, stride, values)
                for column in range(len(weights)):
                    if not (binary and at_once):
                        own = column * len(sources) + first
                        weigh_strip(strip, width, height, count, weights, own)
                    for t in range(count):
                        place = np.uintp(at + column * across + t * down)
                        work.sums[place] += item(strip, spare + t)
                source += STRIP

            if sparse:
                panels.forget_lines(lines, scratch)

    return evaluate
