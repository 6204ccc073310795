"""A shard's side of SMO: it proposes variables to move, and applies the moves to its scores."""

from typing import Any, NamedTuple

import numpy as np

from .._backends.types import Variables, WorkingSets
from .._kernels.jobs import offsets_of, product_jobs
from .._solvers.smo.batch import Batch
from .shard import HostRows, Shard


class Moves(NamedTuple):
    """What an outer step moved, on any shard."""

    problems: np.ndarray
    counts: np.ndarray  # of each problem's moves
    rows: HostRows
    weights: np.ndarray  # (1, moves)


class Proposal(NamedTuple):
    """A shard's share of the working sets of some problems."""

    members: np.ndarray  # (problems, slots) its own variables; -1 in a vacant slot
    scores: np.ndarray  # of each member
    rows: HostRows  # of each member
    active: np.ndarray  # (problems,) its share of each active set, if that was asked for


class ShardState:
    """The variables of a batch whose rows are on one shard. A problem may have none there."""

    def __init__(
        self,
        shard: Shard,
        variables: Variables,
        offsets: np.ndarray,
        constraints: int,
        slots: int,
        dtype: np.dtype,
    ) -> None:
        backend, xp = shard.backend, shard.backend.xp
        numbers = np.arange(len(offsets) - 1)
        sent = Variables(*map(backend.asarray, variables))
        self.batch = Batch(backend, sent, offsets, numbers, numbers[:, None], constraints)
        members = xp.full((len(numbers), slots), -1, dtype=xp.int64)
        rows = xp.full((len(numbers), slots), -1, dtype=xp.int64)
        # A shard only selects, so its sets need no blocks and no moves.
        self.sets = WorkingSets(members, rows, xp.empty((0, 0, 0)), rows, xp.empty((0, 0)))
        self.dtype = dtype
        self.proposed = np.empty(0, np.int64)

    def apply(self, shard: Shard, moves: Moves, coefficients: np.ndarray) -> None:
        """Take the new coefficients of the last proposal, and update all scores."""
        backend, batch, own = shard.backend, self.batch, self.batch.variables
        if len(coefficients):
            flat = backend.xp.reshape(own.coefficients, (-1,))
            backend.scatter(flat, backend.asarray(self.proposed), backend.asarray(coefficients))
        starts, counts = batch.offsets[moves.problems], batch.counts[moves.problems]
        jobs = product_jobs(starts, counts, offsets_of(moves.counts)[:-1], moves.counts)
        jobs = jobs[(counts > 0) & (moves.counts > 0)]
        if len(jobs):
            shard.add_products(self.dtype, own.rows, moves.rows, moves.weights, jobs, own.scores)

    def propose(self, shard: Shard, problems: np.ndarray, extremes: np.ndarray | None) -> Proposal:
        """Renew these problems' sets. Given their `extremes`, also count their active sets."""
        backend, xp, batch = shard.backend, shard.backend.xp, self.batch
        here = batch.counts[problems] > 0
        active = np.zeros(len(problems), np.int64)
        if here.any():
            requests = batch.requests(problems[here])
            backend.select(batch.variables, self.sets, requests, batch.constraints)
            if extremes is not None:
                _, counts = batch.screen(problems[here], extremes[here])
                (active[here],) = backend.download(counts)
        positions = xp.reshape(self.sets.members, (-1,)) % int(batch.offsets[-1])
        scores = xp.reshape(xp.take(batch.variables.scores, positions), self.sets.members.shape)
        found = backend.download(self.sets.members, scores, self.sets.rows)
        members, scores, rows = (array[problems] for array in found)
        filled = members >= 0
        self.proposed = members[filled]
        return Proposal(members, scores[filled], shard.take(rows[filled]), active)


# What the coordinator asks. A shard that was lost and made anew has no state, and answers None.


def receive(shard: Shard, *arguments: Any) -> None:
    """Keep a `ShardState`."""
    shard.state = ShardState(shard, *arguments)


def step(
    shard: Shard,
    last: tuple[Moves, np.ndarray] | None,
    problems: np.ndarray,
    extremes: np.ndarray | None,
) -> Proposal | None:
    """End the `last` outer step and begin the next, so that each is one round trip."""
    if shard.state is None:
        return None
    if last is not None:
        shard.state.apply(shard, *last)
    return shard.state.propose(shard, problems, extremes)


def hand_back(shard: Shard, last: tuple[Moves, np.ndarray] | None) -> np.ndarray | None:
    """End the `last` outer step, and give up the state. Return its scores."""
    state, shard.state = shard.state, None
    if state is None:
        return None
    if last is not None:
        state.apply(shard, *last)
    return shard.backend.download(state.batch.variables.scores)[0]
