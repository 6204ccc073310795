"""Carrying out a plan with SMO: a sub_batch of problems at a time, from the host and back."""

from dataclasses import replace

import numpy as np

from ..._kernels.gram import Gram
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
from .state import DeviceState

FIRST_PAUSE = 1 << 16
"""Pair updates before the first look at whether an unbounded problem has any solution."""


def solve_by_smo(smo: Smo, plan: Plan, gram: Gram, problems: Problems, start: WarmStart) -> Iterate:
    """Solve from the problems' start. If time is short, every sub_batch gets a share of it."""
    coefficients, scores = problems.start.copy(), start.scores.copy()
    fallbacks: dict[tuple[int, int], Iterate | None] = {}  # of each sub_batch that has begun
    size = plan.set_size
    for run, clock in in_turns(smo.progress.clock, list(plan.sub_batches(len(problems)))):
        sub_batch, span = problems.subrange(*run), problems.span(*run)
        turn, own_start = replace(smo, progress=smo.progress.within(clock)), start.take(span)
        if run in fallbacks:
            sub_batch = replace(sub_batch, start=coefficients[:, span].copy())
            own_start = WarmStart(sub_batch.start.sum(axis=0), scores[span])
        batch = Batch.upload(gram.backend, sub_batch, scores[span], run[0])
        state = DeviceState(batch, gram, plan, size)
        fallback = _solve_sub_batch(turn, state, sub_batch, own_start)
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


def _solve_sub_batch(
    smo: Smo, state: DeviceState, sub_batch: Problems, start: WarmStart
) -> Iterate | None:
    """Take a sub_batch's turn. Return the best solution of its `samples`, if it had any."""
    _catch_up(smo, state, sub_batch, start)
    if not np.isfinite(sub_batch.largest_bound):
        _solve_without_bounds(smo, state, sub_batch)
        return None
    best = None
    for sample in samples(sub_batch, state.gram.cost, smo.progress.clock):
        with state.shrunk(state.batch.backend.asarray(sample)) as smaller:
            replace(smo, tol=smo.tol * costs.ROUGHLY).solve(smaller)
        coefficients, scores = state.batch.download()
        point = Iterate.of(sub_batch, coefficients.copy(), scores.copy())
        best = point if best is None else better(best, point)
        smo.progress.clock.check()
    smo.solve(state, check_first=start.active is not None)
    return best


def _catch_up(smo: Smo, state: DeviceState, sub_batch: Problems, start: WarmStart) -> None:
    """Bring a warm start's scores up to the sub_batch's own start. Solve its active set on the way."""
    send, change = state.batch.backend.asarray, sub_batch.start.sum(axis=0) - start.dual_coef
    active = None
    shrinks = smo.shrinking and sub_batch.counts.max() > costs.LARGEST_SET
    if start.active is not None and shrinks and np.isfinite(sub_batch.largest_bound):
        active = start.active
    if (change != 0).any():
        wanted = np.ones(len(change), bool) if active is None else active
        state.batch.add_products(state.gram, send(change), send(wanted))
    if active is not None:
        support, tol = sub_batch.reduce(np.add, sub_batch.start != 0), smo.tol.copy()
        cramped = sub_batch.reduce(np.add, active[None]) < costs.ROOMY * support
        tol[state.numbers[cramped]] *= costs.ROUGHLY
        with state.shrunk(send(active), scored=send(start.dual_coef)) as smaller:
            replace(smo, tol=tol).solve(smaller)


def _solve_without_bounds(smo: Smo, state: DeviceState, sub_batch: Problems) -> None:
    """Pause now and then to see whether SMO can ever end."""
    pause = FIRST_PAUSE
    while True:
        replace(smo, progress=smo.progress.until(pause)).solve(state)
        coefficients, scores = state.batch.download()
        refuse_if_unbounded(state.gram, Iterate.of(sub_batch, coefficients, scores))
        if smo.progress.steps[state.numbers].max() < pause:
            return
        pause *= 2
