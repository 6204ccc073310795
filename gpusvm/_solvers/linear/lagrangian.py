"""The augmented Lagrangian method, with semismooth Newton steps (Yan and Li, 2020).

Newton's method minimises the smoothed objective of losses.py. When little of that is left to gain,
the smoothing is *tightened*: the multipliers become the anchors, and the stiffness may grow. The
smoothed minimum then moves toward the true one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._backends import Backend
from ..._backends.types import Array
from ..._kernels.layout import spans
from ..problem.solution import Status
from ..progress import StallWatch
from .losses import Loss
from .newton import TINY, Newton, line_search
from .penalties import Penalty

SETTLED = 0.5
"""The multipliers are worth keeping once a step gains less than this share of their shift."""

GROWTH, SLOW = 2.5, 0.2
"""The factor on the stiffness, if the last tightening left over this share of the gap. Stiffer
problems need fewer tightenings, but are harder for Newton's method and conjugate gradients."""

SHORTEST_GUESS = 0.01
"""A step that guesses which rows stay free may not descend at all. It is dropped below this."""

ACCURACY, FINEST_ACCURACY, STALE = 0.14, 1e-6, 5
"""Of a Newton direction. It gains a factor of that for so many steps without progress."""

PATIENCE = 150
"""The steps in which a problem must halve its distance from the goal."""

NUMBERS_HELD = 24
"""For each row and each weight of a problem, with temporaries."""

GOING_ON = -1


class Standing(NamedTuple):
    """Where the problems that are still being solved stand, on the host."""

    numbers: np.ndarray  # in the batch
    steps: int  # that each has taken
    penalty: np.ndarray
    loss: np.ndarray
    gap: np.ndarray  # the part of the duality gap that only tightening removes
    unsettled: np.ndarray  # the rest of it
    shift: np.ndarray  # see `Reading`, as for the next two
    violation: np.ndarray
    free: np.ndarray

    @property
    def objective(self) -> np.ndarray:
        return np.asarray(self.penalty + self.loss)


Goal: TypeAlias = Callable[[Standing], tuple[np.ndarray, np.ndarray]]
"""What is left for tightening to do, and for Newton's steps, as multiples of what may be left.
The second grows as the square of the gradient."""


class Outcome(NamedTuple):
    """Of each problem, on the host."""

    weights: np.ndarray
    steps: np.ndarray
    status: np.ndarray


def sub_batches(backend: Backend, problems: int, places: int, width: int) -> list[slice]:
    """Runs of the problems that advance together."""
    each = 8 * NUMBERS_HELD * (places + width)
    return list(spans(problems, each, backend.tuning.sub_batch_bytes))


@dataclass
class Lagrangian:
    """Solves one batch. A problem leaves it when it ends."""

    backend: Backend
    loss: Loss
    penalty: Penalty
    weights: Array
    row_entries: float
    must_stop: Callable[[], bool]

    def __post_init__(self) -> None:
        count = self.weights.shape[0]
        share = self.penalty.diagonal_share
        self._newton = Newton(self.backend, self.row_entries, share, self.must_stop)
        self._outcome = Outcome(np.empty(self.weights.shape), *np.zeros((2, count), np.int64))
        self._watch = StallWatch(np.full(count, PATIENCE))
        self._numbers = np.arange(count)  # of the problems that are left
        self._gain = np.full(count, np.inf)  # of each one's last step
        self._last_gap = np.zeros(count)  # at its last tightening

    def solve(self, goal: Goal, most_steps: int) -> Outcome:
        steps = 0
        while len(self._numbers):
            pull, now = self._read(steps)
            loose, unsettled = goal(now)
            status = self._status(np.maximum(loose, unsettled), steps, most_steps)
            if (status != GOING_ON).any():
                self._retire(status, steps)
                continue
            ready = (loose > 1) & ((self._gain <= SETTLED * now.shift) | (unsettled <= 1))
            if ready.any():
                pull = pull + self._tighten(ready, now.gap)
            accuracy = self._accuracy(np.where(ready, np.inf, unsettled), steps)
            self._step(self.penalty.gradient - pull, float(now.free.mean()), ready, accuracy)
            steps += 1
        return self._outcome

    def _read(self, steps: int) -> tuple[Array, Standing]:
        rows, penalty, weights = self.loss.read(), self.penalty, self.weights
        penalty.read(weights)
        rows = penalty.completed(weights, rows)
        unsettled = penalty.unsettled(weights, rows)
        of_objective = penalty.value(weights), rows.loss, rows.gap, unsettled
        figures = self.backend.download(*of_objective, rows.shift, rows.violation, rows.free)
        return rows.pull, Standing(self._numbers, steps, *figures)

    def _status(self, left: np.ndarray, steps: int, most_steps: int) -> np.ndarray:
        """Why each problem ends, if it does. However late it is, each gets one step."""
        hopeful = self._watch.hopeful(self._numbers, left, np.full(len(left), steps))
        status = np.where(hopeful & ~np.isnan(left), GOING_ON, Status.STALLED)
        if steps and self.must_stop():
            status[:] = Status.STOPPED
        if steps >= most_steps:
            status[:] = Status.OUT_OF_STEPS
        return np.where(left <= 1, Status.CONVERGED, status)

    def _tighten(self, ready: np.ndarray, gap: np.ndarray) -> Array:
        """Return what it adds to the pull."""
        growth = self.backend.asarray(ready * np.where(gap > SLOW * self._last_gap, GROWTH, 1.0))
        self._last_gap = np.where(ready, gap, self._last_gap)
        self.penalty.tighten(self.weights, growth)
        return self.loss.tighten(growth)

    def _accuracy(self, unsettled: np.ndarray, steps: int) -> Array:
        """Of each problem's next direction. A last step need only reach the goal."""
        stale = (steps + PATIENCE - self._watch.deadline[self._numbers]) // STALE
        enough = np.minimum(0.5 / np.sqrt(unsettled + TINY), 0.5)
        accuracy = np.maximum(enough, ACCURACY) * ACCURACY**stale
        return self.backend.asarray(np.maximum(accuracy, FINEST_ACCURACY))

    def _step(self, gradient: Array, free: float, tightened: np.ndarray, accuracy: Array) -> None:
        backend, loss, weights = self.backend, self.loss, self.weights
        direction = self._newton.direction(loss, self.penalty.curvature(), gradient, free, accuracy)
        (descent,) = backend.download(-backend.xp.vecdot(gradient, direction))
        loss.aim(direction)

        def slope(lengths: np.ndarray) -> np.ndarray:
            length = backend.asarray(lengths)
            both = loss.slope(length) + self.penalty.slope(weights, direction, length)
            return backend.download(both)[0]

        lengths = line_search(slope, descent, SHORTEST_GUESS * tightened)
        length = backend.asarray(lengths)
        loss.move(length)
        self.weights = weights + length[:, None] * direction
        self._gain = descent * np.maximum(lengths, 1)

    def _retire(self, status: np.ndarray, steps: int) -> None:
        backend, outcome, ended = self.backend, self._outcome, status != GOING_ON
        (final,) = backend.download(self.penalty.final(self.weights))
        numbers = self._numbers[ended]
        outcome.weights[numbers] = final[ended]
        outcome.steps[numbers] = steps
        outcome.status[numbers] = status[ended]

        kept = backend.asarray(np.flatnonzero(~ended))
        self.loss.retire(ended.tolist())
        self.penalty.keep(kept)
        self.weights = backend.xp.take(self.weights, kept, axis=0)
        self._numbers = self._numbers[~ended]
        self._gain = self._gain[~ended]
        self._last_gap = self._last_gap[~ended]
