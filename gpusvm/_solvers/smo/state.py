"""A `DualState` on one device. It keeps the gradient as scores Kb, without the linear term."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._backends.types import Array, Report, WorkingSets
from ..._kernels.gram import Gram, Hint
from ..._kernels.jobs import product_jobs, ranges
from ..plan import costs
from .batch import Batch
from .burst import Burst, Goals, Outcome
from .cells import CellSteps
from .protocol import DualState
from .sharing import Sources, share
from .working_set import Subproblems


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
        self._stiff = False  # whether subproblems have run long; see `_run_alone`

    @cached_property
    def subproblems(self) -> Subproblems:
        return Subproblems(self.batch, self.gram, self.block_bytes, self.size)

    @cached_property
    def cell_steps(self) -> CellSteps:
        return CellSteps(self.batch, self.gram)

    @property
    def waits_each_step(self) -> bool:
        return self.batch.backend.tuning.cheap_waits or self._needs_moves or self.gram.uses_host

    @property
    def _needs_moves(self) -> bool:
        """The cache and shared products are planned on the host."""
        return self.gram.wants_hints or self.batch.copies > 1

    @property
    def _row_cost(self) -> float:
        return float(self.batch.offsets[-1] * self.gram.cost)

    @property
    def can_gain_by_shrinking(self) -> bool:
        worthwhile = self._row_cost > self.batch.backend.tuning.shrink_above
        return worthwhile and not self.subproblems.whole

    def run(self, outer_step: Callable[[DualState, Burst], None], goals: Goals) -> Outcome:
        backend, longest = self.batch.backend, 1
        if not (self.subproblems.whole or self.waits_each_step):
            longest = costs.burst_length(self._row_cost, backend.tuning)
            if self.gram.decays and costs.suits_cells(self.batch, self.gram.cost, backend.tuning):
                return self._run_alone(outer_step, goals, longest)
        burst = Burst(self.batch, goals, longest)
        backend.repeat(partial(outer_step, self, burst), burst.length)
        return burst.read()[0]

    def _run_alone(
        self, outer_step: Callable[[DualState, Burst], None], goals: Goals, longest: int
    ) -> Outcome:
        """A lone problem's subproblems are kept short. Once most are cut off, cells join them."""
        rounds = costs.cell_rounds(longest, int(goals.steps[0])) if self._stiff else 0
        burst = Burst(self.batch, goals, rounds or longest, costs.CHAIN)
        repeat = self.batch.backend.repeat

        def round_of_steps() -> None:
            if rounds:
                repeat(partial(self.cell_steps.step, burst), costs.CELL_STEPS)
            outer_step(self, burst)  # Last, as it alone reports on the whole problem.

        repeat(round_of_steps, burst.length)
        outcome = burst.read()[0]
        steps = int(outcome.report[0, Report.STEPS])
        self._stiff |= steps > costs.LONG * costs.CHAIN * burst.length
        return outcome

    def select_working_sets(self, burst: Burst) -> WorkingSets:
        sets = self.subproblems.select(burst.problems)
        if burst.moving and self.batch.backend.tuning.cheap_waits:
            return self.subproblems.localised(sets, burst.problems)
        return sets

    def solve_subproblems(self, sets: WorkingSets, burst: Burst) -> WorkingSets:
        if burst.moving:
            sets = self.subproblems.with_blocks(sets, burst.problems)
        self.subproblems.solve(sets, burst.requests(sets.members.shape[1]), burst.report)
        return sets

    def update_gradient(self, moves: WorkingSets, burst: Burst) -> None:
        batch, problems, size, hint = self.batch, burst.problems, moves.members.shape[1], None
        moved, on_host = np.full(len(problems), size * burst.moving), list[np.ndarray]()
        if self.waits_each_step and burst.moving:  # Otherwise the product skips the zeros itself.
            lists = (moves.moved_rows, moves.moved_by) if self._needs_moves else ()
            outcome, on_host = burst.read(*lists)
            moved = outcome.report[:, Report.MOVED].astype(int)
            self.subproblems.alternation.note(outcome.report)
        if not moved.any():
            return
        (rows, scores, *_), reshape = batch.variables, batch.backend.xp.reshape
        jobs = product_jobs(batch.offsets[problems], self.counts[problems], problems * size, moved)
        if on_host:
            slots = ranges(problems * size, moved)
            sources = Sources(slots // size, *(array.ravel()[slots] for array in on_host))
            if shared := share(self.gram, batch.offsets, batch.copies, sources, jobs):
                batch.add_shared_products(self.gram, *shared, scores)
                return
            hint = Hint(on_host[0].ravel(), batch.parts[problems])
        terms = reshape(moves.moved_rows, (-1,)), reshape(moves.moved_by, (1, -1))
        self.gram.add_products(rows, *terms, jobs, scores, hint)

    def active_set(self, problems: np.ndarray, extremes: np.ndarray) -> Array:
        return self.batch.pooled(self.batch.screen(problems, extremes)[0])

    def work_owed(self) -> float:
        if (outer := self._outer) is None:
            return 0.0
        moved = int(self.batch.backend.xp.count_nonzero(self.batch.dual_coef != outer.scored))
        return outer.owed() + moved * outer.set_aside * self.gram.product_cost

    @contextmanager
    def shrunk(
        self,
        active: Array,
        extremes: np.ndarray | None = None,
        *,
        gram: Gram | None = None,
        scored: Array | None = None,
    ) -> Iterator["DeviceState"]:
        """The smaller state may have another `gram`.

        `scored` is the coefficients that the other positions' scores belong to, if not the
        present ones.
        """
        batch = self.batch
        kept, scored = batch.where(active), batch.dual_coef if scored is None else scored
        part = batch.restrict(kept)
        if extremes is not None and batch.tube:
            low, high = extremes[kept.counts > 0, 0].T
            if (abs(high - low) < costs.ONE_SIDED * batch.tube).all():
                part = part.one_sided((low + high) / 2)
        smaller = DeviceState(part, gram or self.gram, self.block_bytes)
        set_aside = (batch.offsets[-1] - part.offsets[-1]) / len(batch)
        set_aside += self._outer.set_aside if self._outer else 0.0
        seen = batch.backend.xp.take(scored, kept.positions)
        smaller._outer = _Outer(cache(self.work_owed), set_aside, seen)
        smaller._stiff = self._stiff
        yield smaller
        self._stiff = smaller._stiff
        batch.absorb(part, kept)
        batch.add_products(self.gram, batch.dual_coef - scored, ~active)
