"""The kernel values that the inner SMO reads: a complete block, or rows fetched as they are needed.

SMO reads only the rows of the variables that it moves. In a class pair those are often a tenth.
A fetched row is copied from a stored matrix, or computed from a panel of the problem's rows.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from ..types import Stored
from .epilogues import any_epilogue, any_term
from .jit import by_type, inlined
from .simd import Vector, as_floats, fma, full, get, lanes, load_four, load_like, store

SCATTERED = -1
"""Stands for the first column of a vector whose slots are not adjacent columns."""

SPARE_ROWS = 2
"""They take turns to hold what no longer fits. A pair update reads two rows."""


class Reader(NamedTuple):
    """A stored matrix of one block, and one thread's map from its slots into that."""

    stored: Stored
    columns: np.ndarray  # each slot's place in a stored row
    vectors: np.ndarray  # the first of those columns, for each vector of slots


class Computer(NamedTuple):
    """A `Computed` source of dense rows, and one thread's copy of its slots' rows."""

    matrix: np.ndarray
    shift: np.ndarray
    term: int
    epilogue: int
    scale: float
    degree: int
    panels: np.ndarray  # [panel, feature and then the shift, slot]


class Complete(NamedTuple):
    """A square of `size` rows, which starts at `corner`."""

    values: np.ndarray
    corner: int
    size: int


class Fetched(NamedTuple):
    """The rows fetched so far, end to end after the spare ones. None is evicted."""

    values: np.ndarray
    source: Reader | Computer
    rows: np.ndarray  # each slot's data row
    starts: np.ndarray  # of each slot's row in `values`, or -1
    ends: np.ndarray  # of the rows that are kept, and of the last spare row that was used


Block: TypeAlias = Complete | Fetched


def _begin_reading(reader: Reader, rows: np.ndarray, diagonal: np.ndarray) -> None:
    stored, n = reader.stored, lanes(diagonal)
    for slot in range(len(rows)):
        row = get(rows, slot)
        reader.columns[slot] = column = get(stored.column, row)
        diagonal[slot] = get(stored.values, get(stored.starts, row) + column)
    for vector in range(len(rows) // n):
        first = get(reader.columns, vector * n)
        adjacent = True
        for lane in range(n):
            adjacent &= get(reader.columns, vector * n + lane) == first + lane
        reader.vectors[vector] = first if adjacent else SCATTERED


def _read_row(reader: Reader, row: int, out: np.ndarray) -> None:
    values, start = reader.stored.values, get(reader.stored.starts, row)
    n = lanes(out)
    for vector in range(len(out) // n):
        first, at = get(reader.vectors, vector), vector * n
        if first == SCATTERED:
            for slot in range(at, at + n):
                out[np.uintp(slot)] = get(values, start + get(reader.columns, slot))
        else:
            store(out, at, as_floats(load_like(values, start + first, full(out, 0)), out))


@inlined
def _finish(computer: Computer, totals: Vector, shifts: Vector) -> Vector:
    argument = fma(totals, computer.scale, shifts)
    return any_epilogue(computer.epilogue, argument, totals, computer.degree)


def _begin_computing(computer: Computer, rows: np.ndarray, diagonal: np.ndarray) -> None:
    panels, features = computer.panels, computer.matrix.shape[1]
    zero = full(load_four(panels, 0), 0)
    width = lanes(zero)
    for first in range(0, len(rows), width):
        corner = first * (features + 1)
        for lane in range(width):
            row = get(rows, first + lane)
            for k in range(features):
                value = get(computer.matrix, row * features + k)
                panels[np.uintp(corner + k * width + lane)] = value
            panels[np.uintp(corner + features * width + lane)] = get(computer.shift, row)
        totals = zero
        for k in range(features):
            x = load_four(panels, corner + k * width)
            totals = any_term(computer.term, totals, x, x)
        shifts = load_four(panels, corner + features * width)
        store(diagonal, first, _finish(computer, totals, shifts + shifts))


def _compute_row(computer: Computer, row: int, out: np.ndarray) -> None:
    panels, features = computer.panels, computer.matrix.shape[1]
    zero = full(load_four(panels, 0), 0)
    width = lanes(zero)
    for first in range(0, len(out), width):
        corner = first * (features + 1)
        totals = zero
        for k in range(features):
            z = full(zero, get(computer.matrix, row * features + k))
            totals = any_term(computer.term, totals, load_four(panels, corner + k * width), z)
        shifts = load_four(panels, corner + features * width) + get(computer.shift, row)
        store(out, first, _finish(computer, totals, shifts))


_begin = by_type({Reader: _begin_reading, Computer: _begin_computing})
_write_row = by_type({Reader: _read_row, Computer: _compute_row}, inline=False)


@inlined
def begin(block: Fetched, diagonal: np.ndarray) -> None:
    """Take up the block's `rows`, and write its diagonal."""
    _begin(block.source, block.rows, diagonal)
    for slot in range(len(block.rows)):
        block.starts[slot] = -1
    block.ends[0], block.ends[1] = SPARE_ROWS * len(block.rows), 0


def _complete_row(block: Complete, slot: int) -> int:
    return block.corner + slot * block.size


def _fetched_row(block: Fetched, slot: int) -> int:
    start, size = get(block.starts, slot), len(block.rows)
    if start < 0:
        if block.ends[0] + size <= len(block.values):
            block.starts[np.uintp(slot)] = start = block.ends[0]
            block.ends[0] = start + size
        else:
            start = block.ends[1] % (SPARE_ROWS * size)
            block.ends[1] = start + size
        _write_row(block.source, get(block.rows, slot), block.values[start : start + size])
    return int(start)


row_of = by_type({Complete: _complete_row, Fetched: _fetched_row})
"""Where a slot's row starts in `block.values`. It stays there until two more are asked for."""
