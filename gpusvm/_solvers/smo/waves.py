"""Carrying out a plan with SMO: a wave of problems at a time, from the host and back."""

from dataclasses import replace

import numpy as np

from ..._backends.types import Array
from ..._kernels.gram import Gram
from ..checks.precision import unfinished
from ..checks.unbounded import refuse_if_unbounded
from ..plan import costs
from ..plan.planner import Plan
from ..problem.iterate import Iterate
from ..problem.problems import Problems
from ..problem.warm_start import WarmStart
from .batch import Batch
from .loop import Smo
from .sharded import spread
from .sharing import pool_mask
from .state import DeviceState

FIRST_PAUSE = 1 << 16
"""Pair updates before the first look at whether an unbounded problem has any solution."""


def solve_by_smo(smo: Smo, plan: Plan, gram: Gram, problems: Problems, start: WarmStart) -> Iterate:
    """Solve from the problems' start."""
    coefficients, scores = np.empty_like(problems.start), np.empty(len(problems.rows))
    for first, end in plan.waves(len(problems)):
        wave, span = problems.part(first, end), problems.span(first, end)
        batch = Batch.upload(gram.backend, wave, start.scores[span], first)
        state = DeviceState(batch, gram, plan.block_bytes, plan.set_size)
        _catch_up(smo, state, wave, start.take(span))
        if np.isfinite(wave.largest_bound):
            _solve(smo, state, check_first=start.active is not None)
        else:
            _solve_without_bounds(smo, state, wave)
        coefficients[:, span], scores[span] = batch.download()
    return Iterate.of(problems, coefficients, scores, plan.dtype)


def _solve(smo: Smo, state: DeviceState, *, check_first: bool = False) -> np.ndarray:
    """`Smo.solve`, on the shards if the rows are there."""
    with spread(state) as placed:
        return smo.solve(placed, check_first=check_first)


def _catch_up(smo: Smo, state: DeviceState, wave: Problems, start: WarmStart) -> None:
    """Bring a warm start's scores up to the wave's own start. Solve its active set on the way."""
    send, change = state.batch.backend.asarray, wave.start.sum(axis=0) - start.dual_coef
    active = None
    shrinks = smo.shrinking and wave.counts.max() > costs.LARGEST_SET
    if start.active is not None and shrinks and np.isfinite(wave.largest_bound):
        active = pool_mask(wave.offsets, wave.copies, start.active)
    if (change != 0).any():
        wanted = np.ones(len(change), bool) if active is None else active
        state.batch.add_products(state.gram, send(change), send(wanted))
    if active is not None:
        support, tol = wave.reduce(np.add, wave.start != 0), smo.tol.copy()
        cramped = wave.reduce(np.add, active[None]) < costs.ROOMY * support
        tol[state.numbers[cramped]] *= costs.ROUGHLY
        with state.shrunk(send(active), scored=send(start.dual_coef)) as smaller:
            _solve(replace(smo, tol=tol), smaller)


def _solve_without_bounds(smo: Smo, state: DeviceState, wave: Problems) -> None:
    """Pause now and then to see whether SMO can ever end."""
    pause = FIRST_PAUSE
    while True:
        _solve(replace(smo, progress=smo.progress.until(pause)), state)
        coefficients, scores = state.batch.download()
        refuse_if_unbounded(state.gram, Iterate.of(wave, coefficients, scores))
        if smo.progress.steps[state.numbers].max() < pause:
            return
        pause *= 2


def finish_in_float64(
    smo: Smo, plan: Plan, gram: Gram, exact: Gram, point: Iterate, error: np.ndarray
) -> Iterate:
    """Go on from a float32 solution, until every score near the margin is exact."""
    p, backend = point.problems, gram.backend
    b, scores, rounded = point.coefficients.copy(), point.scores.copy(), point.rounded.copy()
    for first, end in plan.waves(len(p)):
        wave, span = point.part(first, end), p.span(first, end)
        if unfinished(wave, error[first:end], smo.tol[0]).any():
            problems = replace(wave.problems, start=wave.coefficients)
            batch = Batch.upload(backend, problems, wave.scores, first)
            state = DeviceState(batch, gram, plan.block_bytes)
            redone = _finish(smo, state, exact, wave, error[first:end])
            b[:, span], scores[span] = batch.download()
            rounded[span] = ~backend.download(redone)[0]
    return Iterate(p, b, scores, rounded)


def _finish(smo: Smo, state: DeviceState, exact: Gram, wave: Iterate, error: np.ndarray) -> Array:
    """Rescore and solve the rows within twice the error of the margin. Return all exact ones."""
    batch, extremes = state.batch, wave.extremes
    doubtful = np.flatnonzero(unfinished(wave, error, smo.tol[0]))
    redone = batch.backend.asarray(~wave.rounded)
    leeway = np.multiply.outer(error[doubtful], [[-2, 2]])
    while True:
        near, _ = batch.screen(doubtful, extremes[doubtful] + leeway)
        if not (fresh := batch.where(near & ~redone)).offsets[-1]:
            return redone
        batch.set_scores(fresh, batch.products(exact, batch.dual_coef, fresh))
        redone = redone | near
        with state.shrunk(redone, gram=exact) as smaller:
            _solve(smo, smaller)
        extremes = _solve(smo, DeviceState(batch, exact, state.block_bytes), check_first=True)
