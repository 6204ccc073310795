"""Working sets of rows that lie near one another.

Under a kernel that decays, the directions of least curvature are opposite moves of a few close
rows. Those are what a large C is slow to settle. A set that is spread over the data seldom holds
all the rows of such a direction, and a *neighbourhood* holds many whole ones.
"""

import numpy as np

from ..._backends.types import Array, Report, WorkingSets
from ..._kernels.gram import Gram, Hint
from ..._kernels.jobs import product_jobs
from ..plan import costs
from .batch import Batch
from .burst import Outcome


def _gradients(batch: Batch, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members' gradients for a rise and for a fall: infinite where there can be none."""
    backend, xp, own = batch.backend, batch.backend.xp, batch.variables
    index = backend.asarray(np.maximum(members, 0).ravel())
    taken = [xp.take(xp.reshape(array, (-1,)), index) for array in own[2:]]
    taken.append(xp.take(own.scores, index % own.rows.shape[0]))
    b, linear, lower, upper, scores = (a.reshape(members.shape) for a in backend.download(*taken))
    rising = np.where((b < upper) & (members >= 0), scores + linear, np.inf)
    return rising, np.where((b > lower) & (members >= 0), scores + linear, -np.inf)


def _free_share(batch: Batch, sets: WorkingSets, problems: np.ndarray) -> float:
    """The share of these problems' slots that hold free variables."""
    rising, falling = _gradients(batch, batch.backend.download(sets.members)[0][problems])
    return float(np.mean(rising == falling))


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
        """Whether the next step is or may be local, or lies between such. It cannot be in a burst."""
        return self._alternating or (self._place == 1 and self._stiff)

    def note(self, outcome: Outcome) -> None:
        """Take in what the last burst did. A long one counts as the start of a round."""
        steps = outcome.report[:, Report.STEPS].sum() / outcome.outer_steps
        self._stiff = bool(steps > costs.STIFF * outcome.report[:, Report.MOVED].sum())
        place = 0 if outcome.outer_steps > 1 else self._place
        self._place = (place + 1) % (self.count + 1)

    def decide(self, batch: Batch, sets: WorkingSets, problems: np.ndarray) -> None:
        """See the global sets that have been selected for the next step."""
        if self._place == 1:
            self._alternating = self._stiff and _free_share(batch, sets, problems) > costs.MANY_FREE


def _nearest(
    batch: Batch, gram: Gram, problems: np.ndarray, centres: np.ndarray, among: Array, count: int
) -> np.ndarray:
    """(problems, count): the positions of a mask that are nearest the `centres`, and then -1."""
    backend, xp, rows = batch.backend, batch.backend.xp, batch.variables.rows
    pool, ones = batch.where(among), np.ones(len(problems), np.int64)
    starts, counts = pool.offsets[problems], pool.counts[problems]
    sources = xp.take(rows, backend.asarray(centres))
    hint = Hint(backend.download(sources)[0], batch.parts[problems])
    # Values lie in [0, 1], so that these keys sort by problem and then by distance.
    keys = backend.asarray(pool.per_position(2.0 * np.arange(len(batch))))
    jobs = product_jobs(starts, counts, np.arange(len(problems)), ones)
    weights = backend.asarray(-1.0 * ones[None])
    gram.add_products(xp.take(rows, pool.positions), sources, weights, jobs, keys, hint)
    (ordered,) = backend.download(xp.take(pool.positions, xp.argsort(keys, stable=False)))
    rank = np.arange(count)
    return np.append(ordered, -1)[np.where(rank < counts[:, None], starts[:, None] + rank, -1)]


def neighbourhoods(batch: Batch, gram: Gram, sets: WorkingSets, problems: np.ndarray) -> np.ndarray:
    """Members for these problems: the free and violating variables nearest the worst one.

    The batch has one constraint, and `sets` are freshly selected. Their maximal violating pairs stay,
    so that a subproblem still reports its problem's extremes, and still makes progress.
    """
    members, lines = batch.backend.download(sets.members)[0][problems], np.arange(len(problems))
    rising, falling = _gradients(batch, members)
    riser, faller = members[lines, rising.argmin(axis=1)], members[lines, falling.argmax(axis=1)]
    low, high, free = rising.min(axis=1), falling.max(axis=1), rising == falling
    rho = np.where(free, rising, 0).sum(axis=1) / np.maximum(free.sum(axis=1), 1)
    rho = np.clip(rho, low, high)

    # Folds follow the worst of them, so that they go on sharing products.
    runs, positions = problems // batch.folds, batch.offsets[-1]
    leaders = np.lexsort((low - high, runs))[runs.searchsorted(runs)]
    centres = np.where(rho - low > high - rho, riser, faller)[leaders] % positions
    wanted, _ = batch.screen(problems, rho.repeat(2).reshape(-1, 1, 2))
    near = _nearest(batch, gram, problems, centres, wanted, members.shape[1] - 2)
    if batch.sides == 2:  # Take the side that violates more, or else the one that is free.
        rising, falling = _gradients(batch, np.stack([near, near + positions * (near >= 0)]))
        excess = np.maximum(rho[:, None] - rising, falling - rho[:, None])
        near += positions * (excess[1] > excess[0])
    near[(near == riser[:, None]) | (near == faller[:, None])] = -1
    return np.column_stack([riser, np.where(faller == riser, -1, faller), near])
