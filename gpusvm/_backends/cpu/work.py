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
    span: int  # the most sources in an item


class Item(NamedTuple):
    """The piece of a job that one thread takes: a panel of targets by a span of sources.

    Element (t, s) of its result is out[corner + t * down + s * across]. If it is `mirrored`, that
    is also written to out[mirror + t * across + s * down].
    """

    first_target: int  # in `Work.targets`
    target_count: int
    first_source: int  # in `Work.sources`
    end_source: int
    corner: int
    mirror: int
    down: int
    across: int
    mirrored: int


@inlined
def locate(work: Work, number: int, j: int, width: int) -> tuple[int, Item]:
    """The index of an item's job, which is `j` or a later one, and the item. It is never empty."""
    while work.jobs[j].item_end <= number:
        j += 1
    job = work.jobs[j]
    panels = (job.target_count + width - 1) // width
    span, panel = divmod(job.item_end - 1 - number, panels)
    target, source = panel * width, span * work.span
    down, across = job.row_stride, job.column_stride
    return j, Item(
        first_target=job.target_start + target,
        target_count=smaller(width, job.target_count - target),
        first_source=job.source_start + source,
        end_source=job.source_start + smaller(source + work.span, job.source_count),
        corner=job.out_start + target * down + source * across,
        mirror=job.out_start + target * across + source * down,
        down=down,
        across=across,
        mirrored=job.mirrored,
    )
