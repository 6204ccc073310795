"""Working sets of rows that lie near one another.

Under a kernel that decays, the directions of least curvature are opposite moves of a few close
rows. Those are what a large C is slow to settle. A global working set, which is drawn from all
over the data, seldom holds all the rows of such a direction. A *neighbourhood* holds many.
"""

import numpy as np

from ..._backends.types import Array, WorkingSets
from ..._kernels.gram import Gram, Hint
from ..._kernels.jobs import product_jobs
from ..plan import costs
from .batch import Batch
from .burst import Outcome


def _gradients(batch: Batch, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members' gradients over I_up and over I_low. Others get inf and -inf."""
    backend, xp, own = batch.backend, batch.backend.xp, batch.variables
    index = backend.asarray(np.maximum(members, 0).ravel())
    by_variable = own.coefficients, own.linear, own.lower, own.upper
    taken = [xp.take(xp.reshape(array, (-1,)), index) for array in by_variable]
    taken.append(xp.take(own.scores, index % own.rows.shape[0]))
    b, linear, lower, upper, scores = (a.reshape(members.shape) for a in backend.download(*taken))
    gradient, filled = scores + linear, members >= 0
    over_up = np.where(filled & (b < upper), gradient, np.inf)
    return over_up, np.where(filled & (b > lower), gradient, -np.inf)


def _free_share(batch: Batch, sets: WorkingSets, problems: np.ndarray) -> float:
    """The share of these problems' slots that hold free variables."""
    over_up, over_low = _gradients(batch, batch.backend.download(sets.members)[0][problems])
    return float(np.mean(over_up == over_low))


class Alternation:
    """Whether the next working sets are global or `local`.

    Outer steps go in rounds of one global set and `count` more. Those are neighbourhoods if the
    first was stiff, and the next global set would be mostly free.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._place = 0  # in the round
        self._stiff = False
        self._alternating = False

    @property
    def local(self) -> bool:
        return self._alternating and self._place > 0

    @property
    def needs_host(self) -> bool:
        """Whether the next step may be local, or lies between such. It cannot be in a burst."""
        return self._alternating or (self._place == 1 and self._stiff)

    def note(self, outcome: Outcome) -> None:
        """Take in what the last burst did. A long one counts as the start of a round."""
        if not self.count:
            return
        steps = outcome.steps.sum() / outcome.outer_steps
        self._stiff = bool(steps > costs.STIFF * outcome.moved.sum())
        place = 0 if outcome.outer_steps > 1 else self._place
        self._place = (place + 1) % (self.count + 1)

    def is_local(self, batch: Batch, sets: WorkingSets, problems: np.ndarray) -> bool:
        """Whether the step for which these global sets were selected is to be local instead."""
        if self._place == 1:
            self._alternating = self._stiff and _free_share(batch, sets, problems) > costs.MANY_FREE
        return self.local


def _nearest(
    batch: Batch, gram: Gram, problems: np.ndarray, centres: np.ndarray, among: Array, count: int
) -> np.ndarray:
    """(problems, count): the positions of a mask that are nearest the `centres`, and then -1."""
    backend, xp, rows = batch.backend, batch.backend.xp, batch.variables.rows
    candidates = batch.where(among)
    starts, counts = candidates.offsets[problems], candidates.counts[problems]
    sources = xp.take(rows, backend.asarray(centres))
    hint = Hint(backend.download(sources)[0], batch.classes[problems])
    jobs = product_jobs(starts, counts, np.arange(len(problems)), np.ones_like(problems))

    # Kernel values lie in [0, 1], so 2 * problem - value sorts by problem and then by distance.
    keys = backend.asarray(candidates.per_position(2.0 * np.arange(len(batch))))
    minus_one = backend.asarray(np.full((1, len(problems)), -1.0))
    gram.add_products(xp.take(rows, candidates.positions), sources, minus_one, jobs, keys, hint)
    (ordered,) = backend.download(xp.take(candidates.positions, xp.argsort(keys, stable=False)))
    rank = np.arange(count)
    return np.append(ordered, -1)[np.where(rank < counts[:, None], starts[:, None] + rank, -1)]


def _members(batch: Batch, gram: Gram, selected: np.ndarray, problems: np.ndarray) -> np.ndarray:
    """For each problem: its maximal violating pair, and the variables near the worse of the two."""
    over_up, over_low = _gradients(batch, selected)
    lines, positions = np.arange(len(problems)), batch.offsets[-1]
    i, j = selected[lines, over_up.argmin(axis=1)], selected[lines, over_low.argmax(axis=1)]
    lowest, highest = over_up.min(axis=1), over_low.max(axis=1)
    free = over_up == over_low
    rho = np.where(free, over_up, 0).sum(axis=1) / np.maximum(free.sum(axis=1), 1)
    rho = np.clip(rho, lowest, highest)
    worst = np.where(rho - lowest > highest - rho, i, j)

    # Folds follow the one that violates most, so that they go on sharing products.
    tasks = problems // batch.folds
    leaders = np.lexsort((lowest - highest, tasks))[tasks.searchsorted(tasks)]
    free_or_violating, _ = batch.screen(problems, rho.repeat(2).reshape(-1, 1, 2))
    centres = worst[leaders] % positions
    near = _nearest(batch, gram, problems, centres, free_or_violating, selected.shape[1] - 2)
    if batch.sides == 2:  # Take the side that violates more, or else the one that is free.
        other_side = np.where(near >= 0, near + positions, -1)
        over_up, over_low = _gradients(batch, np.stack([near, other_side]))
        excess = np.maximum(rho[:, None] - over_up, over_low - rho[:, None])
        near = np.where(excess[1] > excess[0], other_side, near)
    near[(near == i[:, None]) | (near == j[:, None])] = -1
    return np.column_stack([i, np.where(j == i, -1, j), near])


def neighbourhoods(
    batch: Batch, gram: Gram, sets: WorkingSets, problems: np.ndarray
) -> WorkingSets:
    """Local sets for these problems, in place of their freshly selected global `sets`.

    The batch has one equality constraint. The maximal violating pairs stay, so that a subproblem
    still reports its problem's extremes, and still makes progress. `sets` is not changed, since
    the next selection keeps some of its members.
    """
    backend, xp = batch.backend, batch.backend.xp
    (selected,) = backend.download(sets.members)
    members = np.full(selected.shape, -1)
    members[problems] = _members(batch, gram, selected[problems], problems)
    # A vacant slot gets any row of its problem.
    positions = np.where(members < 0, batch.offsets[:-1, None], members % batch.offsets[-1])
    rows = xp.take(batch.variables.rows, backend.asarray(positions.ravel()))
    return sets._replace(members=backend.asarray(members), rows=xp.reshape(rows, members.shape))
