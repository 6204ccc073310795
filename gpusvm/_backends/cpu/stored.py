"""Kernel tiles read from a precomputed matrix or the row cache.

Reading is bound by memory, so a product sums whole vectors of adjacent columns, wanted or not, and
picks out the targets' sums at the end.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from ..types import Stored
from .jit import compiled, inlined
from .simd import (
    claim,
    fma,
    full,
    get,
    lanes,
    larger,
    load,
    load_as_float64,
    prefetch,
    smaller,
    store,
)
from .work import Item, Work, locate

WIDTH = 1024
"""Targets in an item: long enough for the reads along a stored row to stream."""

COLUMNS = 2 * WIDTH
"""The columns that are summed at a time."""

Layout: TypeAlias = tuple[int, int, int]
"""Element (t, s) of a result is out[at + t * down + s * across]. These are at, down and across."""


class Scratch(NamedTuple):
    """One thread's memory, for a *run*: some consecutive targets of one block.

    The comments are for a product. `list_run` says how a copy uses it.
    """

    vectors: np.ndarray  # the first column of each vector that the run needs
    places: np.ndarray  # where each target lies in those vectors
    sums: np.ndarray  # COLUMNS for each column of weights


@inlined
def row_start(stored: Stored, sources: np.ndarray, source: int, block: int) -> int:
    """Where a source's values against one block of targets start."""
    return int(get(stored.starts, get(sources, source) * stored.starts.shape[1] + block))


@inlined
def find_run(
    stored: Stored, targets: np.ndarray, first: int, most: int, scratch: Scratch
) -> tuple[int, int]:
    """Cover the next targets with vectors. Return the numbers of targets and of vectors."""
    n = lanes(scratch.sums)
    block = get(stored.block, get(targets, first))
    count = vectors = start = 0
    while count < most and get(stored.block, get(targets, first + count)) == block:
        column = get(stored.column, get(targets, first + count))
        if vectors == 0 or not start <= column < start + n:
            if vectors * n == COLUMNS:
                break
            scratch.vectors[vectors] = start = column
            vectors += 1
        scratch.places[count] = (vectors - 1) * n + column - start
        count += 1
    return count, vectors


@inlined
def sum_run(
    stored: Stored, work: Work, item: Item, block: int, vectors: int, scratch: Scratch
) -> None:
    """Sum the run's vectors over all sources, four at a time, while the next four are fetched."""
    sources, weights = work.sources, work.weights
    values = stored.values
    sums = scratch.sums
    n = lanes(sums)
    first, last = item.first_source, item.end_source - 1
    for column in range(len(weights)):
        for vector in range(vectors):
            store(sums, column * COLUMNS + vector * n, full(sums, 0))
    r0 = row_start(stored, sources, first, block)
    r1 = row_start(stored, sources, smaller(first + 1, last), block)
    r2 = row_start(stored, sources, smaller(first + 2, last), block)
    r3 = row_start(stored, sources, smaller(first + 3, last), block)
    for s in range(first, last + 1, 4):
        n0 = row_start(stored, sources, smaller(s + 4, last), block)
        n1 = row_start(stored, sources, smaller(s + 5, last), block)
        n2 = row_start(stored, sources, smaller(s + 6, last), block)
        n3 = row_start(stored, sources, smaller(s + 7, last), block)
        for column in range(len(weights)):
            at = column * len(sources) + s
            w0 = get(weights, at)
            w1 = get(weights, at + 1) if s + 1 <= last else 0.0
            w2 = get(weights, at + 2) if s + 2 <= last else 0.0
            w3 = get(weights, at + 3) if s + 3 <= last else 0.0
            for vector in range(vectors):
                c = get(scratch.vectors, vector)
                place = column * COLUMNS + vector * n
                prefetch(values, (n0 if vector & 1 else n1) + c)
                prefetch(values, (n2 if vector & 1 else n3) + c)
                total = fma(load_as_float64(values, r0 + c), w0, load(sums, place))
                total = fma(load_as_float64(values, r1 + c), w1, total)
                total = fma(load_as_float64(values, r2 + c), w2, total)
                store(sums, place, fma(load_as_float64(values, r3 + c), w3, total))
        r0, r1, r2, r3 = n0, n1, n2, n3


@inlined
def add_run(count: int, layout: Layout, work: Work, scratch: Scratch) -> None:
    """Pick the targets' own sums out of what `sum_run` left, and add them to the result."""
    at, down, across = layout
    for column in range(len(work.weights)):
        for t in range(count):
            total = get(scratch.sums, column * COLUMNS + get(scratch.places, t))
            work.sums[np.uintp(at + column * across + t * down)] += total


@inlined
def list_run(stored: Stored, targets: np.ndarray, first: int, most: int, scratch: Scratch) -> int:
    """List the next targets of one block, roughly by column, so that reading a row streams.

    It is a counting sort, which counts in `sums`. Their numbers go into `places`, and their columns
    into `vectors`.
    """
    block, low = get(stored.block, get(targets, first)), get(stored.column, get(targets, first))
    count, high = 0, low
    while count < most and get(stored.block, get(targets, first + count)) == block:
        column = get(stored.column, get(targets, first + count))
        low, high = smaller(low, column), larger(high, column)
        count += 1
    ends, scale = scratch.sums, count / (high - low + 1)
    for bucket in range(count + 1):
        ends[bucket] = 0
    for t in range(count):
        ends[int((get(stored.column, get(targets, first + t)) - low) * scale) + 1] += 1
    for bucket in range(count):
        ends[bucket + 1] += ends[bucket]
    for t in range(count):
        column = get(stored.column, get(targets, first + t))
        bucket = int((column - low) * scale)
        scratch.places[int(ends[bucket])], scratch.vectors[int(ends[bucket])] = t, column
        ends[bucket] += 1
    return count


@inlined
def copy_run(
    stored: Stored,
    sources: np.ndarray,
    item: Item,
    block: int,
    count: int,
    layout: Layout,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """Copy the values of a listed run, from four rows at a time. The last may be copied again."""
    at, down, across = layout
    first, last = item.first_source, item.end_source - 1 - item.first_source
    for s0 in range(0, last + 1, 4):
        s1, s2, s3 = smaller(s0 + 1, last), smaller(s0 + 2, last), smaller(s0 + 3, last)
        r0 = row_start(stored, sources, first + s0, block)
        r1 = row_start(stored, sources, first + s1, block)
        r2 = row_start(stored, sources, first + s2, block)
        r3 = row_start(stored, sources, first + s3, block)
        for t in range(count):
            column, to = get(scratch.vectors, t), at + get(scratch.places, t) * down
            out[np.uintp(to + s0 * across)] = get(stored.values, r0 + column)
            out[np.uintp(to + s1 * across)] = get(stored.values, r1 + column)
            out[np.uintp(to + s2 * across)] = get(stored.values, r2 + column)
            out[np.uintp(to + s3 * across)] = get(stored.values, r3 + column)


@compiled
def read(queue: np.ndarray, work: Work, out: np.ndarray, stored: Stored, scratch: Scratch) -> None:
    """Copy kernel values into `out` or, given weights, add weighted sums to `work.sums`."""
    j = np.intp(0)
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        j, item = locate(work, number, j, WIDTH)
        done = 0
        while done < item.target_count:
            first, most = item.first_target + done, item.target_count - done
            block = stored.block[work.targets[first]]
            layout = item.corner + done * item.down, item.down, item.across
            if len(work.weights):
                count, vectors = find_run(stored, work.targets, first, most, scratch)
                sum_run(stored, work, item, block, vectors, scratch)
                add_run(count, layout, work, scratch)
            else:
                count = list_run(stored, work.targets, first, most, scratch)
                for _ in range(1 + item.mirrored):  # Two calls are about 6% slower.
                    copy_run(stored, work.sources, item, block, count, layout, scratch, out)
                    layout = item.mirror + done * item.across, item.across, item.down
            done += count
