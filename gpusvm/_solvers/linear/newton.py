"""One semismooth Newton step for each problem of a batch: its direction, and its length."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._backends import Backend
from ..._backends.types import Array
from ..._kernels.layout import spans
from .losses import Loss

WIDEST_DIRECT = 2048
"""The most weights whose Hessian is ever formed."""

HESSIAN_BYTES = 8 << 20
"""For the Hessians that are solved at once, unless one alone takes more."""

FEWEST_ITERATIONS, MOST_ITERATIONS = 10, 1000
"""Conjugate gradients are tried if a direct solve costs more than the first, and get the second."""

MANY_ROWS, REUSES = 2, 5
"""With over so many free rows for each weight, the Hessian changes slowly. A lone problem keeps its
inverse, which then serves about so many steps as their preconditioner."""

CALL_COST = 4e4
"""The fixed cost of an iteration. Costs here are about nanoseconds of one core."""

FLAT, MOST_TRIALS = 0.1, 60
"""A line search ends at this share of its first slope, or after so many trials."""

TINY = 1e-300
"""Is added to a divisor that may be zero when the dividend is."""


@dataclass
class Newton:
    """Solves (diag(ridge) + the loss's Hessian) direction = -gradient, in the cheaper way."""

    backend: Backend
    row_entries: float
    diagonal_share: float  # of the loss's curvature, in the preconditioner
    must_stop: Callable[[], bool]
    iterations: int = 0  # that conjugate gradients last needed, or were denied
    inverse: Array | None = None  # of a lone problem's last Hessian, which preconditions the next

    def direction(
        self, loss: Loss, ridge: Array, gradient: Array, free: float, accuracy: Array
    ) -> Array:
        """`free` is the mean number of free rows. The residual falls to the share `accuracy`."""
        count, width = gradient.shape
        budget = self._worth_of_a_direct_solve(count, width, free)
        if budget <= FEWEST_ITERATIONS:
            return self._solve(loss, ridge, gradient, keep=False)
        keep = count == 1 and width <= WIDEST_DIRECT and free > MANY_ROWS * width
        if keep:
            budget = max(budget // REUSES, FEWEST_ITERATIONS)
        else:
            self.inverse = None
        if budget > self.iterations:
            direction, self.iterations = self._iterate(loss, ridge, gradient, accuracy, budget)
            if self.iterations < budget or width > WIDEST_DIRECT:
                self.iterations = min(self.iterations, MOST_ITERATIONS - 1)
                return direction
            self.iterations = 2 * budget
        self.iterations = 0 if keep else self.iterations * 3 // 4  # The next may be easier.
        return self._solve(loss, ridge, gradient, keep)

    def _worth_of_a_direct_solve(self, count: int, width: int, free: float) -> int:
        """In iterations of conjugate gradients."""
        if width > WIDEST_DIRECT:
            return MOST_ITERATIONS
        entries = self.row_entries
        is_dense = entries > width / 2
        forming = free * (width * (width / 30 + 2) if is_dense else entries**2 / 2)
        solving = width**2 * (width / 40 + 10)
        iteration = free * entries * (0.5 if is_dense else 2) + 5 * width + CALL_COST / count
        return min(int((forming + solving) / iteration), MOST_ITERATIONS)

    def _solve(self, loss: Loss, ridge: Array, gradient: Array, keep: bool) -> Array:
        xp, (count, width) = self.backend.xp, gradient.shape
        parts, self.inverse = [], None
        for run in spans(count, 8 * width**2, HESSIAN_BYTES):
            hessian = xp.reshape(loss.hessian(run.start, run.stop), (-1, width * width))
            # The last factor outweighs rounding, which could make the Hessian singular.
            diagonal = (hessian[:, :: width + 1] + ridge[run, :]) * (1 + 4e-16 * width)
            hessian[:, :: width + 1] = diagonal
            unit = 1 / xp.sqrt(diagonal)[..., None]
            hessian = xp.reshape(hessian, (-1, width, width))
            hessian *= unit
            hessian *= xp.matrix_transpose(unit)
            if keep:
                self.inverse = unit * xp.linalg.inv(hessian) * xp.matrix_transpose(unit)
                return -(self.inverse @ gradient[..., None])[..., 0]
            parts.append(unit * xp.linalg.solve(hessian, unit * gradient[run, :, None]))
        return -xp.concat(parts)[..., 0]

    def _preconditioner(self, loss: Loss, ridge: Array) -> Callable[[Array], Array]:
        if (inverse := self.inverse) is not None:
            return lambda residual: residual @ inverse[0, ...]
        factors = 1 / (ridge + self.diagonal_share * loss.diagonal())
        return lambda residual: factors * residual

    def _iterate(
        self, loss: Loss, ridge: Array, gradient: Array, accuracy: Array, most: int
    ) -> tuple[Array, int]:
        """Preconditioned conjugate gradients, and how many iterations they took."""
        xp = self.backend.xp
        precondition = self._preconditioner(loss, ridge)
        direction, residual = xp.zeros_like(gradient), -gradient
        search = precondition(residual)
        size = xp.vecdot(residual, search)
        enough = accuracy**2 * size
        for iteration in range(1, most + 1):
            bent = loss.curve(search)
            bent += ridge * search
            length = (size / (xp.vecdot(search, bent) + TINY))[:, None]
            direction += length * search
            bent *= length
            residual -= bent
            scaled = precondition(residual)
            before, size = size, xp.vecdot(residual, scaled)
            if xp.all(size <= enough) or self.must_stop():
                return direction, iteration
            search *= (size / (before + TINY))[:, None]
            search += scaled
        return direction, most


def line_search(
    slope: Callable[[np.ndarray], np.ndarray], descent: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """The length at which each problem's slope, which begins at -descent, is about zero.

    `slope` is as in `Loss`. It is piecewise linear, so Newton's method soon finds its root, unless
    that leaves the bracket. A root below `least` gives a length of zero.
    """
    length = np.where(descent > 0, 1.0, 0.0)
    short, long = np.zeros_like(length), np.full_like(length, np.inf)
    for _ in range(MOST_TRIALS):
        rise, curvature = slope(length)
        left = rise - descent
        # A gentle slope may also be that of a long climb, far past the minimum.
        is_near = (left <= 0) | (curvature * length >= rise / 2)
        done = (np.abs(left) <= FLAT * descent) & is_near | (length == 0)
        if done.all():
            return length
        short, long = np.where(left < 0, length, short), np.where(left < 0, long, length)
        guess = length - left / (curvature + TINY)
        middle = np.where(short > 0, np.sqrt(short * np.minimum(long, 100 * short)), long / 10)
        guess = np.where((short < guess) & (guess < np.minimum(long, 10 * length)), guess, middle)
        length = np.where(done, length, guess * (long > least))
    return np.where(done, length, short)
