"""Cutting a table of jobs into items that threads can claim."""

from typing import NamedTuple

import numpy as np

from .jit import inlined
from .simd import smaller


class Work(NamedTuple):
    """A call to `kernel_blocks` (no weights) or `kernel_products`."""

    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    sums: np.ndarray
    jobs: np.ndarray
    span: int


@inlined
def locate(work: Work, number: int, job: int, width: int) -> tuple[int, int, int, int, int]:
    """An item's job, which is `job` or a later one, and its targets and sources within that."""
    while work.jobs[job].item_end <= number:
        job += 1
    record = work.jobs[job]
    panels = (record.target_count + width - 1) // width
    span, panel = divmod(record.item_end - 1 - number, panels)
    target, source = panel * width, span * work.span
    targets = smaller(width, record.target_count - target)
    return job, target, targets, source, smaller(source + work.span, record.source_count)
