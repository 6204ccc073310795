"""The data that crosses between the shared engine and a backend.

Arrays live on the backend's device unless they are typed `np.ndarray`. Indices are int64 and
solver state is float64, except where a field says otherwise.
"""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""


class Csr(NamedTuple):
    """A sparse matrix with sorted, distinct int32 column indices in each row."""

    values: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]


Matrix: TypeAlias = Array | Csr


class Link(IntEnum):
    """The function that turns an affine form of a dot product into a kernel value."""

    IDENTITY = 0
    POWER = 1
    EXP2 = 2
    TANH = 3


class Features(NamedTuple):
    """Rows ready for a kernel tile, and each row's additive share of the link's argument."""

    matrix: Matrix
    shift: Array


class Computed(NamedTuple):
    """K(t, s) = link(scale * <left[t], right[s]> + left.shift[t] + right.shift[s]).

    Both sides have the same layout and the same floating type.
    """

    left: Features
    right: Features
    link: Link
    scale: float
    degree: int

    @property
    def cost(self) -> float:
        """The work for one value, in dense float32 multiply-adds."""
        matrix = self.right.matrix
        if isinstance(matrix, Csr):
            terms = 3 * matrix.values.shape[0] / max(matrix.shape[0], 1)
        else:
            terms = matrix.shape[1]
        return float((12 + terms) * self.right.shift.dtype.itemsize / 4)


class Stored(NamedTuple):
    """K(t, s) = values[starts[s, block[t]] + column[t]]: a precomputed matrix or a row cache."""

    values: Array
    starts: Array
    block: Array
    column: Array

    @property
    def cost(self) -> float:
        """The work for one value, in dense float32 multiply-adds."""
        return 20.0


Source: TypeAlias = Computed | Stored

JOB = np.dtype(
    [
        ("target_start", "i8"),
        ("target_count", "i8"),
        ("source_start", "i8"),
        ("source_count", "i8"),
        ("out_start", "i8"),
        ("row_stride", "i8"),
        ("column_stride", "i8"),
        ("mirrored", "i8"),
        ("item_end", "i8"),
    ]
)
"""One rectangle of kernel values: a run of the target list against a run of the source list.

Its result is a matrix with a row per target, whose element (i, j) is
out[out_start + i * row_stride + j * column_stride]. A mirrored tile, whose two runs start with
the same rows, is also written as element (j, i). A backend sets `item_end` with `number_items`.
"""

ORDER = np.dtype(
    [("problem", "i8"), ("start", "i8"), ("count", "i8"), ("steps", "i8"), ("tol", "f8")]
)
"""One problem to advance: its number, its run of positions, its step allowance, its tolerance."""


def table(dtype: np.dtype, size: int, **columns: Any) -> np.ndarray:
    """A host table of JOB or ORDER records. Columns that are left out are zero."""
    records = np.zeros(size, dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def number_items(jobs: np.ndarray, targets: int, sources: int) -> int:
    """Cut jobs into items of work of at most this shape. Record the running total and return it."""
    items = (jobs["target_count"] // -targets) * (jobs["source_count"] // -sources)
    jobs["item_end"] = items.cumsum()
    return int(items.sum())


class Variables(NamedTuple):
    """The dual variables of a batch. Problems lie end to end along the last axis.

    A position names one data row and has `sides` variables: two in regression, else one.
    Variable v is element v of a flattened (sides, positions) array.
    """

    rows: Array  # (positions,)
    scores: Array  # (positions,) Kb; a variable's gradient is its score plus its linear term
    coefficients: Array  # (sides, positions)
    linear: Array  # (sides, positions)
    lower: Array  # (sides, positions)
    upper: Array  # (sides, positions)


class WorkingSets(NamedTuple):
    """Each problem's subproblem. The groups take equal, consecutive shares of the slots."""

    members: Array  # (problems, size) variables, -1 in a vacant slot
    rows: Array  # (problems, size) their data rows; any valid row in a vacant slot
    blocks: Array  # (problems / copies, size, size) their kernel values; copies share them
    moved_rows: Array  # (problems, size) rows of the variables that last moved, packed left
    moved_by: Array  # (problems, size) how far each moved


class Report(IntEnum):
    """The columns in which a subproblem reports."""

    WINDOW = 0  # before the step, for each of two groups: lowest rising, highest falling gradient
    STEPS = 4
    MOVED = 5
    NEW_SUPPORT = 6  # change in the number of non-zero coefficients
    WIDTH = 7


class Tuning(NamedTuple):
    """What the shared cost models need to know about a device."""

    tile_bytes: int  # temporary arrays of this size run at full speed
    wave_bytes: int  # kernel blocks to work on at once
    sparse_below: float  # density under which CSR beats dense rows
    cache_above: float  # cost of a value over which reading it back beats computing it
    step_cost: float  # fixed cost of an outer step, in multiply-adds
    largest_set: int  # the most slots in a subproblem
