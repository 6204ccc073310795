"""Kernel tiles read from a precomputed matrix or the row cache."""

from typing import Any

import numpy as np

from ..types import Stored
from .jit import compiled, inlined
from .simd import item
from .threads import claim
from .work import locate

WIDTH = 1024
"""Targets in an item: long enough for the reads along a stored row to stream."""


@inlined
def row_start(stored: Stored, sources: Any, source: int, block: int) -> int:
    """Where a source's values against one block of targets start."""
    return int(item(stored.starts, item(sources, source) * stored.starts.shape[1] + block))


@inlined
def weigh_run(
    stored: Stored, work: Any, job: Any, column: int, block: int, count: int, scratch: Any
) -> None:
    """Weighted sums for targets of one block, four sources to a pass."""
    columns, sums = scratch
    values, weights, sources = stored.values, work.weights, work.sources
    last = job.source_start + job.source_count - 1
    for four in range((job.source_count + 3) // 4):
        s = job.source_start + 4 * four
        w0, r0 = weights[column, s], row_start(stored, sources, s, block)
        w1 = weights[column, s + 1] if s + 1 <= last else 0.0
        w2 = weights[column, s + 2] if s + 2 <= last else 0.0
        w3 = weights[column, s + 3] if s + 3 <= last else 0.0
        r1 = row_start(stored, sources, min(s + 1, last), block)
        r2 = row_start(stored, sources, min(s + 2, last), block)
        r3 = row_start(stored, sources, min(s + 3, last), block)
        for t in range(count):
            c = item(columns, t)
            first = w0 * item(values, r0 + c) + w1 * item(values, r1 + c)
            sums[t] += first + (w2 * item(values, r2 + c) + w3 * item(values, r3 + c))


@compiled
def read(queue: Any, work: Any, values: Any, stored: Stored, scratch: Any) -> None:
    """Copy kernel values into `values` or, given weights, add weighted sums to `work.sums`."""
    columns, sums = scratch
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
            for column in range(len(work.weights)):
                for t in range(count):
                    sums[t] = 0.0
                weigh_run(stored, work, job, column, block, count, scratch)
                for t in range(count):
                    work.sums[np.uintp(at + column * across + t * down)] += sums[t]
            target, remaining = target + count, remaining - count
