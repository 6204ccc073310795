"""The augmented Lagrangian method, with semismooth Newton steps (Yan and Li, 2020).

Newton's method minimises the smoothed objective of losses.py. When little of that is left to gain,
the multipliers become the anchors and the stiffness grows. The minimum then moves to the true one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._backends import Backend
from ..._backends.types import Array
from ..clock import Clock
from ..problem.solution import Status
from ..progress import StallWatch
from .losses import Loss
from .newton import Newton, line_search
from .penalties import Penalty

GROWTH = 3.0
"""The factor on the stiffness at each tightening."""

SETTLED = 0.5
"""The multipliers are worth keeping once a step gains less than this share of their shift."""

PATIENCE = 150
"""The steps in which a problem must halve its distance from the goal."""


class Standing(NamedTuple):
    """Where the problems that are still being solved stand, on the host."""

    numbers: np.ndarray  # in the batch
    objective: np.ndarray
    gap: np.ndarray  # the part of the duality gap that only tightening removes
    unsettled: np.ndarray  # the rest of it
    shift: np.ndarray  # see `Reading`, as for the next two
    violation: np.ndarray
    free: np.ndarray


Goal: TypeAlias = Callable[[Standing], tuple[np.ndarray, np.ndarray]]
"""What is left for tightening to do, and for Newton's steps, as multiples of what may be left."""


class Outcome(NamedTuple):
    """Of each problem, on the host."""

    weights: np.ndarray
    steps: np.ndarray
    status: np.ndarray


@dataclass
class Lagrangian:
    """Solves one batch. A problem leaves it when it ends."""

    backend: Backend
    loss: Loss
    penalty: Penalty
    weights: Array
    row_entries: float
    clock: Clock

    def solve(
        self, goal: Goal, most_steps: int, leave: Callable[[np.ndarray, np.ndarray], None]
    ) -> Outcome:
        """`leave` is given the numbers of the loss's problems, and a mask of those that end."""
        count = self.weights.shape[0]
        outcome = Outcome(np.empty(self.weights.shape), *np.zeros((2, count), np.int64))
        newton = Newton(self.backend, self.row_entries, self.clock)
        watch = StallWatch(np.full(count, PATIENCE))
        numbers, gain, steps = np.arange(count), np.full(count, np.inf), 0
        while True:
            gradient, now = self._read(numbers)
            loose, unsettled = goal(now)
            left = np.maximum(loose, unsettled)
            hopeful = watch.hopeful(numbers, left, np.full(len(numbers), steps))
            status = self._status(left, hopeful, steps >= most_steps, steps > 0)
            if (ended := status >= 0).any():
                (final,) = self.backend.download(self.penalty.final(self.weights))
                outcome.weights[numbers[ended]] = final[ended]
                outcome.steps[numbers[ended]] = steps
                outcome.status[numbers[ended]] = status[ended]
                leave(numbers, ended)
                if ended.all():
                    return outcome
                numbers, gain = numbers[~ended], gain[~ended]
                self._keep(np.flatnonzero(~ended))
                continue
            if (ready := (loose > 1) & ((gain <= SETTLED * now.shift) | (unsettled <= 1))).any():
                self._tighten(ready)
                gradient, now = self._read(numbers)
            gain = self._step(newton, gradient, now)
            steps += 1

    def _status(
        self, left: np.ndarray, hopeful: np.ndarray, out_of_steps: bool, begun: bool
    ) -> np.ndarray:
        """Why each problem ends, or -1. However late it is, each gets one step."""
        status = np.where(hopeful & np.isfinite(left), -1, Status.STALLED)
        if begun and self.clock.check():
            status[:] = Status.OUT_OF_TIME if self.clock.ran_out else Status.STOPPED
        if out_of_steps:
            status[:] = Status.OUT_OF_STEPS
        return np.where(left <= 1, Status.CONVERGED, status)

    def _read(self, numbers: np.ndarray) -> tuple[Array, Standing]:
        rows, penalty, weights = self.loss.read(), self.penalty, self.weights
        gradient = penalty.gradient(weights) - rows.pull
        objective, rows = penalty.completed(weights, gradient, rows)
        unsettled = penalty.unsettled(weights, gradient, rows)
        figures = objective, rows.gap, unsettled, rows.shift, rows.violation, rows.free
        return gradient, Standing(numbers, *self.backend.download(*figures))

    def _step(self, newton: Newton, gradient: Array, now: Standing) -> np.ndarray:
        """Take a Newton step, and return about how much it gained."""
        backend, loss, weights = self.backend, self.loss, self.weights
        ridge = self.penalty.curvature(weights)
        direction = newton.direction(loss, ridge, gradient, float(now.free.mean()))
        (descent,) = backend.download(-backend.xp.vecdot(gradient, direction))
        loss.aim(direction)

        def slope(lengths: np.ndarray) -> np.ndarray:
            length = backend.asarray(lengths)
            both = loss.slope(length) + self.penalty.slope(weights, direction, length)
            return backend.download(both)[0]

        lengths = line_search(slope, descent)
        length = backend.asarray(lengths)
        loss.move(length)
        self.weights = weights + length[:, None] * direction
        return np.asarray(descent * np.maximum(lengths, 1))

    def _tighten(self, ready: np.ndarray) -> None:
        chosen = self.backend.asarray(ready)
        self.loss.tighten(chosen, GROWTH)
        self.penalty.tighten(self.weights, chosen, GROWTH)

    def _keep(self, numbers: np.ndarray) -> None:
        kept = self.backend.asarray(numbers)
        self.loss.keep(kept)
        self.penalty.keep(kept)
        self.weights = self.backend.xp.take(self.weights, kept, axis=0)
