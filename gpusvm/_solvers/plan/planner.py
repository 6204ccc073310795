"""Every choice that is made before a solve, each with its reason. `verbose=2` prints them.

What follows from the errors that a solve turns out to have is in `checks/precision.py`. The share
of memory that kernel values may take is `TrainingSet.budget`.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from ..._backends.types import DType
from ..._kernels.cache import CachedGram
from ..._kernels.formulas import Formula, Linear
from ..._kernels.gram import STORED_VALUES, Gram
from ..._kernels.training import OVERFLOW, FeatureSet, Storage, TrainingSet
from ..clock import Clock
from ..problem.problems import Problems
from ..progress import Observer
from . import costs
from .linear_kernel import newton_work, smo_over_newton, trial_steps


@dataclass(frozen=True)
class Settings:
    """What the caller asks for. The first five names are the estimators'."""

    tol: float
    max_iter: int = -1
    solver: str = "auto"
    precision: str = "auto"
    shrinking: bool = True
    solves: int = 1  # how many batches like the first will be solved
    observer: Observer | None = None
    announce: Callable[["Plan"], None] | None = None
    clock: Clock = field(default_factory=Clock)


class Method(Enum):
    """How a batch is solved."""

    SMO = "SMO"
    GRADIENT = "projected gradient"
    LINEAR = "Newton's method on the weights"


@dataclass(frozen=True)
class Plan:
    """How one batch is to be solved."""

    dtype: DType  # of kernel values
    method: Method
    reasons: dict[str, str]
    storage: Storage = Storage.NONE
    neighbourhoods: int = 0  # the local working sets that follow a global one, if that is stiff
    folds_share: bool = False  # whether problems with the same rows share blocks and products
    fetches_rows: bool = False  # whether whole problems get kernel rows as needed, and no blocks
    trial_steps: int = 0  # that SMO gets before Newton's method

    # Sizes, which follow from the device's `Tuning`
    capacity: int = 0  # the kernel values that may be stored
    set_size: int = 0  # before shrinking; an active set gets `costs.set_size` of its own shape
    block_bytes: int = sys.maxsize  # for the blocks that exist at a time
    sub_batch: int = 0  # the problems that advance together
    burst: int = 1  # the most outer steps between two waits for the device

    def sub_batches(self, problems: int) -> Iterator[tuple[int, int]]:
        return pairwise([*range(0, problems, self.sub_batch), problems])

    def __str__(self) -> str:
        choices = {
            "precision": np.dtype(self.dtype).name,
            "method": self.method.value,
            "kernel values": self.storage.value,
            "working set": f"up to {self.set_size} variables",
            "local sets": f"{self.neighbourhoods} after each stiff global one",
            "outer steps": f"up to {self.burst} between waits",
            "problems": f"{self.sub_batch} at a time",
        }
        return "\n".join(f"{what}: {choices[what]}, as {why}" for what, why in self.reasons.items())


Pilot: TypeAlias = Callable[[Plan, Gram, Problems], float]
"""`pilot_loss` of smo/pilot.py. It needs the solver, which is a layer above this one."""


def rows_to_merge(data: TrainingSet) -> np.ndarray | None:
    """`FeatureSet.duplicates`, if enough rows repeat. Plans are made for the merged problems."""
    if not isinstance(data, FeatureSet) or data.size <= costs.SMALL:
        return None
    if data.matrix.shape[1] > costs.WIDEST_DUPLICATES:
        return None
    many = costs.MANY_DUPLICATES * data.size
    return (
        data.duplicates if data.most_duplicates >= many and data.duplicate_count >= many else None
    )


def make_plan(
    data: TrainingSet, p: Problems, settings: Settings, last: Plan | None, pilot: Pilot
) -> Plan:
    """Plan a batch. Kernel values that the `last` plan stored are kept, if they are of use."""
    why, tuning = {}, data.backend.tuning
    method, reason = _method(data, p, settings)
    dtype, why["precision"] = _precision(data, p, settings, method)
    why["method"] = reason
    if method is Method.GRADIENT:
        return Plan(dtype, method, why)

    gram = data.gram(dtype)
    block_bytes = data.budget(costs.block_bytes(p, tuning))
    if last is not None and last.dtype == dtype:
        storage, capacity, why["kernel values"] = last.storage, last.capacity, "in the last batch"
    elif method is Method.LINEAR:
        storage, capacity, why["kernel values"] = Storage.NONE, 0, "the weights stand for them"
    else:
        size = costs.set_size(p, gram.values, tuning, block_bytes)  # if nothing were stored
        loss = partial(pilot, Plan(dtype, method, {}, block_bytes=block_bytes), gram, p)
        storage, capacity, why["kernel values"] = _storage(data, p, dtype, size, settings, loss)
    values = STORED_VALUES if storage is Storage.MATRIX else gram.values
    values = values._replace(by_row=False) if storage is Storage.CACHE else values
    size = costs.set_size(p, values, tuning, block_bytes)
    whole = costs.takes_whole(p, size)
    fetches_rows = whole and costs.fetches_rows(p, values, tuning)
    sub_batch, crowding = _sub_batch(data, p, size, dtype, storage, fetches_rows, settings.clock)
    why["working set"] = "a whole problem fits" if whole else "more would cost more than they save"
    if fetches_rows:
        why["working set"] += ", and needs only the rows that it moves"
    neighbourhoods, why["local sets"] = _neighbourhoods(gram, p, whole)
    is_near = storage is Storage.MATRIX and capacity * gram.dtype.itemsize <= costs.NEAR_BYTES
    folds_share = not is_near and p.folds > 1
    burst, why["outer steps"] = _burst(gram, storage, folds_share)
    if len(p) > 1:
        why["problems"] = crowding
    return Plan(
        dtype=dtype,
        method=method,
        reasons=why,
        storage=storage,
        neighbourhoods=neighbourhoods,
        folds_share=folds_share,
        fetches_rows=fetches_rows,
        trial_steps=trial_steps(data, p) if method is Method.LINEAR else 0,
        capacity=capacity,
        set_size=size,
        block_bytes=block_bytes,
        sub_batch=sub_batch,
        burst=burst,
    )


def _neighbourhoods(gram: Gram, p: Problems, whole: bool) -> tuple[int, str]:
    if whole:
        return 0, "the global one is the whole problem"
    if not gram.decays:
        return 0, "the kernel does not tell which rows are near"
    if p.constraints > 1:
        return 0, "there are two equality constraints"
    return costs.NEIGHBOURHOODS, "the kernel decays"


def _burst(gram: Gram, storage: Storage, folds_share: bool) -> tuple[int, str]:
    if gram.uses_host or storage is Storage.CACHE or folds_share:
        return 1, "the host lays out each product"
    return gram.backend.tuning.steps_per_wait, "that is what a wait costs this device"


def _precision(
    data: TrainingSet, p: Problems, settings: Settings, method: Method
) -> tuple[DType, str]:
    """Float32 is at least twice as fast. Its error is estimated here; the audit measures it."""
    if not isinstance(data.kernel, Formula):
        return np.float64, "the values are the caller's"
    if settings.precision == "float64":
        return np.float64, "asked for, by the caller or after the audit"
    if settings.precision == "float32":
        if data.rounding is None:
            raise ValueError(OVERFLOW + ' They would fit with precision="float64".')
        return np.float32, "asked for"
    if method is not Method.SMO:
        return np.float64, f"{method.value} cannot refine"
    if data.size <= (small := costs.SMALL // min(settings.solves, 2)):
        return np.float64, f"there are at most {small} rows"
    if data.rounding is None or np.abs(np.log10(p.unit)).max() > costs.MOST_DECADES:
        return np.float64, "float32 would overflow"
    # Errors of many terms add like a random walk. A long row errs more, but seldom needs all of C.
    bound = p.largest_bound_in_units
    walk = data.rounding.typical * p.longest**0.5 * bound
    error = max(walk, data.rounding.worst * min(bound, costs.LONE_COEFFICIENT)) / settings.tol
    dtype = np.float32 if error < costs.HOPELESS else np.float64
    return dtype, f"float32 errs by about {error:.2g} tol; up to {costs.HOPELESS:g} can be mended"


def _method(data: TrainingSet, p: Problems, settings: Settings) -> tuple[Method, str]:
    """Under the linear kernel, SMO crawls on many rows, on unscaled ones, and at a large C."""
    if settings.solver != "auto":
        return Method.GRADIENT if settings.solver == "pg" else Method.SMO, "asked for"
    if not isinstance(data, FeatureSet) or not isinstance(data.kernel, Linear):
        return Method.SMO, "the kernel is not linear"
    if np.isinf(p.largest_bound):
        return Method.SMO, "C is infinite"
    if 0 <= settings.max_iter < costs.FEWEST_NEWTON_STEPS:
        return Method.SMO, "max_iter is too low for Newton's method"
    if not settings.clock.affords(newton_work(data, p) / 4):
        return Method.SMO, "time is too short for Newton's method"
    ratio = smo_over_newton(data, p)
    reason = f"SMO should take about {ratio:.2g} times as long as Newton's method"
    return Method.LINEAR if ratio > 1 else Method.SMO, reason


def _storage(
    data: TrainingSet,
    p: Problems,
    dtype: DType,
    size: int,
    settings: Settings,
    pilot_loss: Callable[[], float],
) -> tuple[Storage, int, str]:
    """Values are stored if they cost more to compute than to read, and are needed again."""
    if not isinstance(data, FeatureSet):
        return Storage.NONE, 0, "they are the caller's"
    tuning, itemsize = data.backend.tuning, np.dtype(dtype).itemsize
    matrix_bytes = data.size**2 * itemsize
    is_near = matrix_bytes <= costs.NEAR_BYTES
    if is_near and settings.solves > 1 and data.budget(matrix_bytes) == matrix_bytes:
        return Storage.MATRIX, data.size**2, "it is small, and serves many solves"
    if (cost := data.gram(dtype).cost) < (reading := tuning.cache_above):
        return Storage.NONE, 0, f"each is {cost:.0f} multiply-adds; storing pays from {reading:g}"

    many_steps = not costs.takes_whole(p, size)
    blocks = costs.SWEEPS * len(p.rows) / size if many_steps else len(p) / p.folds
    lost_steps = tuning.steps_per_wait - 1 if many_steps else 0
    planning = costs.CACHE_PLANNING * tuning.step_cost * lost_steps
    rows = _outside_the_tube(p) * data.size if p.sides == 2 and many_steps else 0
    worthwhile = settings.solves * blocks * size**2 + rows + planning / cost > data.size**2 / 2
    # However late it is, each problem gets a step. In many class pairs those outweigh the matrix.
    unavoidable = len(p.rows) / p.folds * min(size, costs.HURRIED_SET)
    affordable = unavoidable > data.size**2 / 2 or settings.clock.affords(data.size**2 * cost)
    may_need_rows = many_steps and p.sides == 1 and data.size > costs.SMALL
    if (worthwhile or may_need_rows) and affordable and data.budget(matrix_bytes) == matrix_bytes:
        if worthwhile:
            rival = "planning a cache" if planning else "computing values as they are needed"
            return Storage.MATRIX, data.size**2, f"{rival} would cost more"
        if _has_much_support(p, data.size, settings.max_iter, pilot_loss):
            return Storage.MATRIX, data.size**2, "many rows will be support vectors"
    if not many_steps and settings.solves == 1:
        return Storage.NONE, 0, "each is needed once"
    capacity = CachedGram.capacity_within(data.budget(2 * matrix_bytes), p.partition, itemsize)
    if capacity <= 0:
        return Storage.NONE, 0, "there is no memory to spare"
    return Storage.CACHE, capacity, f"they are costly; up to {capacity * itemsize >> 20} MB"


def _has_much_support(p: Problems, size: int, max_iter: int, loss: Callable[[], float]) -> bool:
    """Whether many of the data's `size` rows will be support vectors.

    The start shows their share in a ν model or a warm fit. Otherwise a pilot's `loss` is about it.
    """
    (movable,) = p.lower < p.upper  # Weightless rows and merged duplicates are in the matrix too.
    distinct = int(np.count_nonzero(np.bincount(p.rows[movable])))
    needed = costs.MUCH_SUPPORT * size / max(distinct, 1)  # as a share of the movable positions
    if support := np.count_nonzero(p.start):
        return bool(support > needed * np.count_nonzero(movable))
    most = 1.0 if max_iter < 0 else min(2 * max_iter / p.longest, 1.0)
    return bool(most > needed and loss() > needed)


def _outside_the_tube(p: Problems) -> float:
    """The support vectors to expect of a regression, from the rows that a constant would miss."""
    above, below = p.linear[:, p.span(0, 1)]
    level = np.median(above + below) / 2
    return costs.STAY_OUTSIDE * np.count_nonzero((above < level) | (below > level))


def _sub_batch(
    data: TrainingSet,
    p: Problems,
    size: int,
    dtype: DType,
    storage: Storage,
    fetches_rows: bool,
    clock: Clock,
) -> tuple[int, str]:
    """As many problems advance together as keep the device's caches of use, and fit its memory."""
    tuning, whole = data.backend.tuning, costs.takes_whole(p, size)
    near = size**2 * np.dtype(dtype).itemsize
    if whole:  # Folds share a block. It is used once, so it only bounds the length of a step.
        near //= costs.ROWS_TO_ONE_FETCHED if fetches_rows else p.folds
        near = near if clock.may_stop else costs.BYTES_PER_SLOT * size
    each = costs.BYTES_PER_VARIABLE * max(p.sides * p.longest, size)
    count = max(min(tuning.sub_batch_bytes // near, len(p)), 1)
    if count > 1 and count * each > tuning.tile_bytes:
        share = 4 if storage is Storage.NONE else 8  # Stored values may take half.
        count = max(min(count, data.backend.free_bytes() // (share * each)), 1)
    if count > p.folds:
        count -= count % p.folds
    return count, "that is all of them" if count == len(p) else f"each takes {each >> 10} kB"
