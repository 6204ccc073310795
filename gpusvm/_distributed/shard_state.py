"""A shard's side of SMO: it proposes variables to move, and applies the moves to its scores."""

from typing import NamedTuple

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


class Part:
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
        backend, xp, numbers = shard.backend, shard.backend.xp, np.arange(len(offsets) - 1)
        sent = Variables(*map(backend.asarray, variables))
        self.batch = Batch(backend, sent, offsets, numbers, numbers[:, None], constraints)
        members, rows = (xp.full((len(numbers), slots), -1, dtype=xp.int64) for _ in range(2))
        self.sets = WorkingSets(members, rows, xp.empty((0, 0, 0)), rows, xp.empty((0, 0)))
        self.dtype, self.proposed = dtype, np.empty(0, np.int64)

    def apply(self, shard: Shard, moves: Moves, coefficients: np.ndarray) -> None:
        """Take the new coefficients of the last proposal, and update all scores."""
        batch, backend, (rows, scores, b, *_) = self.batch, shard.backend, self.batch.variables
        if len(coefficients):
            sent = map(backend.asarray, (self.proposed, coefficients))
            backend.scatter(backend.xp.reshape(b, (-1,)), *sent)
        targets = batch.offsets[moves.problems], batch.counts[moves.problems]
        jobs = product_jobs(*targets, offsets_of(moves.counts)[:-1], moves.counts)
        if len(jobs := jobs[jobs["target_count"] * moves.counts > 0]):
            shard.add_products(self.dtype, rows, moves.rows, moves.weights, jobs, scores)

    def propose(self, shard: Shard, problems: np.ndarray, extremes: np.ndarray | None) -> Proposal:
        """Renew these problems' sets. Given their `extremes`, also count their active sets."""
        batch, backend, xp = self.batch, shard.backend, shard.backend.xp
        here, active = batch.counts[problems] > 0, np.zeros(len(problems), np.int64)
        if here.any():
            backend.select(
                batch.variables, self.sets, batch.requests(problems[here]), batch.constraints
            )
            if extremes is not None:
                (active[here],) = backend.download(batch.screen(problems[here], extremes[here])[1])
        positions = xp.reshape(self.sets.members, (-1,)) % int(batch.offsets[-1])
        scores = xp.reshape(xp.take(batch.variables.scores, positions), self.sets.members.shape)
        found = backend.download(self.sets.members, scores, self.sets.rows)
        members, scores, rows = (array[problems] for array in found)
        filled = members >= 0
        self.proposed = members[filled]
        return Proposal(members, scores[filled], shard.take(rows[filled]), active)


# What the coordinator asks. A shard that was lost and made anew has no part, and answers None.


def receive(shard: Shard, *part: object) -> None:
    """Keep a `Part`."""
    shard.part = Part(shard, *part)  # type: ignore[arg-type]


def step(
    shard: Shard,
    last: tuple[Moves, np.ndarray] | None,
    problems: np.ndarray,
    extremes: np.ndarray | None,
) -> Proposal | None:
    """End the `last` outer step and begin the next, so that each is one round trip."""
    if shard.part and last:
        shard.part.apply(shard, *last)
    return shard.part and shard.part.propose(shard, problems, extremes)


def hand_back(shard: Shard, last: tuple[Moves, np.ndarray] | None) -> np.ndarray | None:
    """End the `last` outer step, and give up the part. Return its scores."""
    part, shard.part = shard.part, None
    if part and last:
        part.apply(shard, *last)
    return part and shard.backend.download(part.batch.variables.scores)[0]
