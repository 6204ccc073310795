"""Carrying out a plan with SMO: a wave of problems at a time, from the host and back."""

from dataclasses import replace

import numpy as np

from ..._backends.types import Array
from ..._distributed.state import spread
from ..._kernels.gram import Gram
from ..checks.precision import unfinished
from ..checks.unbounded import refuse_if_unbounded
from ..clock import in_turns
from ..plan import costs
from ..plan.planner import Plan
from ..problem.iterate import Iterate
from ..problem.problems import Problems
from ..problem.warm_start import WarmStart
from .batch import Batch
from .loop import Smo
from .samples import better, samples
from .sharing import pool_mask
from .state import DeviceState

FIRST_PAUSE = 1 << 16
"""Pair updates before the first look at whether an unbounded problem has any solution."""


def solve_by_smo(smo: Smo, plan: Plan, gram: Gram, problems: Problems, start: WarmStart) -> Iterate:
    """Solve from the problems' start. If time is short, every wave gets a share of it."""
    coefficients, scores = problems.start.copy(), start.scores.copy()
    fallbacks: dict[tuple[int, int], Iterate | None] = {}  # of each wave that has begun
    size = plan.set_size
    for run, clock in in_turns(smo.progress.clock, list(plan.waves(len(problems)))):
        wave, span = problems.part(*run), problems.span(*run)
        turn, own_start = replace(smo, progress=smo.progress.within(clock)), start.take(span)
        if run in fallbacks:
            wave = replace(wave, start=coefficients[:, span].copy())
            own_start = WarmStart(wave.start.sum(axis=0), scores[span])
        batch = Batch.upload(gram.backend, wave, scores[span], run[0])
        state = DeviceState(batch, gram, plan.block_bytes, size)
        fallback = _solve_wave(turn, state, wave, own_start)
        fallbacks.setdefault(run, fallback)
        coefficients[:, span], scores[span] = batch.download()
        if clock.overran:
            size = min(size, costs.HURRIED_SET)

    for run, fallback in fallbacks.items():
        if fallback is not None and smo.progress.clock.stopped:
            span = problems.span(*run)
            latest = Iterate.of(fallback.problems, coefficients[:, span], scores[span])
            best = better(fallback, latest)
            coefficients[:, span], scores[span] = best.coefficients, best.scores
    return Iterate.of(problems, coefficients, scores, plan.dtype)


def _solve_wave(smo: Smo, state: DeviceState, wave: Problems, start: WarmStart) -> Iterate | None:
    """Take a wave's turn. Return the best solution of its `samples`, if it had any."""
    _catch_up(smo, state, wave, start)
    if not np.isfinite(wave.largest_bound):
        _solve_without_bounds(smo, state, wave)
        return None
    best = None
    for sample in samples(wave, state.gram.cost, smo.progress.clock):
        with state.shrunk(state.batch.backend.asarray(sample)) as smaller:
            _solve(replace(smo, tol=smo.tol * costs.ROUGHLY), smaller)
        coefficients, scores = state.batch.download()
        point = Iterate.of(wave, coefficients.copy(), scores.copy())
        best = point if best is None else better(best, point)
        smo.progress.clock.check()
    _solve(smo, state, check_first=start.active is not None)
    return best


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
    smo: Smo, plan: Plan, gram: Gram, exact: Gram, point: Iterate, error: np.ndarray, tol: float
) -> Iterate:
    """Go on from a float32 solution, until every score near the margin is exact."""
    p, backend = point.problems, gram.backend
    b, scores, rounded = point.coefficients.copy(), point.scores.copy(), point.rounded.copy()
    for first, end in plan.waves(len(p)):
        wave, span = point.part(first, end), p.span(first, end)
        if len(doubtful := np.flatnonzero(unfinished(wave, error[first:end], tol))):
            problems = replace(wave.problems, start=wave.coefficients)
            batch = Batch.upload(backend, problems, wave.scores, first)
            state = DeviceState(batch, gram, plan.block_bytes)
            redone = _finish(smo, state, exact, wave, doubtful, error[first:end])
            b[:, span], scores[span] = batch.download()
            rounded[span] = ~backend.download(redone)[0]
    return Iterate(p, b, scores, rounded)


def _finish(
    smo: Smo,
    state: DeviceState,
    exact: Gram,
    wave: Iterate,
    doubtful: np.ndarray,
    error: np.ndarray,
) -> Array:
    """Rescore and solve the rows within twice the error of the margin. Return all exact ones."""
    batch, extremes = state.batch, wave.extremes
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
