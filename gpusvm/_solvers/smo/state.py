"""A `DualState` on one device. It keeps the gradient as scores Kb, without the linear term."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ..._backends.types import Array, Report, WorkingSets
from ..._kernels.gram import Gram, Hint
from ..._kernels.jobs import product_jobs, ranges
from .batch import Batch
from .protocol import Goals, Step
from .sharing import Sources, share
from .working_set import Subproblems

STEPS_PER_SLOT = 100
"""Caps a subproblem, so that Ctrl-C and the stall watch get their turn."""


class _Outer(NamedTuple):
    """What a shrunk state knows of the states around it."""

    owed: Callable[[], float]  # by those, for their own moves
    set_aside: float  # their positions that are not in this one, for an average problem
    scored: Array  # this state's coefficients, as those last saw them


class DeviceState:
    """A batch with its kernel matrix. See `DualState` for the contract of each method."""

    def __init__(self, batch: Batch, gram: Gram, block_bytes: float, size: int = 0) -> None:
        self.batch, self.gram, self.block_bytes, self.size = batch, gram, block_bytes, size
        self.numbers, self.counts, self.groups = batch.numbers, batch.counts, batch.groups
        self._outer: _Outer | None = None

    @cached_property
    def subproblems(self) -> Subproblems:
        return Subproblems(self.batch, self.gram, self.block_bytes, self.size)

    @property
    def fits_working_sets(self) -> bool:
        return not len(self.batch) or self.subproblems.whole

    def select_working_sets(self, problems: np.ndarray) -> WorkingSets:
        return self.subproblems.select(problems)

    def solve_subproblems(self, sets: WorkingSets, goals: Goals) -> Step:
        batch, backend, problems = self.batch, self.batch.backend, goals.problems
        active = backend.xp.empty(0)
        if goals.screen_by is not None:
            _, active = batch.screen(problems, goals.screen_by)
        if moving := goals.steps.any():
            sets = self.subproblems.with_blocks(sets, problems)
        steps = np.minimum(goals.steps, STEPS_PER_SLOT * sets.members.shape[1])
        report = self.subproblems.solve(sets, batch.requests(problems, steps=steps, tol=goals.tol))

        # The cache and shared products need the moves on the host. All comes in one wait.
        wanted = moving and (self.gram.wants_hints or batch.copies > 1)
        moves = (sets.moved_rows, sets.moved_by) if wanted else ()
        report, active, *moves_on_host = backend.download(report, active, *moves)
        return Step(problems, report, active, sets, moves_on_host)

    def update_gradient(self, step: Step) -> None:
        if not (moved := step.report[:, Report.MOVED].astype(int)).any():
            return
        batch, problems, size, hint = self.batch, step.problems, step.sets.members.shape[1], None
        (rows, scores, *_), reshape = batch.variables, batch.backend.xp.reshape
        jobs = product_jobs(batch.offsets[problems], self.counts[problems], problems * size, moved)
        if step.moves:
            slots = ranges(problems * size, moved)
            sources = Sources(slots // size, *(array.ravel()[slots] for array in step.moves))
            if shared := share(self.gram, batch.offsets, batch.copies, sources, jobs):
                batch.add_shared_products(self.gram, *shared, scores)
                return
            hint = Hint(step.moves[0].ravel(), batch.parts[problems])
        terms = reshape(step.sets.moved_rows, (-1,)), reshape(step.sets.moved_by, (1, -1))
        self.gram.add_products(rows, *terms, jobs, scores, hint)

    def count_active(self, problems: np.ndarray, extremes: np.ndarray) -> np.ndarray:
        return self.batch.backend.download(self.batch.screen(problems, extremes)[1])[0]

    def active_set(self, problems: np.ndarray, extremes: np.ndarray) -> Array:
        return self.batch.pooled(self.batch.screen(problems, extremes)[0])

    def work_owed(self) -> float:
        if (outer := self._outer) is None:
            return 0.0
        moved = int(self.batch.backend.xp.count_nonzero(self.batch.dual_coef != outer.scored))
        return outer.owed() + moved * outer.set_aside * self.gram.product_cost

    @contextmanager
    def shrunk(
        self, active: Array, *, gram: Gram | None = None, scored: Array | None = None
    ) -> Iterator["DeviceState"]:
        """The smaller state may have another `gram`.

        `scored` is the coefficients that the other positions' scores belong to, if not the
        present ones.
        """
        batch = self.batch
        kept, scored = batch.where(active), batch.dual_coef if scored is None else scored
        part = batch.restrict(kept)
        smaller = DeviceState(part, gram or self.gram, self.block_bytes)
        set_aside = (batch.offsets[-1] - part.offsets[-1]) / len(batch)
        set_aside += self._outer.set_aside if self._outer else 0.0
        seen = batch.backend.xp.take(scored, kept.positions)
        smaller._outer = _Outer(cache(self.work_owed), set_aside, seen)
        yield smaller
        batch.absorb(part, kept)
        batch.add_products(self.gram, batch.dual_coef - scored, ~active)
