"""A `DualState` on one device. It keeps the gradient as scores Kb, without the linear term."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._backends.types import Array, WorkingSets
from ..._kernels.gram import Gram, Hint
from ..._kernels.jobs import product_jobs, ranges
from ..plan import costs
from ..plan.planner import Plan
from .batch import Batch
from .burst import Burst, Goals, Outcome
from .folds import Sources, share
from .neighbourhoods import neighbourhoods
from .protocol import DualState
from .working_set import Subproblems


class _Outer(NamedTuple):
    """What a shrunk state knows of the states around it, so that a timed fit can end in time."""

    owed: Callable[[], float]  # the work that those need to catch up with their own moves
    set_aside: float  # their positions that are not in this one, for an average problem
    scored: Array  # this state's coefficients, as those last saw them


class DeviceState:
    """A batch with its kernel matrix. See `DualState` for the contract of each method."""

    def __init__(self, batch: Batch, gram: Gram, plan: Plan, size: int = 0) -> None:
        """`size` is that of the working sets. Without it, the batch is an active set."""
        self.batch, self.gram, self.plan = batch, gram, plan
        self.size, self._fetches_rows = size, plan.fetches_rows
        if not size and len(batch):  # The plan was made for another shape.
            values, tuning = gram.values, batch.backend.tuning
            self.size = costs.set_size(batch, values, tuning, plan.block_bytes, active=True)
            self._fetches_rows = costs.fetches_rows(batch, values, tuning)
        self.is_taken_whole = costs.takes_whole(batch, self.size)
        self.numbers, self.counts, self.constraints = batch.numbers, batch.counts, batch.constraints
        self._outer: _Outer | None = None

    @cached_property
    def subproblems(self) -> Subproblems:
        return Subproblems(self.batch, self.gram, self.plan, self.size)

    @property
    def _row_cost(self) -> float:
        return float(self.batch.offsets[-1] * self.gram.cost)

    @property
    def can_gain_by_shrinking(self) -> bool:
        return not self.is_taken_whole and self._row_cost > self.batch.backend.tuning.shrink_above

    def solve_whole(self, goals: Goals) -> Outcome:
        batch, gram = self.batch, self.gram
        burst = Burst(batch, goals, 1)
        requests = burst.requests(self.size)
        if self._fetches_rows:
            given = gram.source, gram.dtype, batch.variables, requests, batch.constraints
            settings = costs.relaxation(batch, whole=True), self.plan.block_bytes
            batch.backend.solve_whole(*given, *settings, burst.report)
            return burst.read()[0]
        sets = self.subproblems.sets
        self.subproblems.move(sets, requests, burst.report)
        self.update_gradient(sets, burst)
        requests["steps"] = 0  # The extremes are found again, which needs no kernel values.
        self.subproblems.move(sets, requests, burst.report)
        return burst.read_again()

    def run(self, outer_step: Callable[[DualState, Burst], None], goals: Goals) -> Outcome:
        backend, subproblems = self.batch.backend, self.subproblems
        longest = costs.burst_length(self.plan.burst, self._row_cost, backend.tuning)
        if subproblems.alternation.needs_host:
            longest = 1
        burst = Burst(self.batch, goals, longest)
        backend.repeat(partial(outer_step, self, burst), burst.length)
        outcome, _ = burst.read()
        if burst.moving:
            subproblems.alternation.note(outcome)
        return outcome

    def select_working_sets(self, burst: Burst) -> WorkingSets:
        sets = self.subproblems.select(burst.problems)
        if burst.moving and self.subproblems.alternation.is_local(self.batch, sets, burst.problems):
            return neighbourhoods(self.batch, self.gram, sets, burst.problems)
        return sets

    def solve_subproblems(self, sets: WorkingSets, burst: Burst) -> WorkingSets:
        self.subproblems.move(sets, burst.requests(sets.members.shape[1]), burst.report)
        return sets

    def update_gradient(self, moves: WorkingSets, burst: Burst) -> None:
        if not burst.moving:
            return
        batch, problems, size = self.batch, burst.problems, moves.members.shape[1]
        if self.gram.wants_hints or batch.folds > 1:
            self._update_from_the_host(moves, burst)
        elif burst.length == 1:  # The host is about to wait anyway, and can count the moves.
            self._add_moves(moves, self._jobs(problems, size, burst.read()[0].moved))
        else:  # The product skips the zeros after the moves by itself.
            self._add_moves(moves, self._jobs(problems, size, np.full(len(problems), size)))

    def _jobs(self, problems: np.ndarray, size: int, moved: np.ndarray) -> np.ndarray:
        """Each problem's first `moved` slots, against all of its positions."""
        starts, counts = self.batch.offsets[problems], self.counts[problems]
        return product_jobs(starts, counts, problems * size, moved)

    def _add_moves(self, moves: WorkingSets, jobs: np.ndarray, hint: Hint | None = None) -> None:
        if not jobs["source_count"].any():
            return
        xp, own = self.batch.backend.xp, self.batch.variables
        sources, weights = xp.reshape(moves.moved_rows, (-1,)), xp.reshape(moves.moved_by, (1, -1))
        self.gram.add_products(own.rows, sources, weights, jobs, own.scores, hint)

    def _update_from_the_host(self, moves: WorkingSets, burst: Burst) -> None:
        """A cache must know the moved rows, and so must a product that folds share."""
        batch, problems, size = self.batch, burst.problems, moves.members.shape[1]
        outcome, (rows, changes) = burst.read(moves.moved_rows, moves.moved_by)
        jobs = self._jobs(problems, size, outcome.moved)
        slots = ranges(problems * size, outcome.moved)
        sources = Sources(slots // size, rows.ravel()[slots], changes.ravel()[slots])
        if shared := share(self.gram, batch.offsets, batch.folds, sources, jobs):
            batch.add_shared_products(self.gram, shared, batch.variables.scores)
        else:
            self._add_moves(moves, jobs, Hint(rows.ravel(), batch.classes[problems]))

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
        if scored is None:
            scored = batch.dual_coef
        kept = batch.where(active)
        smaller = DeviceState(batch.restrict(kept), gram or self.gram, self.plan)
        set_aside = (batch.offsets[-1] - kept.offsets[-1]) / len(batch)
        if self._outer is not None:
            set_aside += self._outer.set_aside
        seen = batch.backend.xp.take(scored, kept.positions)
        smaller._outer = _Outer(cache(self.work_owed), set_aside, seen)

        yield smaller

        batch.absorb(smaller.batch, kept)
        batch.add_products(self.gram, batch.dual_coef - scored, ~active)
