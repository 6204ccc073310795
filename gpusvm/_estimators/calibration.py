"""Cross-validating a classifier's problems, to fit the sigmoids of `predict_proba`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._solvers.engine import Engine
from .._solvers.problem.feasible import restart
from .._solvers.problem.problems import Problems
from .._solvers.problem.solution import Solution
from .._solvers.problem.tasks import Tasks
from .._solvers.problem.warm_start import WarmStart, near_margin
from . import platt
from .fitting import Targets
from .multilabel import factor_at, is_multilabel, rarest_labels
from .reporting import complaints


def calibrate(
    formulate: Callable[[Tasks], Problems],
    targets: Targets,
    engine: Engine,
    solution: Solution,
    random: np.random.RandomState,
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
    for run in platt.runs(tasks, engine.backend.tuning.wave_bytes):
        some = tasks.part(*run)
        copies, held_out = some.folded(folds, platt.FOLDS)
        start = _start_of_folds(some, solution.part(*run))
        solved = engine.solve(restart(formulate(copies), start.dual_coef), start)
        said |= {type(warning): warning for warning in complaints(solved, engine.settings)}

        # A held-out row stays in its fold's problem at zero weight. Its coefficient is then zero,
        # so its label cannot reach that model, and its score is its decision value.
        order, decisions = np.argsort(held_out), np.empty(len(held_out))
        decisions[order] = engine.decisions(solved, held_out[order])
        weights = some.weights / factors[tasks.span(*run)]
        lines.append(platt.fit_sigmoids(engine.backend, some, decisions, weights))
    # With two classes LIBSVM's sigmoid is the first class's, of the negated decision.
    return np.hstack(lines) * [[1], [-1 if len(tasks) == 1 else 1]], list(said.values())


def _start_of_folds(tasks: Tasks, solution: Solution) -> WarmStart:
    """Each fold starts from the solution on all rows."""
    point = solution.point
    known = point.dual_coef, point.scores, near_margin(point)
    dual_coef, scores, active = (tasks.repeat(array, platt.FOLDS) for array in known)
    return WarmStart(dual_coef, scores, float(solution.findings.error.max()), active)
