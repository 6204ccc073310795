"""Cross-validating a classifier's problems, to fit the sigmoids of `predict_proba`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..._solvers.engine import Engine
from ..._solvers.problem.feasible import restart
from ..._solvers.problem.problems import Problems
from ..._solvers.problem.solution import Solution
from ..._solvers.problem.tasks import Tasks
from ..._solvers.problem.warm_start import WarmStart, near_margin
from ..fitting.fit import Targets
from ..fitting.reporting import complaints
from ..input.multilabel import factor_at, is_multilabel, rarest_labels
from ..model import FittedModel
from ..prediction.preparation import training_predictor
from . import platt
from .sharpness import sharpness

NO_FOLDS = (
    "The fit ended before it could cross-validate its probabilities. They come from the training "
    "rows' own decision values, and so are too confident."
)
ROUGH = "The fit ended before it had calibrated its probabilities in full. They may be too flat."


def calibrate(
    formulate: Callable[[Tasks], Problems],
    model: FittedModel,
    targets: Targets,
    engine: Engine,
    solution: Solution,
    random: np.random.RandomState,
    sharpen: bool,
) -> tuple[np.ndarray, list[Warning]]:
    """`probA_` and `probB_`, and one of each kind of complaint about the folds.

    As many tasks are taken at a time as keep their folds' arrays small.
    """
    tasks, factors = targets.tasks, np.asarray(targets.class_weight)
    if is_multilabel(targets):
        strata, factors = rarest_labels(tasks), factor_at(tasks, factors)
    else:
        strata, factors = tasks.labels, np.where(factors > 0, factors, 1)[tasks.labels[tasks.rows]]
    folds, lines = platt.assign_folds(replace(tasks, labels=strata), random), []
    said: dict[type, Warning] = {}
    clock, held_out = engine.settings.clock, np.empty(len(tasks.rows))
    weights, cross_validated = tasks.weights / factors, True
    for run in platt.runs(tasks, engine.backend.tuning.sub_batch_bytes):
        some = tasks.subrange(*run)
        own = solution.subrange(*run)
        if clock.check(engine.work_of_scoring(own) if clock.limited else 0.0):
            decisions = engine.decisions(own, np.arange(len(some.rows)))
            said[ConvergenceWarning] = ConvergenceWarning(NO_FOLDS)
            cross_validated = False
        else:
            decisions, solved = _cross_validate(formulate, some, folds, engine, own)
            said |= {type(warning): warning for warning in complaints(solved, engine.settings)}
        held_out[span := tasks.span(*run)] = decisions
        lines.append(platt.fit_sigmoids(engine.backend, some, decisions, weights[span]))

    sigmoids = np.hstack(lines)
    if len(tasks) == 1:  # LIBSVM's sigmoid is then the first class's, of the negated decision.
        sigmoids[1] *= -1
    elif sharpen and cross_validated and not is_multilabel(targets):
        predictor = training_predictor(model, engine.gram_of(solution))
        sigmoids *= sharpness(predictor, replace(tasks, weights=weights), held_out, sigmoids, clock)
        if clock.stopped:
            said.setdefault(ConvergenceWarning, ConvergenceWarning(ROUGH))
    return sigmoids, list(said.values())


def _cross_validate(
    formulate: Callable[[Tasks], Problems],
    tasks: Tasks,
    folds: np.ndarray,
    engine: Engine,
    solution: Solution,
) -> tuple[np.ndarray, Solution]:
    """Each position's held-out decision value, and the folds. They start from the whole."""
    point, (copies, held_out) = solution.point, tasks.folded(folds, platt.FOLDS)
    known = point.dual_coef, point.scores, near_margin(point)
    dual_coef, scores, active = (tasks.repeat(array, platt.FOLDS) for array in known)
    start = WarmStart(dual_coef, scores, float(solution.findings.error.max()), active)
    solved = engine.solve(restart(formulate(copies), dual_coef), start)

    # A held-out row stays in its fold's problem at zero weight. Its coefficient is then zero,
    # so its label cannot reach that model, and its score is its decision value.
    order, decisions = np.argsort(held_out), np.empty(len(held_out))
    decisions[order] = engine.decisions(solved, held_out[order])
    return decisions, solved
