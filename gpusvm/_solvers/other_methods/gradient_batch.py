"""Running projected gradient on a ragged batch: sharing matrices, stopping and reporting."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._backends.types import Array
from ..._kernels.gram import Gram
from ..._kernels.layout import spans
from ..._kernels.training import TrainingSet
from ..checks.unbounded import refuse_if_unbounded
from ..clock import in_turns
from ..problem.iterate import Iterate
from ..problem.problems import Problems
from ..progress import Progress, StallWatch
from .gradient import ProjectedGradient

CHECK_EVERY = 10
"""Steps between looks at the violation, each of which waits for the device."""

PATIENCE = 40_000
"""Steps in which a violation must halve."""


def _multiplier(data: TrainingSet, gram: Gram, rows: Array) -> Callable[[Array], Array]:
    """Products with the kernel matrix of these rows: held if it fits, else recomputed in tiles."""
    xp, count = data.backend.xp, rows.shape[0]
    row_bytes = count * gram.dtype.itemsize
    budget = data.budget(count * row_bytes)
    held = gram.matrix(rows, rows) if budget == count * row_bytes else None
    tile = min(budget, 16 * data.backend.tuning.tile_bytes)

    def multiply(b: Array) -> Array:
        weights = xp.astype(b, gram.dtype, copy=False)
        if held is not None:
            return xp.astype(weights @ held, xp.float64, copy=False)
        parts = [weights @ gram.matrix(rows[span], rows) for span in spans(count, row_bytes, tile)]
        return xp.astype(xp.concat(parts, axis=1), xp.float64, copy=False)

    return multiply


def _solve_shared(
    data: TrainingSet, gram: Gram, p: Problems, tol: np.ndarray, progress: Progress, first: int
) -> Iterate:
    backend, sides, count = data.backend, p.sides, int(p.counts[0])
    numbers = first + np.arange(len(p))

    def send(array: np.ndarray) -> Array:
        return backend.asarray(array.reshape(sides, -1, count).swapaxes(0, 1).reshape(len(p), -1))

    def point() -> Iterate:
        b, scores = backend.download(method.b, method.scores[:, :count])
        b = b.reshape(-1, sides, count).swapaxes(0, 1).reshape(sides, -1)
        return Iterate.of(p, b, scores.ravel())

    multiply = _multiplier(data, gram, backend.asarray(p.rows[:count]))
    arrays = map(send, (p.linear, p.lower, p.upper, p.start))
    method = ProjectedGradient(
        backend.xp, multiply, *arrays, sides=sides, constraints=p.constraints
    )
    watch, taken, clock = StallWatch(np.full(len(p), PATIENCE)), 0, progress.clock
    live, support = np.ones(len(p), bool), int(np.count_nonzero(p.start))

    while True:
        violation, now = backend.download(method.violation(), backend.xp.count_nonzero(method.b))
        progress.record(numbers, taken * live, violation, int(now) - support, count * live.sum())
        steps, support = progress.steps[numbers], int(now)
        live &= (violation > tol[numbers]) & (progress.allowance(numbers) > 0)
        live &= watch.hopeful(np.arange(len(p)), violation, steps)
        if not live.any():
            return point()
        if np.isinf(p.largest_bound) and steps.max() % (10 * CHECK_EVERY) == 0:
            refuse_if_unbounded(gram, point())
        taken = min(1 if clock.limited else CHECK_EVERY, progress.allowance(numbers)[live].min())
        mask = backend.asarray(live[:, None])
        for _ in range(taken):
            method.step(mask)
        clock.check()


def solve_by_gradient(
    data: TrainingSet, gram: Gram, problems: Problems, tol: np.ndarray, progress: Progress
) -> Iterate:
    """Problems with the same rows advance together, in one matrix product a step."""
    coefficients, scores = problems.start.copy(), np.empty(len(problems.rows))
    for first, clock in in_turns(progress.clock, range(0, len(problems), problems.folds)):
        run = first, first + problems.folds
        span = problems.span(*run)
        own = replace(problems.subrange(*run), start=coefficients[:, span].copy())
        point = _solve_shared(data, gram, own, tol, progress.within(clock), first)
        coefficients[:, span], scores[span] = point.coefficients, point.scores
    return Iterate.of(problems, coefficients, scores, gram.dtype)
