"""Ragged lists of rows, and tables of the rectangles of kernel values between them."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .._backends.types import JOB, table

MOST_BANDS = 32
"""More bands of a symmetric block would save under a sixtieth of its values."""

FEW_LABELS = 256
"""So few are sorted sooner than they are narrowed."""


class Runs:
    """Runs of positions that lie end to end: one for each task or problem."""

    offsets: np.ndarray  # (runs + 1,)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def counts(self) -> np.ndarray:
        """The positions in each run."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def longest(self) -> int:
        """The positions in the longest run."""
        return int(self.counts[self.counts.argmax()]) if len(self) else 0

    def per_position(self, values: np.ndarray) -> np.ndarray:
        """Repeat a value of each run over its positions."""
        return values.repeat(self.counts)

    def owners(self, positions: np.ndarray) -> np.ndarray:
        """The run that each of these positions is in. They come in the order of their runs."""
        if len(self.offsets) == 2:
            return np.zeros(len(positions), np.int64)
        starts = positions.searchsorted(self.offsets)
        return np.arange(len(self)).repeat(starts[1:] - starts[:-1])

    def span(self, first: int, end: int) -> slice:
        """The positions of the runs from `first` up to `end`."""
        return slice(self.offsets[first], self.offsets[end])


def offsets_of(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """The boundaries of consecutive runs of these lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def grouped(labels: np.ndarray) -> np.ndarray:
    """The stable order of some small whole numbers. NumPy sorts narrow types by counting."""
    if len(labels) > FEW_LABELS:
        labels = labels.astype(np.min_scalar_type(labels.max()))
    return labels.argsort(kind="stable")


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique` of a vector of whole numbers. Sorting is several times as fast as its hashing."""
    ordered = np.sort(values)
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_new]


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """start, start + 1, ... for each run, end to end."""
    offsets = offsets_of(counts)
    return np.asarray(np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(counts))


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


def block_jobs(
    numbers: np.ndarray, size: int, used: np.ndarray | None = None, *, band: int = 0
) -> np.ndarray:
    """Square blocks, each of one run of `size` rows, or its first `used`, against itself.

    Given a `band`, a block is cut into bands of a multiple of so many rows. Each is computed from
    the diagonal on, and mirrored. That pays only where a value costs more than a transposed write.
    """
    if used is None:
        used = np.full(len(numbers), size)
    mirrored = band > 0
    band = band * math.ceil(size / (band * MOST_BANDS)) if mirrored else size
    block, number = np.nonzero(np.arange(0, size, band) < used[:, None])
    skip = number * band
    first = numbers[block] * size + skip
    rest = used[block] - skip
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
        mirrored=mirrored,
    )
