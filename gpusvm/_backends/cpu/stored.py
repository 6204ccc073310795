"""Kernel tiles read from a precomputed matrix or the row cache."""

from typing import TypeAlias

import numpy as np

from ..types import Stored
from .jit import compiled, inlined
from .simd import claim, item
from .work import Work, locate

WIDTH = 1024
"""Targets in an item: long enough for the reads along a stored row to stream."""

Scratch: TypeAlias = tuple[np.ndarray, np.ndarray]  # the targets' columns, and four rows of values


@inlined
def row_start(stored: Stored, sources: np.ndarray, source: int, block: int) -> int:
    """Where a source's values against one block of targets start."""
    return int(item(stored.starts, item(sources, source) * stored.starts.shape[1] + block))


@inlined
def gather_four(
    stored: Stored, sources: np.ndarray, s: int, last: int, block: int, count: int, scratch: Scratch
) -> None:
    """Copy four sources' values against targets of one block. Four reads stream faster than one."""
    columns, strip = scratch
    r0 = row_start(stored, sources, s, block)
    r1 = row_start(stored, sources, min(s + 1, last), block)
    r2 = row_start(stored, sources, min(s + 2, last), block)
    r3 = row_start(stored, sources, min(s + 3, last), block)
    c0, adjacent = columns[0], True
    for t in range(count):
        adjacent &= item(columns, t) == c0 + t
    for t in range(count):
        c = c0 + t if adjacent else item(columns, t)
        strip[t], strip[t + WIDTH] = item(stored.values, r0 + c), item(stored.values, r1 + c)
        strip[t + 2 * WIDTH] = item(stored.values, r2 + c)
        strip[t + 3 * WIDTH] = item(stored.values, r3 + c)


@inlined
def weigh_four(
    work: Work, job: np.record, s: int, last: int, at: int, count: int, strip: np.ndarray
) -> None:
    """Add the strip's weighted sums, for each column of weights."""
    weights, down, across = work.weights, job.row_stride, job.column_stride
    for column in range(len(weights)):
        w0 = weights[column, s]
        w1 = weights[column, s + 1] if s + 1 <= last else 0.0
        w2 = weights[column, s + 2] if s + 2 <= last else 0.0
        w3 = weights[column, s + 3] if s + 3 <= last else 0.0
        for t in range(count):
            first = w0 * item(strip, t) + w1 * item(strip, t + WIDTH)
            second = w2 * item(strip, t + 2 * WIDTH) + w3 * item(strip, t + 3 * WIDTH)
            work.sums[np.uintp(at + column * across + t * down)] += first + second


@compiled
def read(
    queue: np.ndarray, work: Work, values: np.ndarray, stored: Stored, scratch: Scratch
) -> None:
    """Copy kernel values into `values` or, given weights, add weighted sums to `work.sums`."""
    columns, strip = scratch
    j = np.intp(0)
    while True:
        number = claim(queue)
        if number >= queue[1]:
            return
        j, target, remaining, source, end = locate(work, number, j, WIDTH)
        job = work.jobs[j]
        while remaining:
            first, count = job.target_start + target, 0
            block = stored.block[work.targets[first]]
            while count < remaining and stored.block[work.targets[first + count]] == block:
                columns[count] = stored.column[work.targets[first + count]]
                count += 1

            down, across = job.row_stride, job.column_stride
            at = job.out_start + target * down
            if len(work.weights) == 0:
                for s in range(source, end):
                    start = row_start(stored, work.sources, job.source_start + s, block)
                    for t in range(count):
                        place = np.uintp(at + s * across + t * down)
                        values[place] = item(stored.values, start + item(columns, t))
                for t in range(count * job.mirrored):
                    mirror = job.out_start + (target + t) * across
                    for s in range(source, end):
                        values[np.uintp(mirror + s * down)] = item(
                            values, at + s * across + t * down
                        )
            else:
                last = job.source_start + job.source_count - 1
                for s in range(job.source_start, last + 1, 4):
                    gather_four(stored, work.sources, s, last, block, count, scratch)
                    weigh_four(work, job, s, last, at, count, strip)
            target, remaining = target + count, remaining - count
