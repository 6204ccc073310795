"""Kernel values computed from rows, with a loop for each layout: dense, sparse and binary.

Each loop claims an item, packs its targets into a panel, and streams the sources past that a tile
at a time. A tile's totals, its kernel values and their weighted sums all stay in the cache. Without
weights a loop writes the values to `out`; with them it adds the sums to `work.sums`.

A loop may close over constants and module-level functions only. Anything else, such as an
intrinsic, pickles differently in each process and so misses Numba's disk cache.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from ..types import Epilogue, Term
from . import lookup, panels, tiles
from .epilogues import EPILOGUES, TERMS, pair_products
from .jit import compiled, inlined
from .panels import VECTORS, AddTerm, Rows, Scratch, totals_dense
from .simd import (
    BAND,
    Vector,
    as_floats,
    claim,
    fma,
    full,
    get,
    lanes,
    load,
    load_four,
    load_like,
    load_micro_panel,
    smaller,
    store,
)
from .tiles import HEIGHT
from .work import Work, locate

Loop: TypeAlias = Callable[..., None]
ApplyEpilogue: TypeAlias = Callable[[Vector, Vector, int], Vector]

Formula: TypeAlias = tuple[float, int, float, np.ndarray]
"""The scale, the degree, the totals' unit and any `lookup.tables`. A NamedTuple is slower."""

WIDE_MICRO_PANELS = BAND > 1


@cache
def evaluator(term: int, epilogue: int, sparse: bool, whole: bool, tabulated: bool) -> Loop:
    """The loop for one `Term`, `Epilogue` and layout. Only the code that those need is compiled.

    With `whole`, sparse rows are binary, and dense ones are given as pairs of integers. The values
    of binary rows may be `tabulated`.
    """
    apply_epilogue = EPILOGUES[Epilogue(epilogue)]
    if sparse and whole:
        return _binary_loop(apply_epilogue, tabulated)
    if sparse:
        return _sparse_loop(TERMS[Term(term)], apply_epilogue, distance=term != Term.PRODUCT)
    return _dense_loop(pair_products if whole else TERMS[Term(term)], apply_epilogue)


@inlined
def fill_shifts(rows: Rows, targets: np.ndarray, first: int, count: int, out: np.ndarray) -> None:
    """Each target's shift."""
    for t in range(count):
        out[t] = get(rows.shift, get(targets, first + t))


@inlined
def kernel_values(
    epilogue: ApplyEpilogue, totals: Vector, shifts: Vector, formula: Formula
) -> Vector:
    """One source's values. `shifts` are its own plus those of the targets."""
    scale, degree, unit, _ = formula
    return epilogue(fma(totals, scale * unit, shifts), totals * unit, degree)


def _dense_loop(add_term: AddTerm, epilogue: ApplyEpilogue) -> Loop:
    """The micro-kernel fills the tile with totals, and the epilogue is applied in place."""

    @compiled
    def dense(
        queue: np.ndarray,
        work: Work,
        out: np.ndarray,
        left: Rows,
        right: Rows,
        formula: Formula,
        scratch: Scratch,
    ) -> None:
        targets, sources = work.targets, work.sources
        panel, tile = scratch.panel, scratch.tile
        width = VECTORS * lanes(tile)
        is_block = len(work.weights) == 0
        narrow = full(load(panel, 0), 0)  # accumulators
        wide = full(load_micro_panel(panel, 0), 0)
        j = np.intp(0)
        while True:
            number = claim(queue)
            if number >= queue[1]:
                return
            j, item = locate(work, number, j, width)
            first_target, count = item.first_target, item.target_count
            fill_shifts(left, targets, first_target, count, scratch.shift)
            panels.pack_dense(left, targets, first_target, count, panel)

            for first in range(item.first_source, item.end_source, HEIGHT):
                height = smaller(HEIGHT, item.end_source - first)
                if WIDE_MICRO_PANELS and 2 * count <= lanes(wide):
                    totals_dense(add_term, right, sources, first, height, count, narrow, scratch)
                else:
                    totals_dense(add_term, right, sources, first, height, count, wide, scratch)
                for s in range(height):
                    if is_block:
                        tiles.prefetch_row(item, first + s, width, out)
                    totals = load_four(tile, s * width)
                    shifts = load_four(scratch.shift, 0) + get(right.shift, get(sources, first + s))
                    store(tile, s * width, kernel_values(epilogue, totals, shifts, formula))
                if is_block:
                    tiles.write(tile, width, item, first, out)
                else:
                    tiles.add_products(tile, width, item, first, work)

    return dense


def _sparse_loop(add_term: AddTerm, epilogue: ApplyEpilogue, distance: bool) -> Loop:
    """A source's totals stay in one accumulator, from its first non-zero to the epilogue."""

    @compiled
    def sparse(
        queue: np.ndarray,
        work: Work,
        out: np.ndarray,
        left: Rows,
        right: Rows,
        formula: Formula,
        scratch: Scratch,
    ) -> None:
        targets, sources = work.targets, work.sources
        tile = scratch.tile
        width = VECTORS * lanes(tile)
        is_block = len(work.weights) == 0
        j = np.intp(0)
        while True:
            number = claim(queue)
            if number >= queue[1]:
                return
            j, item = locate(work, number, j, width)
            first_target, count = item.first_target, item.target_count
            fill_shifts(left, targets, first_target, count, scratch.shift)
            lines = panels.pack_sparse(left, False, targets, first_target, count, scratch)
            if distance:
                panels.sum_sizes(left, targets, first_target, count, scratch.sizes)

            for first in range(item.first_source, item.end_source, HEIGHT):
                height = smaller(HEIGHT, item.end_source - first)
                for s in range(height):
                    if is_block:
                        tiles.prefetch_row(item, first + s, width, out)
                    row = get(sources, first + s)
                    totals = panels.totals_sparse(add_term, distance, right, row, scratch)
                    shifts = load_four(scratch.shift, 0) + get(right.shift, row)
                    store(tile, s * width, kernel_values(epilogue, totals, shifts, formula))
                if is_block:
                    tiles.write(tile, width, item, first, out)
                else:
                    tiles.add_products(tile, width, item, first, work)
            panels.forget_lines(lines, scratch)

    return sparse


def _binary_loop(epilogue: ApplyEpilogue, tabulated: bool) -> Loop:
    """Totals are counted in bytes, so a panel has several accumulators' worth of floats.

    A tile that wide outgrows the cache, so a lone column of weights is summed without filling it.
    """

    @compiled
    def binary(
        queue: np.ndarray,
        work: Work,
        out: np.ndarray,
        left: Rows,
        right: Rows,
        formula: Formula,
        scratch: Scratch,
    ) -> None:
        targets, sources = work.targets, work.sources
        _, _, _, table = formula
        tile = scratch.tile
        width = VECTORS * lanes(scratch.panel)
        sums = HEIGHT * width  # where the tile's row of them starts
        is_block, is_lone_column = len(work.weights) == 0, len(work.weights) == 1
        j = np.intp(0)
        while True:
            number = claim(queue)
            if number >= queue[1]:
                return
            j, item = locate(work, number, j, width)
            first_target, count = item.first_target, item.target_count
            if tabulated:
                lookup.fill_factors(table, left, targets, first_target, count, scratch.shift)
            else:
                fill_shifts(left, targets, first_target, count, scratch.shift)
            lines = panels.pack_sparse(left, True, targets, first_target, count, scratch)

            for first in range(item.first_source, item.end_source, HEIGHT):
                height = smaller(HEIGHT, item.end_source - first)
                for t in range(0, count, lanes(tile)):
                    store(tile, sums + t, full(tile, 0))
                for s in range(height):
                    if is_block:
                        tiles.prefetch_row(item, first + s, count, out)
                    row = get(sources, first + s)
                    panels.count_shared(right, row, scratch)
                    for t in range(0, count, VECTORS * lanes(tile)):
                        own = load_four(scratch.shift, t)  # the targets' shifts or factors
                        counts = load_like(scratch.counts, t, own)
                        if tabulated:
                            value = lookup.looked_up(table, lookup.ones_in(right, row), counts, own)
                        else:
                            shifts = own + get(right.shift, row)
                            value = kernel_values(
                                epilogue, as_floats(counts, tile), shifts, formula
                            )
                        if is_lone_column:
                            weight = get(work.weights, first + s)
                            store(tile, sums + t, fma(value, weight, load_four(tile, sums + t)))
                        else:
                            store(tile, s * width + t, value)
                if is_block:
                    tiles.write(tile, width, item, first, out)
                elif is_lone_column:
                    tiles.add_sums(tile, width, item, 0, work.sums)
                else:
                    tiles.add_products(tile, width, item, first, work)
            panels.forget_lines(lines, scratch)

    return binary
