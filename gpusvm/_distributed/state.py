"""A `DualState` whose scores are on the shards that hold their rows.

The coordinator has the whole batch, and its coefficients are always right. For a run of outer
steps it deals the variables out. In a step each shard proposes its share of the working sets, the
coordinator solves them, and the moved rows go to every shard. So a step is one round trip that
carries a working set's rows, however many rows there are. To shrink, it collects the scores.

Scores follow from coefficients. So if a shard is lost, they are computed again from those that
were dealt and the moves since.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import numpy as np

from .._backends.types import Array, Report, Variables, WorkingSets
from .._solvers.plan import costs
from .._solvers.smo.burst import Burst, Goals, Outcome
from .._solvers.smo.protocol import DualState
from .._solvers.smo.state import DeviceState
from . import plan, shard_state
from .kernel import ShardedGram
from .shard import stack

Reply = TypeVar("Reply")


class ShardedState:
    """The coordinator's `home` state, dealt out. `DualState` has each method's contract."""

    def __init__(self, home: DeviceState, gram: ShardedGram) -> None:
        self.home, self.batch, self.gram, self.data = home, home.batch, gram, gram.data
        self.numbers, self.counts, self.constraints = home.numbers, home.counts, home.constraints
        self.can_gain_by_shrinking, self.work_owed = home.can_gain_by_shrinking, home.work_owed
        self.positions = self.data.split(self.batch.variables.rows)  # on each shard
        self._dealt: tuple[np.ndarray, np.ndarray] | None = None  # `dual_coef` and scores, then
        self._unsent: dict[int, tuple[shard_state.Moves, np.ndarray]] = {}
        self._extremes: np.ndarray | None = None  # of all problems, at their last step

    def _deal(self) -> None:
        """Send each shard its variables. Its share of a working set follows its share of those."""
        batch, parts, grain = self.batch, {}, costs.GRAIN * self.constraints
        size = plan.set_size(self.home.subproblems.sets.members.shape[1])
        grains = size / grain / batch.offsets[-1]
        for shard, at in self.positions.items():
            rows, *others = (array.take(at, axis=-1) for array in batch.variables)
            own = Variables(self.data.local[rows], *others), at.searchsorted(batch.offsets)
            slots = grain * max(round(grains * len(at)), 1)
            parts[shard] = *own, self.constraints, slots, self.gram.dtype
        self._dealt = batch.dual_coef, batch.variables.scores.copy()
        self.data.shards.ask(shard_state.receive, parts)

    def _ask(
        self, function: Callable[..., Reply | None], *arguments: object
    ) -> dict[int, Reply] | None:
        """Send the last moves with a request. If a part was lost, bring all scores home instead."""
        assert self._dealt is not None
        requests = {shard: (self._unsent.pop(shard, None), *arguments) for shard in self.positions}
        replies = self.data.shards.ask(function, requests)
        answered = {shard: reply for shard, reply in replies.items() if reply is not None}
        if len(answered) == len(replies):
            return answered
        batch, (scored, scores), self._dealt = self.batch, self._dealt, None
        batch.variables.scores[:] = scores
        batch.add_products(self.gram, batch.dual_coef - scored, np.ones(len(scores), bool))
        return None

    def collect(self) -> None:
        """Bring the scores home."""
        if self._dealt is not None:
            for shard, scores in (self._ask(shard_state.hand_back) or {}).items():
                self.batch.variables.scores[self.positions[shard]] = scores
        self._dealt = self._extremes = None

    def run(self, outer_step: Callable[[DualState, Burst], None], goals: Goals) -> Outcome:
        if not goals.steps.any():
            self.collect()
            return self.home.run(outer_step, goals)
        # The shards count their active sets by the last step's extremes, to save a round trip.
        last = self._extremes
        self._screen_by = last[goals.problems] if goals.screen and last is not None else None
        outer_step(self, burst := Burst(self.batch, goals._replace(screen=False), 1))
        outcome, shape = burst.read()[0], (self.constraints, 2)
        self._extremes = np.zeros((len(self.batch), *shape)) if last is None else last
        self._extremes[goals.problems] = outcome.report[:, : 2 * self.constraints].reshape(
            -1, *shape
        )
        if self._screen_by is None:
            return outcome
        return outcome._replace(active=np.sum([own.active for own in self._proposals.values()], 0))

    def select_working_sets(self, burst: Burst) -> WorkingSets:
        batch, proposals = self.batch, None
        while proposals is None:
            if self._dealt is None:
                self._deal()
            proposals = self._ask(shard_state.step, burst.problems, self._screen_by)

        self._proposals, self._members, shares, total = proposals, {}, [], batch.offsets[-1]
        for shard, (own, scores, *_) in proposals.items():
            side, place = np.divmod(own, len(at := self.positions[shard]))
            batch.variables.scores[at[place[own >= 0]]] = scores
            share = np.where(own >= 0, side * total + at[place], -1)
            self._members[shard] = share[own >= 0]
            shares.append(share.reshape(len(own), self.constraints, -1))
        chosen = np.concatenate(shares, axis=2).reshape(len(burst.problems), -1)
        members = np.full((len(batch), size := chosen.shape[1]), -1)
        members[burst.problems] = chosen
        rows = batch.variables.rows[np.where(members >= 0, members, members.max()) % total]
        blocks = self.gram.workspace.blocks(len(batch), size)
        return WorkingSets(members, rows, blocks, np.empty_like(rows), np.empty(rows.shape))

    def solve_subproblems(self, sets: WorkingSets, burst: Burst) -> WorkingSets:
        batch, gram, size = self.batch, self.gram, sets.members.shape[1]
        members = np.concatenate(list(self._members.values()))
        self._rows = stack([own.rows for own in self._proposals.values()])
        gram.workspace.claim(None)
        if len(members):
            with gram.holding(batch.variables.rows[members % batch.offsets[-1]], self._rows):
                gram.write_blocks(sets.rows.ravel(), burst.problems, size, sets.blocks.ravel())
        self.home.subproblems.solve(sets, burst.requests(size), burst.report)
        return sets

    def update_gradient(self, moves: WorkingSets, burst: Burst) -> None:
        """The moves wait for the next request."""
        problems, counts = burst.problems, burst.report[:, Report.MOVED].astype(int)
        moved = np.arange(moves.members.shape[1]) < counts[:, None]
        rows = self._rows[self.gram.places(moves.moved_rows[problems][moved])]
        sent = shard_state.Moves(problems, counts, rows, moves.moved_by[problems][moved][None])
        b = self.batch.variables.coefficients.ravel()
        self._unsent = {shard: (sent, b[members]) for shard, members in self._members.items()}

    def active_set(self, problems: np.ndarray, extremes: np.ndarray) -> Array:
        self.collect()
        return self.home.active_set(problems, extremes)

    def shrunk(self, active: Array) -> AbstractContextManager[DualState]:
        self.collect()
        return self.home.shrunk(active)
