"""Tables of the rectangles in which kernel values are asked for."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._backends.types import JOB, table

BAND = 64


def offsets_of(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """The boundaries of consecutive runs of these lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """start, start + 1, ... for each run, end to end."""
    offsets = offsets_of(counts)
    return np.asarray(np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts))


def product_jobs(
    target_start: ArrayLike,
    target_count: ArrayLike,
    source_start: ArrayLike,
    source_count: np.ndarray,
) -> np.ndarray:
    """Products with one column of weights, whose results lie parallel to the target list."""
    return table(
        JOB,
        len(source_count),
        target_start=target_start,
        target_count=target_count,
        source_start=source_start,
        source_count=source_count,
        out_start=target_start,
        row_stride=1,
    )


def ragged_jobs(targets: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """`product_jobs` between the matching runs of two lists, given the runs' offsets."""
    return product_jobs(targets[:-1], np.diff(targets), sources[:-1], np.diff(sources))


def block_jobs(
    numbers: np.ndarray, size: int, used: np.ndarray | None = None, *, halved: bool = False
) -> np.ndarray:
    """Square blocks, each of one run of `size` rows, or its first `used`, against itself.

    `halved` computes bands on one side of the diagonal and mirrors them. Only a computed source
    can do that, and it pays only where a value costs more than a transposed write.
    """
    band, used = BAND if halved else size, np.full(len(numbers), size) if used is None else used
    block, number = np.nonzero(np.arange(0, size, band) < used[:, None])
    skip = number * band
    first, rest = numbers[block] * size + skip, used[block] - skip
    return table(
        JOB,
        len(first),
        target_start=first,
        target_count=np.minimum(rest, band),
        source_start=first,
        source_count=rest,
        out_start=first * size + skip,
        row_stride=1,
        column_stride=size,
        mirrored=halved,
    )


def whole_job(targets: int, sources: int) -> np.ndarray:
    """One list against another. The result is stored transposed: a row for each source."""
    return table(
        JOB, 1, target_count=targets, source_count=sources, row_stride=1, column_stride=targets
    )
