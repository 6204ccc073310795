"""The data that passes between the solvers and a backend.

A problem minimises ½ bᵀKb + linearᵀb for lower <= b <= upper, where b is LIBSVM's y * alpha.
The variables of an equality *constraint* keep their sum. The nu models have two constraints, of
which the second has lower < 0; the others have one. A variable is in I_up if b < upper, so that it
can rise, and in I_low if b > lower. A constraint's *extremes* are low, the lowest gradient in I_up,
and high, the highest in I_low. They are LIBSVM's -m and -M, so the *violation*, high - low, is its
m - M.

Arrays live on the backend's device unless they are typed `np.ndarray`. Indices are int64 and
solver state is float64, except where a field says otherwise.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

Array: TypeAlias = Any
"""A NumPy or CuPy array. The two share no static type."""

Namespace: TypeAlias = ModuleType
"""An array-API namespace, such as `numpy`."""

DType: TypeAlias = type[np.floating] | np.dtype
"""The floating type of kernel values."""

Part = TypeVar("Part")
Result = TypeVar("Result")


class Csr(NamedTuple):
    """A sparse matrix with sorted, distinct int32 column indices in each row."""

    values: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]


Matrix: TypeAlias = Array | Csr


class Term(IntEnum):
    """What each feature adds to the total of two rows. See `Computed`.

    A new term or `Epilogue` needs a member here, a case in cpu/epilogues.py, a number and a case in
    cuda/epilogues.cuh, and its known answer in self_test/values.py. A kernel can then name it.
    The sparse CPU loop and the audit rely on term(x, 0) = |x| for all but the product.
    """

    PRODUCT = 0  # x z
    MANHATTAN = 1  # |x - z|
    CHI2 = 2  # (x - z)² / (x + z), or 0 if both are; neither may be negative


TERM_COST = {Term.PRODUCT: 1, Term.MANHATTAN: 3, Term.CHI2: 4}
"""The work of one term, in multiply-adds."""


class Epilogue(IntEnum):
    """The last step of a kernel value: a function of the argument a. See `Computed`."""

    IDENTITY = 0
    POWER = 1  # a ** degree
    EXP2 = 2  # 2 ** a, for a <= 0
    TANH = 3
    RATIO = 4  # total / a, or 1 if a is 0


class Spacing(NamedTuple):
    """A hint that dense rows are quantised: within `slack` units of whole multiples of `unit`."""

    unit: float
    slack: float


class Prepared(NamedTuple):
    """What `Backend.prepare_rows` gives."""

    matrix: Matrix
    norms: Array  # the squared lengths, in float64
    codes: Array | None = None  # the multiples of the unit, if the backend took up a `Spacing`


class Features(NamedTuple):
    """Data rows, and the term that each adds to the epilogue's argument. See `Computed`."""

    matrix: Matrix
    shift: Array
    unit: float = 0.0  # if not zero, the rows are whole multiples of it: binary or quantised
    codes: Array | None = None  # those multiples, for dense rows; see `Prepared`


MOST_ONES = 255
"""CSR rows are binary if they store at most so many values each, and all are equal."""


@dataclass(frozen=True, eq=False)
class Computed:
    """K(t, s) = epilogue(scale * total + left.shift[t] + right.shift[s]).

    The total is the sum of `term` over the features of left[t] and right[s]. Both sides have
    the same layout and the same floating type. The product under `EXP2` is the RBF kernel, so there
    a row's shift must be -scale * |x|² / 2.
    """

    left: Features
    right: Features
    epilogue: Epilogue
    scale: float
    degree: int
    term: Term = Term.PRODUCT

    @property
    def unit(self) -> float:
        """The total is this times a sum of whole numbers. It is zero if they are not known."""
        return self.left.unit * self.right.unit * (self.term is Term.PRODUCT)

    @property
    def binary(self) -> bool:
        """Whether the total is a count of shared features."""
        return isinstance(self.left.matrix, Csr) and self.unit != 0

    @property
    def without_codes(self) -> "Computed":
        """The same source as it rounds when some rows are off their levels."""
        if self.left.codes is None:
            return self
        return replace(self, left=self.left._replace(unit=0.0, codes=None))

    def cost(self, tuning: "Tuning") -> float:
        """The work for one value, in dense float32 multiply-adds."""
        matrix = self.right.matrix
        if isinstance(matrix, Csr):
            terms = (0.5 if self.unit else 3) * matrix.values.shape[0] / max(matrix.shape[0], 1)
        else:
            terms = matrix.shape[1] / (2 if self.unit else 1)
        each = 1 if self.right.shift.dtype == np.float32 else tuning.double_cost
        return float((12 + terms * TERM_COST[self.term]) * each)


STORED_COST = 20.0
"""The work of reading one stored value, in dense float32 multiply-adds."""


class Stored(NamedTuple):
    """K(t, s) = values[starts[s, block[t]] + column[t]]: a precomputed matrix or a row cache."""

    values: Array
    starts: Array
    block: Array
    column: Array

    def cost(self, tuning: "Tuning") -> float:
        """The work for one value, in dense float32 multiply-adds."""
        return STORED_COST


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
"""One rectangle of kernel values: a slice of the `targets` rows by a slice of the `sources` rows.

Its result is a matrix with a row per target, whose element (i, j) is
out[out_start + i * row_stride + j * column_stride]. If the two slices start with the same rows,
`mirrored` writes each value to element (j, i) as well. For `kernel_blocks`, one stride is 1.
A backend sets `item_end` with `number_items`.
"""

REQUEST = np.dtype(
    [("problem", "i8"), ("start", "i8"), ("count", "i8"), ("steps", "i8"), ("tol", "f8")]
)
"""One problem to work on: its number, its slice of positions, its most SMO steps, its tolerance."""


def table(dtype: np.dtype, size: int, **columns: ArrayLike) -> np.ndarray:
    """A host table of JOB or REQUEST records. Columns that are left out are zero."""
    records = np.zeros(size, dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def whole_job(targets: int, sources: int) -> np.ndarray:
    """One list against another. The result is stored transposed: a row for each source."""
    return table(
        JOB, 1, target_count=targets, source_count=sources, row_stride=1, column_stride=targets
    )


def number_items(jobs: np.ndarray, targets: int, sources: int) -> int:
    """Count the jobs' items: pieces of at most this shape. `item_end` gets the running count."""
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


GRAIN = 32
"""A constraint's share of a set's slots is a multiple of this: four for each of eight buckets."""


class WorkingSets(NamedTuple):
    """Each problem's working set. Its `size` slots are split evenly, constraint by constraint."""

    members: Array  # (problems, size) indices of variables, -1 in a vacant slot
    rows: Array  # (problems, size) their data rows; any valid row in a vacant slot
    blocks: Array  # (problems / folds, size, size) K of those rows; adjacent folds share one
    moved_rows: Array  # (problems, size) starts with the rows of the variables that last moved
    moved_by: Array  # (problems, size) how far each moved; then zeros, beside valid rows


class Report(IntEnum):
    """The columns of the report of `Backend.solve_subproblems`."""

    EXTREMES = 0  # before the first step: low and high, for each of up to two constraints
    STEPS = 4  # pair updates, added to what is there
    MOVED = 5  # variables that changed
    NEW_SUPPORT = 6  # change in the number of non-zero coefficients, added too
    WIDTH = 7  # the number of columns


class Tuning(NamedTuple):
    """All that the layers above know of a device: sizes, and the costs that set other sizes."""

    tile_bytes: int  # temporary arrays of this size run at full speed
    sub_batch_bytes: int  # the size of what the problems that advance together use again and again
    block_bytes: int  # the size of the kernel blocks that exist at a time
    sparse_below: float  # density under which CSR beats dense rows
    binary_below: float  # the same for binary rows, or 0 if they are no faster than others
    cache_above: float  # cost of a value over which reading it back beats computing it
    step_cost: float  # fixed cost of an outer step (one working set), in multiply-adds
    largest_set: int  # the most slots in a subproblem
    steps_per_wait: int  # outer steps that run before the host reads their report
    shrink_above: float  # cost of a row of a batch's values over which shrinking pays
    band: int  # a symmetric block's computed triangle is cut into jobs of so many rows
    speed: float  # float32 multiply-adds in a second: of a whole GPU, or of one thread of a CPU
    double_cost: float  # of a float64 multiply-add, in float32 ones
