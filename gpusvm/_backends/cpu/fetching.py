"""Filling a subproblem's block from a stored matrix, a row at a time, as SMO comes to need it.

SMO reads only the rows of the variables that it moves. In a class pair those are often a tenth.
"""

from typing import NamedTuple

import numpy as np

from ..types import Stored, WorkingSets
from .jit import inlined
from .simd import as_floats, full, get, lanes, load_like, store

SCATTERED, VACANT = -1, -2
"""Stand for the first column of a vector whose slots are not adjacent columns, or are all empty."""


class Fetcher(NamedTuple):
    """A stored matrix of one block, and one thread's map from its slots into that."""

    stored: Stored
    starts: np.ndarray  # of each slot's stored row; -1 once that has been fetched
    columns: np.ndarray  # each slot's place in a stored row
    vectors: np.ndarray  # the first of those columns, for each vector of slots


@inlined
def begin(fetcher: Fetcher, sets: WorkingSets, problem: int) -> None:
    """Take up a problem's working set, and write the diagonal of its block."""
    stored, size, n = fetcher.stored, len(fetcher.starts), lanes(sets.blocks)
    for slot in range(size):
        row = get(sets.rows, problem * size + slot)
        start, column = get(stored.starts, row), get(stored.column, row)
        fetcher.starts[slot], fetcher.columns[slot] = start, column
        sets.blocks[0, np.uintp(slot), np.uintp(slot)] = get(stored.values, start + column)
    for vector in range(size // n):
        first = get(fetcher.columns, vector * n)
        adjacent = vacant = True
        for lane in range(n):
            adjacent &= get(fetcher.columns, vector * n + lane) == first + lane
            vacant &= get(sets.members, problem * size + vector * n + lane) < 0
        fetcher.vectors[vector] = VACANT if vacant else first if adjacent else SCATTERED


@inlined
def fetch(fetcher: Fetcher | None, block: np.ndarray, slot: int) -> None:
    """See that a slot's row is in the block. Without a fetcher, all rows are."""
    if fetcher is not None:
        start = get(fetcher.starts, slot)
        if start >= 0:
            fetcher.starts[np.uintp(slot)] = -1
            copy_row(fetcher, start, block, slot)


@inlined
def copy_row(fetcher: Fetcher, start: int, block: np.ndarray, slot: int) -> None:
    """Copy the stored row at `start` into a slot's row of the block."""
    values, zeros, n = fetcher.stored.values, full(block, 0), lanes(block)
    size = len(fetcher.starts)
    for vector in range(size // n):
        first, at = get(fetcher.vectors, vector), vector * n
        if first == VACANT:
            store(block, slot * size + at, zeros)
        elif first == SCATTERED:
            for other in range(at, at + n):
                value = get(values, start + get(fetcher.columns, other))
                block[0, np.uintp(slot), np.uintp(other)] = value
        else:
            adjacent = load_like(values, start + first, zeros)
            store(block, slot * size + at, as_floats(adjacent, block))
