"""A `DualState` whose scores are on the shards that hold their rows.

The coordinator has the whole batch, and its coefficients are always right. For a run of outer
steps it sends the variables out. In a step each shard proposes its share of the working sets, the
coordinator solves them, and the moved rows go to every shard. So a step is one round trip that
carries a working set's rows, however many rows there are. To shrink, it collects the scores.

Scores follow from coefficients. So if a shard is lost, they are computed again from those that
were sent and the moves since.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from .._backends.types import GRAIN, Array, Report, Variables, WorkingSets
from .._solvers.plan import costs
from .._solvers.smo.burst import Burst, Goals, Outcome
from .._solvers.smo.protocol import DualState
from .._solvers.smo.state import DeviceState
from . import shard_state
from .kernel import ShardedGram
from .shard import Reply, stack

ENLARGEMENT = 1.5
"""A round trip adds to a step's fixed cost, so sets may be this much over `costs.LARGEST_SET`."""


class ShardedState:
    """The coordinator's `home` state, on the shards. `DualState` has each method's contract."""

    is_taken_whole = False  # The shards choose the members.

    def __init__(self, home: DeviceState, gram: ShardedGram) -> None:
        self.home, self.batch = home, home.batch
        self.gram, self.data = gram, gram.data
        self.numbers, self.counts, self.constraints = home.numbers, home.counts, home.constraints
        self.can_gain_by_shrinking = home.can_gain_by_shrinking
        self.work_owed, self.solve_whole = home.work_owed, home.solve_whole
        self.positions = self.data.split(self.batch.variables.rows)  # on each shard
        self._sent: tuple[np.ndarray, np.ndarray] | None = None  # `dual_coef` and scores, then
        self._unsent: dict[int, tuple[shard_state.Moves, np.ndarray]] = {}
        self._extremes: np.ndarray | None = None  # of all problems, at their last step

    def _send(self) -> None:
        """Send each shard its variables. Its share of a working set follows its share of those."""
        batch = self.batch
        sets = self.home.subproblems.sets
        # Here all blocks exist at once, as the plan's do.
        size = sets.members.shape[1] if len(sets.blocks) == len(batch) else self.home.plan.set_size
        if size >= costs.LARGEST_SET:
            size *= ENLARGEMENT
        grain = GRAIN * self.constraints
        grains_per_position = size / grain / batch.offsets[-1]
        requests = {}
        for shard, positions in self.positions.items():
            own = Variables(*(array.take(positions, axis=-1) for array in batch.variables))
            own = own._replace(rows=self.data.local[own.rows])
            offsets = positions.searchsorted(batch.offsets)
            slots = grain * max(round(grains_per_position * len(positions)), 1)
            requests[shard] = own, offsets, self.constraints, slots, self.gram.dtype
        self._sent = batch.dual_coef, batch.variables.scores.copy()
        self.data.shards.ask(shard_state.receive, requests)

    def _ask(
        self, function: Callable[..., Reply | None], *arguments: object
    ) -> dict[int, Reply] | None:
        """Send the last moves with a request. If a shard was lost, compute all scores instead."""
        assert self._sent is not None
        requests = {shard: (self._unsent.pop(shard, None), *arguments) for shard in self.positions}
        replies = self.data.shards.ask(function, requests)
        answered = {shard: reply for shard, reply in replies.items() if reply is not None}
        if len(answered) == len(replies):
            return answered
        batch = self.batch
        coefficients, scores = self._sent
        self._sent = None
        batch.variables.scores[:] = scores
        batch.add_products(self.gram, batch.dual_coef - coefficients)
        return None

    def collect(self) -> None:
        """Bring the scores home."""
        if self._sent is not None:
            for shard, scores in (self._ask(shard_state.hand_back) or {}).items():
                self.batch.variables.scores[self.positions[shard]] = scores
        self._sent = self._extremes = None

    def run(self, outer_step: Callable[[DualState, Burst], None], goals: Goals) -> Outcome:
        if not goals.steps.any():
            self.collect()
            return self.home.run(outer_step, goals)
        # The shards count their active sets by the last step's extremes, to save a round trip.
        self._screen_by = None
        if self._extremes is None:
            self._extremes = np.zeros((len(self.batch), self.constraints, 2))
        elif goals.screen:
            self._screen_by = self._extremes[goals.problems]
        extremes = self._extremes
        burst = Burst(self.batch, goals._replace(screen=False), 1)
        outer_step(self, burst)
        outcome, _ = burst.read()
        reported = outcome.report[:, : 2 * self.constraints]
        extremes[goals.problems] = reported.reshape(-1, self.constraints, 2)
        if self._screen_by is None:
            return outcome
        return outcome._replace(active=np.sum([own.active for own in self._proposals.values()], 0))

    def _propose(self, problems: np.ndarray) -> dict[int, shard_state.Proposal]:
        """Each shard's share of these problems' sets. After a loss, it starts over."""
        while True:
            if self._sent is None:
                self._send()
            proposals = self._ask(shard_state.step, problems, self._screen_by)
            if proposals is not None:
                return proposals

    def select_working_sets(self, burst: Burst) -> WorkingSets:
        batch, total = self.batch, self.batch.offsets[-1]
        self._proposals = self._propose(burst.problems)
        self._members = {}  # each shard's proposed variables, by their numbers in the batch
        shares = []
        for shard, proposal in self._proposals.items():
            positions = self.positions[shard]
            filled = proposal.members >= 0
            side, place = np.divmod(proposal.members, len(positions))
            batch.variables.scores[positions[place[filled]]] = proposal.scores
            share = np.where(filled, side * total + positions[place], -1)
            self._members[shard] = share[filled]
            shares.append(share.reshape(len(share), self.constraints, -1))
        chosen = np.concatenate(shares, axis=2).reshape(len(burst.problems), -1)
        size = chosen.shape[1]
        members = np.full((len(batch), size), -1)
        members[burst.problems] = chosen
        rows = batch.variables.rows[np.where(members >= 0, members, members.max()) % total]
        blocks = self.gram.workspace.blocks(len(batch), size)
        return WorkingSets(members, rows, blocks, np.empty_like(rows), np.empty(rows.shape))

    def solve_subproblems(self, sets: WorkingSets, burst: Burst) -> WorkingSets:
        batch, gram = self.batch, self.gram
        size = sets.members.shape[1]
        members = np.concatenate(list(self._members.values()))
        self._rows = stack([own.rows for own in self._proposals.values()])
        if len(members):
            with gram.holding(batch.variables.rows[members % batch.offsets[-1]], self._rows):
                gram.write_blocks(sets.rows.ravel(), burst.problems, size, sets.blocks.ravel())
        self.home.subproblems.solve(sets, burst.requests(size), burst.report)
        return sets

    def update_gradient(self, moves: WorkingSets, burst: Burst) -> None:
        """The moves wait for the next request."""
        problems = burst.problems
        counts = burst.report[:, Report.MOVED].astype(int)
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
