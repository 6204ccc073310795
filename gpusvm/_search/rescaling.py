"""Folds of wide standardised rows under the linear kernel, solved on one matrix for all.

A fold's kernel is K = Z D Zᵀ, where Z is standardised on all rows and the diagonal D is near 1.
Forming it would cost far more than solving on it. So each round solves on Z Zᵀ, with the linear
term corrected by (K - Z Zᵀ) b at the last round's b, and finds Kb by two products with Z. That
divides the violation by some tens. The rounds end when the fold's own conditions hold.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backends import Backend, serial_blas
from .._backends.types import Array
from .._kernels.cache import Partition
from .._kernels.gram import Gram
from .._kernels.layout import spans
from .._solvers.engine import Engine, Goal
from .._solvers.problem.feasible import restart
from .._solvers.problem.iterate import Iterate
from .._solvers.problem.problems import Problems
from .._solvers.problem.solution import Solution
from .._solvers.problem.warm_start import WarmStart

MOST_ROUNDS = 12

REDUCTION = 0.02
"""A round is solved to this share of the violation before it. The next would undo finer work."""

TILES = 2
"""Times a backend's `tile_bytes`. Fewer folds at a time would make slow matrix products."""


def in_tiles(
    backend: Backend, work: Callable[[slice], Array], folds: int, width: int
) -> list[Array]:
    """Share folds among our threads. Those of BLAS would go on spinning in the solver's way."""
    with serial_blas(math.inf):
        return backend.each(work, spans(folds, 8 * width, TILES * backend.tuning.tile_bytes))


class TooFarError(Exception):
    """The folds' kernels are too far from the shared one for the rounds to converge."""


class RescalingEngine(Engine):
    """Solves each task for every fold in turn, on all rows of a stack that is never made."""

    def __init__(self, shared: Engine, rows: np.ndarray, diagonals: np.ndarray) -> None:
        """`shared` is over Z Zᵀ, `rows` is Z, and `diagonals` has a D for each fold."""
        super().__init__(shared.data, shared.settings)
        self.shared = shared
        self.rows, self.diagonals = map(self.backend.asarray, (rows, diagonals))

    def gram_of(self, solution: Solution) -> Gram:
        return self.shared.gram_of(solution)

    def solve(
        self, problems: Problems, start: WarmStart | None = None, goal: Goal | None = None
    ) -> Solution:
        """Solve from zero, whatever the start."""
        count, tol = self.data.size, self.settings.tol
        one_class = Partition(np.zeros(count, np.int64), problems.partition.of_problem)
        near = replace(problems, rows=problems.rows % count, partition=one_class)
        point, start, goal = Iterate.of(problems, problems.start, 0.0 * near.rows), None, Goal()
        violation = np.max(point.violation / problems.unit)
        for _ in range(MOST_ROUNDS):
            goal = goal._replace(tol=max(REDUCTION * violation, tol / 2))
            solution = self.shared.solve(near, start, goal)
            found = solution.point
            scores = self._scores(problems, found.dual_coef)
            point = Iterate.of(problems, found.coefficients, scores)
            before, violation = violation, np.max(point.violation / problems.unit)
            if solution.status.any() or solution.findings.fault:
                break
            if violation <= tol:
                exact = solution.findings._replace(error=np.zeros(len(problems)))
                return replace(solution, point=point, findings=exact, violation=point.violation)
            if not violation < before:
                break
            corrected = replace(near, linear=problems.linear + (point.scores - found.scores))
            near = restart(corrected, found.coefficients)
            start, goal = WarmStart.of(solution), Goal(steps=solution.steps)
        raise TooFarError

    def _scores(self, problems: Problems, dual_coef: np.ndarray) -> np.ndarray:
        """Kb, by each problem's own kernel."""
        backend, xp, count = self.backend, self.backend.xp, self.data.size
        order = problems.rows[:count] % count
        by_row = dual_coef.reshape(-1, len(self.diagonals), count)[..., order.argsort()]
        coefficients = backend.asarray(by_row)

        def of_folds(span: slice) -> Array:
            weights = coefficients[:, span, :] @ self.rows
            weights *= self.diagonals[span, :]
            return weights @ self.rows.T

        parts = in_tiles(backend, of_folds, len(self.diagonals), self.rows.shape[1])
        (scores,) = backend.download(xp.concat(parts, axis=1))
        return np.asarray(scores[..., order].ravel())
