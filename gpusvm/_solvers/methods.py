"""Running the method that a plan names."""

from dataclasses import replace

from .._kernels.gram import Gram
from .._kernels.training import FeatureSet, TrainingSet
from .checks import precision
from .linear.dual import solve_linear
from .other_methods.gradient_batch import solve_by_gradient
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
    if plan.method is Method.LINEAR:
        assert isinstance(data, FeatureSet)
        problems, start = solve_linear(data, problems, smo.tol, progress)
        if progress.clock.stopped:  # SMO need only measure the violation.
            smo = replace(smo, progress=progress.until(0))
    return solve_by_smo(smo, plan, gram, problems, start)
