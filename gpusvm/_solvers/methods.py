"""Running the method that a plan names."""

from dataclasses import replace

from .._kernels.gram import Gram
from .._kernels.training import FeatureSet, TrainingSet
from .checks import precision
from .other_methods import interior
from .other_methods.gradient_batch import solve_by_gradient
from .plan import costs
from .plan.planner import Method, Plan
from .problem.iterate import Iterate
from .problem.problems import Problems
from .problem.warm_start import WarmStart
from .smo.loop import Smo
from .smo.sub_batches import solve_by_smo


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
    if not precision.can_inherit(start.error, plan.dtype, final_tol * problems.unit.min()):
        start = start.forgotten()
    if plan.method is Method.SMO:
        return solve_by_smo(smo, plan, gram, problems, start)

    # SMO has a head start. A resumed fit gives it all the time, or short pieces might never end.
    share = progress.clock.share(1.0 if problems.start.any() else costs.HEAD_START_SHARE)
    head_start = replace(smo, progress=progress.until(plan.head_start).within(share))
    point = solve_by_smo(head_start, plan, gram, problems, start)
    late = (point.violation > smo.tol) & (progress.allowance(slice(None)) > 0)
    if not late.any():
        return point
    assert isinstance(data, FeatureSet)
    problems, start = interior.improve(data, point, late, progress.clock)
    if progress.clock.stopped:  # The scores need only catch up.
        smo = replace(smo, progress=progress.until(0))
    return solve_by_smo(smo, plan, gram, problems, start)
