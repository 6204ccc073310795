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
from ..plan.planner import Plan
from .batch import Batch
from .burst import Burst, Goals, Outcome
from .folds import Sources, share
from .protocol import DualState
from .working_set import Subproblems


class _Outer(NamedTuple):
    """What a shrunk state knows of the states around it."""

    owed: Callable[[], float]  # by those, for their own moves
    set_aside: float  # their positions that are not in this one, for an average problem
    scored: Array  # this state's coefficients, as those last saw them


class DeviceState:
    """A batch with its kernel matrix. See `DualState` for the contract of each method."""

    def __init__(self, batch: Batch, gram: Gram, plan: Plan, size: int = 0) -> None:
        """`size` is that of the working sets, if the cost model is not to choose it."""
        self.batch, self.gram, self.plan, self.size = batch, gram, plan, size
        self.numbers, self.counts, self.constraints = batch.numbers, batch.counts, batch.constraints
        self._outer: _Outer | None = None

    @cached_property
    def subproblems(self) -> Subproblems:
        return Subproblems(self.batch, self.gram, self.plan, self.size)

    @property
    def _needs_moves(self) -> bool:
        """The cache and shared products are planned on the host."""
        return self.gram.wants_hints or self.batch.folds > 1

    @property
    def _row_cost(self) -> float:
        return float(self.batch.offsets[-1] * self.gram.cost)

    @property
    def can_gain_by_shrinking(self) -> bool:
        worthwhile = self._row_cost > self.batch.backend.tuning.shrink_above
        return worthwhile and not self.subproblems.whole

    def run(self, outer_step: Callable[[DualState, Burst], None], goals: Goals) -> Outcome:
        backend, subproblems = self.batch.backend, self.subproblems
        longest = costs.burst_length(self.plan.burst, self._row_cost, backend.tuning)
        if subproblems.whole or subproblems.alternation.needs_host:
            longest = 1
        burst = Burst(self.batch, goals, longest)
        backend.repeat(partial(outer_step, self, burst), burst.length)
        outcome, _ = burst.read()
        if burst.moving:
            subproblems.alternation.note(outcome)
        return outcome

    def select_working_sets(self, burst: Burst) -> WorkingSets:
        sets = self.subproblems.select(burst.problems)
        return self.subproblems.localised(sets, burst.problems) if burst.moving else sets

    def solve_subproblems(self, sets: WorkingSets, burst: Burst) -> WorkingSets:
        if burst.moving:
            self.subproblems.write_blocks(sets, burst.problems)
        self.subproblems.solve(sets, burst.requests(sets.members.shape[1]), burst.report)
        return sets

    def update_gradient(self, moves: WorkingSets, burst: Burst) -> None:
        batch, problems, size, hint = self.batch, burst.problems, moves.members.shape[1], None
        moved, on_host = np.full(len(problems), size * burst.moving), list[np.ndarray]()
        if burst.length == 1 and burst.moving:  # Otherwise the product skips the zeros itself.
            lists = (moves.moved_rows, moves.moved_by) if self._needs_moves else ()
            outcome, on_host = burst.read(*lists)
            moved = outcome.report[:, Report.MOVED].astype(int)
        if not moved.any():
            return
        (rows, scores, *_), reshape = batch.variables, batch.backend.xp.reshape
        jobs = product_jobs(batch.offsets[problems], self.counts[problems], problems * size, moved)
        if on_host:
            slots = ranges(problems * size, moved)
            sources = Sources(slots // size, *(array.ravel()[slots] for array in on_host))
            if shared := share(self.gram, batch.offsets, batch.folds, sources, jobs):
                batch.add_shared_products(self.gram, *shared, scores)
                return
            hint = Hint(on_host[0].ravel(), batch.parts[problems])
        terms = reshape(moves.moved_rows, (-1,)), reshape(moves.moved_by, (1, -1))
        self.gram.add_products(rows, *terms, jobs, scores, hint)

    def active_set(self, problems: np.ndarray, extremes: np.ndarray) -> Array:
        return self.batch.screen(problems, extremes)[0]

    def work_owed(self) -> float:
        if (outer := self._outer) is None:
            return 0.0
        moved = int(self.batch.backend.xp.count_nonzero(self.batch.dual_coef != outer.scored))
        return outer.owed() + moved * outer.set_aside * self.gram.product_cost

    @contextmanager
    def shrunk(
        self,
        active: Array,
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
        smaller = DeviceState(part, gram or self.gram, self.plan)
        set_aside = (batch.offsets[-1] - part.offsets[-1]) / len(batch)
        set_aside += self._outer.set_aside if self._outer else 0.0
        seen = batch.backend.xp.take(scored, kept.positions)
        smaller._outer = _Outer(cache(self.work_owed), set_aside, seen)
        yield smaller
        batch.absorb(part, kept)
        batch.add_products(self.gram, batch.dual_coef - scored, ~active)
