"""Carrying out a plan with SMO: a sub-batch of problems at a time, from the host and back."""

from dataclasses import replace
from functools import reduce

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
from .samples import better, solve_samples
from .state import DeviceState

FIRST_PAUSE = 1 << 16
"""Pair updates before the first look at whether an unbounded problem has any solution."""


def solve_by_smo(smo: Smo, plan: Plan, gram: Gram, problems: Problems, start: WarmStart) -> Iterate:
    """Solve from the problems' start. If time is short, every sub-batch gets a share of it."""
    coefficients, scores = problems.start.copy(), start.scores.copy()
    best_samples: dict[tuple[int, int], Iterate | None] = {}  # of each sub-batch that has begun
    set_size = plan.set_size
    for run, share in in_turns(smo.progress.clock, list(plan.sub_batches(len(problems)))):
        span = problems.span(*run)
        own, own_start = problems.subrange(*run), start.take(span)
        if run in best_samples:  # Its last turn was cut short.
            own = replace(own, start=coefficients[:, span].copy())
            own_start = WarmStart(own.start.sum(axis=0), scores[span])
        batch = Batch.upload(gram.backend, own, scores[span], run[0], plan.folds_share)
        state = DeviceState(batch, gram, plan, set_size)
        turn = replace(smo, progress=smo.progress.within(share))
        sample = _solve_sub_batch(turn, state, own, own_start)
        best_samples.setdefault(run, sample)
        coefficients[:, span], scores[span] = batch.download()
        if share.overran:
            set_size = min(set_size, costs.HURRIED_SET)

    for run, sample in best_samples.items():
        if sample is not None and smo.progress.clock.stopped:
            span = problems.span(*run)
            best = better(sample, Iterate.of(sample.problems, coefficients[:, span], scores[span]))
            coefficients[:, span], scores[span] = best.coefficients, best.scores
    return Iterate.of(problems, coefficients, scores, plan.dtype)


def _solve_sub_batch(smo: Smo, state: DeviceState, p: Problems, start: WarmStart) -> Iterate | None:
    """Solve a state in place. Return the best solution of its samples, if it took any."""
    _catch_up(smo, state, p, start)
    if p.largest_bound == np.inf:
        _solve_without_bounds(smo, state, p)
        return None
    best_sample = solve_samples(smo, state, p)
    smo.solve(state, check_first=start.active is not None)
    return best_sample


def _catch_up(smo: Smo, state: DeviceState, p: Problems, start: WarmStart) -> None:
    """Bring a warm start's scores up to the problems' own start.

    If it knows an active set, only that is brought up and solved first. Leaving the shrunk state
    then updates all other scores in one pass.
    """
    send = state.batch.backend.asarray
    can_shrink = smo.shrinking and p.longest > costs.LARGEST_SET
    active = start.active if can_shrink and p.largest_bound < np.inf else None
    if np.count_nonzero(change := reduce(np.add, p.start) - start.dual_coef):
        state.batch.add_products(state.gram, send(change), None if active is None else send(active))
    if active is None:
        return
    support = p.reduce(np.add, p.start != 0)
    likely_incomplete = p.reduce(np.add, active[None]) < costs.ROOMY * support
    tol = smo.tol.copy()
    tol[state.numbers[likely_incomplete]] *= costs.ROUGHLY
    with state.shrunk(send(active), scored=send(start.dual_coef)) as smaller:
        replace(smo, tol=tol).solve(smaller)


def _solve_without_bounds(smo: Smo, state: DeviceState, p: Problems) -> None:
    """Pause now and then to see whether SMO can ever end."""
    pause = FIRST_PAUSE
    while True:
        replace(smo, progress=smo.progress.until(pause)).solve(state)
        coefficients, scores = state.batch.download()
        refuse_if_unbounded(state.gram, Iterate.of(p, coefficients, scores))
        if smo.progress.steps[state.numbers].max() < pause:
            return
        pause *= 2
