"""The cost model: every figure that trades time against time or memory, and its formulas.

Work is counted in float32 multiply-adds. What differs between devices is in their `Tuning`.
These figures change the time taken, and the answer only within the tolerance.
"""

import math
from typing import Protocol

import numpy as np

from ..._backends.types import GRAIN, STORED_COST, Tuning
from ..._kernels.gram import Values

# Precision and duplicates

SMALL = 2048
"""Up to this many rows, float32, merging duplicates and a pilot do not repay their preparation.
In a search, which prepares once for many solves, float32 does so from half as many."""

HOPELESS = 30.0
"""The expected error of the scores, in tolerances, over which float32 is no use even as a start."""

LONE_COEFFICIENT = 4.0
"""About the most that a row needs, in units, if no other is near it."""

MOST_DECADES = 10
"""How far from 1 a problem's unit may be, for the squares of its gradients to suit float32."""

MANY_DUPLICATES, WIDEST_DUPLICATES = 0.1, 512
"""The share of duplicates that repays merging, and the widest rows in which to look."""

# Working sets

LARGEST_SET = 960
"""Larger sets gain nothing unless they take everything. Rows of 1,024 would collide in caches."""

ROWS_IN_A_STEP = 12
"""The kernel rows that an outer step computes anyway, at the least."""

WHOLE_SET_FACTOR, WHOLE_ACTIVE_FACTOR = 5, 8
"""A set that takes a whole problem needs only one block, so it may be this much larger. The second
is for an active set, of whose block far more is used."""

FETCH_BELOW, MANY_PROBLEMS = 60, 8
"""The cost of a value under which a whole problem computes only the rows that it moves. A lone row
is bound by reading the others, so wide rows are quicker in a block. It is twice as much for so many
problems, which keep all threads busy and would get small working sets."""

FETCH_IF_UNDER = 0.25
"""So does any batch whose values all cost under this share of an outer step's fixed cost."""

ROWS_TO_ONE_FETCHED = 8
"""About how many rows a class pair has for each that it moves."""

REDUCTION = 0.2
"""A subproblem ends at this share of its first violation: going further is soon undone."""

RELAXATION = 1.3
"""A pair update goes this many times as far as the pair's optimum, as in over-relaxation. That
saves a tenth to a fifth of them."""

TINY = 256
"""A whole problem of up to so many slots takes exact steps, which often end on the very optimum."""

NEIGHBOURHOODS = 5
"""How many of them follow a global set, in a problem that has many free variables and is stiff."""

MANY_FREE, STIFF = 0.65, 0.7
"""The free share of a global set, and its pair updates for each variable moved, that show that."""

NEIGHBOURHOOD_REDUCTION = 0.03
"""`REDUCTION` for a neighbourhood, whose work the other sets undo much less."""

SWEEPS = 4
"""About how many times its rows a problem's working sets add up to, unless one takes it whole."""

CACHE_PLANNING = 250
"""What a cache costs a fit for each step that a burst loses by it, in fixed costs of an outer step.
The host must plan every one of a cached fit's hundreds of steps."""

STAY_OUTSIDE = 0.7
"""Of the rows outside a regression's tube at the start, the share that become support vectors."""

MUCH_SUPPORT = 0.6
"""The share of the rows whose kernel rows, a few at a time, cost more than the whole matrix.
About half as many would do, if memory cost nothing to touch for the first time."""

BYTES_PER_SLOT = 160
"""What a step on a whole problem reads and writes for each slot, besides kernel values."""

BYTES_PER_VARIABLE = 400
"""Solver state, with its shrunk copies and temporaries."""

LONGEST_BURST = 1000
"""The most work between two waits, in fixed costs of an outer step. Ctrl-C and `max_time` wait."""

MARGIN_STEPS, MARGIN_STEPS_PER_ROW = 100_000, 300
"""The pair updates that ν-SVC gets to resolve a thin margin, once it has met LIBSVM's rule."""

# The pilot

PILOT_PROBLEMS = 8
"""The most problems that it samples."""

PILOT_SEEN, PILOT_UNSEEN = 1 / 16, 1 / 32
"""The shares of their positions that it trains on, and that it is judged on."""

PILOT_TOL, PILOT_STEPS = 0.02, 2
"""Its tolerance, and the most pair updates for each position."""

# Time limits

AMPLE = 30
"""Passes over a problem's whole kernel matrix. A fit that has time for so many needs no samples."""

FIRST_SAMPLE, SAMPLE_GROWTH = 256, 3
"""The rows in the first sample, and the factor from each to the next."""

HURRIED_SET = 64
"""The slots in a working set, once a step has overrun its sub-batch's share of the time."""

# Shrinking

SCREEN_EVERY = 60
"""Moves between counts of the active set. A count costs as much as a few moves."""

SHRINK_BELOW = 0.7
"""The share of a batch that its active set must fall under for the rest to be set aside."""

ROOMY, ROUGHLY = 3, 100
"""A warm start's active set with under ROOMY positions for each support vector nearly always
misses some. They would undo fine work, so it is solved only to ROUGHLY tolerances."""

# Sharing between folds

NEAR_BYTES = 32 << 20
"""A stored matrix of this size stays in a device's cache. Reading it then beats computing even the
cheapest values, and folds gain nothing by sharing."""

WEIGHING_COST = 2.5
"""What one more column of weights adds to each kernel value of a product."""

# The linear kernel

FEWEST_NEWTON_STEPS = 200
"""Under a lower `max_iter` SMO is taken, since its unfinished solutions are the better models."""


class Shape(Protocol):
    """What the cost model needs to know of a batch. See `Problems`."""

    @property
    def counts(self) -> np.ndarray: ...
    @property
    def longest(self) -> int: ...
    @property
    def sides(self) -> int: ...
    @property
    def constraints(self) -> int: ...
    @property
    def folds(self) -> int: ...


def whole_set(shape: Shape) -> int:
    """The slots in a working set that takes any one problem whole."""
    return shape.longest * shape.sides * shape.constraints


def takes_whole(shape: Shape, size: int) -> bool:
    """Whether working sets of this size hold all of their problems."""
    return whole_set(shape) <= size


def block_bytes(shape: Shape, tuning: Tuning) -> int:
    """The memory for working sets' blocks: enough for the largest, and no more than for all."""
    largest = 8 * min(whole_set(shape) + 2 * GRAIN, tuning.largest_set) ** 2
    return max(min(largest * len(shape.counts), tuning.block_bytes), largest)


def fetches_rows(shape: Shape, values: Values, tuning: Tuning) -> bool:
    """Whether whole problems get their kernel values a row at a time, and not as blocks."""
    if values.cost is None or not values.by_row:
        return values.by_row
    problems = len(shape.counts)
    if problems * whole_set(shape) ** 2 * values.cost < FETCH_IF_UNDER * tuning.step_cost:
        return True
    return shape.folds == 1 and values.cost < FETCH_BELOW * (2 if problems >= MANY_PROBLEMS else 1)


def set_size(
    shape: Shape, values: Values, tuning: Tuning, block_bytes: float, active: bool = False
) -> int:
    """The slots in each working set.

    Larger sets need fewer outer steps and fewer moves, but their blocks cost size² values. So a
    block may cost what an outer step costs anyway: its share of the fixed cost, and a few rows.
    Of stored values a subproblem need read only the rows that it moves, so it may as well be whole.
    """
    counts, grain = shape.counts, GRAIN * shape.constraints

    def worth(blocks: int) -> float:
        in_a_step = ROWS_IN_A_STEP * int(counts.sum()) / len(counts)
        count = tuning.step_cost / (blocks * (values.cost or STORED_COST)) + in_a_step
        return min(math.sqrt(count) * shape.constraints, LARGEST_SET)

    size: float = (whole := whole_set(shape))
    keeps_rows = values.cost is None or 4 * whole**2 <= block_bytes  # or else computes them again
    if not (whole <= tuning.largest_set and keeps_rows and fetches_rows(shape, values, tuning)):
        part = worth(len(counts))
        fits = whole <= max(min(math.sqrt(block_bytes / 8), tuning.largest_set), part)
        factor = WHOLE_ACTIVE_FACTOR if active else WHOLE_SET_FACTOR
        size = whole if fits and whole <= factor * worth(len(counts) // shape.folds) else part
    return int(-(-size // grain) * grain)


def relaxation(shape: Shape, whole: bool) -> float:
    """See `RELAXATION`."""
    return 1.0 if whole and whole_set(shape) <= TINY else RELAXATION


def burst_length(planned: int, row_cost: float, tuning: Tuning) -> int:
    """The outer steps between two waits, when a move in each problem costs `row_cost` in all."""
    return min(int(LONGEST_BURST * tuning.step_cost / (row_cost * LARGEST_SET)), planned)


def margin_steps(shape: Shape, solver: str) -> int:
    """See `MARGIN_STEPS`. A step of projected gradient moves all rows."""
    rows = shape.longest
    return MARGIN_STEPS // 10 if solver == "pg" else MARGIN_STEPS + MARGIN_STEPS_PER_ROW * rows
