"""Running the method that a plan names."""

from dataclasses import replace

import numpy as np

from .._kernels.gram import Gram
from .._kernels.training import FeatureSet, TrainingSet
from .checks import precision
from .linear.dual import solve_linear
from .other_methods.gradient_batch import solve_by_gradient
from .plan.planner import Method, Plan
from .problem.iterate import Iterate
from .problem.problems import Problems
from .problem.warm_start import WarmStart
from .progress import Progress
from .smo.loop import Smo
from .smo.sub_batches import solve_by_smo


def _trial(plan: Plan, smo: Smo, gram: Gram, problems: Problems, start: WarmStart) -> Iterate:
    """A few steps of SMO. They count only for the problems that they solve."""
    progress = smo.progress
    limit = min(int(progress.steps.max()) + plan.trial_steps, progress.limit)
    aside = Progress(progress.steps, limit, 0, None, progress.clock)
    draft = solve_by_smo(replace(smo, progress=aside), plan, gram, problems, start)
    if (solved := np.flatnonzero(draft.violation <= smo.tol)).size:
        steps = aside.steps[solved] - progress.steps[solved]
        new = problems.reduce(np.add, 1 * (draft.coefficients != 0) - (problems.start != 0))
        active = len(problems.rows)
        progress.record(solved, steps, draft.violation, int(new[solved].sum()), active)
    return draft


def carry_out(
    plan: Plan,
    smo: Smo,
    data: TrainingSet,
    gram: Gram,
    problems: Problems,
    start: WarmStart,
    final_tol: float,
) -> Iterate:
    """Solve to the tolerances and within the limits that `smo` holds, by any method."""
    progress = smo.progress
    if plan.method is Method.GRADIENT:
        return solve_by_gradient(data, gram, problems, smo.tol, progress)
    if start.error and not precision.can_inherit(
        start.error, plan.dtype, final_tol * problems.unit.min()
    ):
        start = start.forgotten()
    if plan.method is Method.LINEAR:
        assert isinstance(data, FeatureSet)
        if plan.trial_steps:
            draft = _trial(plan, smo, gram, problems, start)
            if (solved := draft.violation <= smo.tol).all():
                return draft
            kept = np.where(problems.per_position(solved), draft.coefficients, problems.start)
            problems = replace(problems, start=kept)
        problems, start = solve_linear(data, problems, smo.tol, progress)
        if progress.clock.stopped:  # SMO need only measure the violation.
            smo = replace(smo, progress=progress.until(0))
    return solve_by_smo(smo, plan, gram, problems, start)
