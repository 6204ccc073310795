"""The five public estimators. Each is a formulation and a list of parameters."""

from numbers import Real
from typing import ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval

from .._backends.types import Array
from .._containers import Data
from .._solvers.engine import Engine
from .._solvers.problem import formulations
from .._solvers.problem.problems import Problems
from .._solvers.problem.solution import Solution
from .._solvers.problem.tasks import Tasks, columns
from .base import FRACTION, PENALTY, BaseSVM
from .classifier import BaseSVC
from .detector import BaseDetector
from .fitting.fit import Result, Targets
from .model import FittedModel
from .parameters import public_estimator
from .prediction.predictor import Predictor
from .regressor import BaseSVR


@public_estimator
class SVC(BaseSVC):
    """C-support vector classification."""

    _parameter_constraints: ClassVar = {**BaseSVC._parameter_constraints, "C": PENALTY}
    C: float = 1.0

    def _formulate(self, tasks: Tasks) -> Problems:
        return formulations.c_svc(tasks, self.C)


@public_estimator
class NuSVC(BaseSVC):
    """ν-support vector classification."""

    _parameter_constraints: ClassVar = {**BaseSVC._parameter_constraints, "nu": FRACTION}
    nu: float = 0.5

    def _refuse_lone_class(self) -> None:
        raise ValueError("specified nu is infeasible: only one class has positive weights.")

    def _targets(self, y: Data, weights: np.ndarray) -> Targets:
        targets = super()._targets(y, weights)
        largest = formulations.largest_nu(targets.tasks)
        worst = int(np.argmin(np.where(largest > 0, largest, np.inf)))
        if self.nu > largest[worst] * (1 + 1e-12):
            names = np.asarray(targets.classes).tolist()
            pair = targets.tasks.partition.of_problem[worst]
            sides = [names[k] for k in pair] if len(pair) == 2 else [names[worst], "the rest"]
            raise ValueError(
                f"specified nu is infeasible: for {sides[0]!r} against {sides[1]!r}, nu can be at "
                f"most {largest[worst]:.13g}, but it is {self.nu:g}."
            )
        return targets

    def _formulate(self, tasks: Tasks) -> Problems:
        # A fold can be a little less balanced than the whole.
        return formulations.nu_svc(tasks, np.minimum(self.nu, formulations.largest_nu(tasks)))


@public_estimator
class SVR(BaseSVR):
    """ε-support vector regression."""

    _parameter_constraints: ClassVar = {
        **BaseSVR._parameter_constraints,
        "C": PENALTY,
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
    }
    C: float = 1.0
    epsilon: float = 0.1

    def _formulate(self, tasks: Tasks) -> Problems:
        return formulations.epsilon_svr(tasks, self.C, self.epsilon)


@public_estimator
class NuSVR(BaseSVR):
    """ν-support vector regression, which finds the width of its own tube. C must be finite."""

    _parameter_constraints: ClassVar = {
        **BaseSVR._parameter_constraints,
        "C": [Interval(Real, 0.0, None, closed="neither")],
        "nu": FRACTION,
    }
    C: float = 1.0
    nu: float = 0.5

    def _formulate(self, tasks: Tasks) -> Problems:
        return formulations.nu_svr(tasks, self.C, self.nu)


@public_estimator
class OneClassSVM(BaseDetector):
    """Novelty detection: a region that holds most of the training rows."""

    _parameter_constraints: ClassVar = {**BaseSVM._parameter_constraints, "nu": FRACTION}
    nu: float = 0.5

    def _targets(self, y: Data, weights: np.ndarray) -> Targets:
        return Targets(columns(np.ones((1, len(weights))), weights))

    def _formulate(self, tasks: Tasks) -> Problems:
        return formulations.one_class(tasks, self.nu)

    def _complete(
        self, model: FittedModel, targets: Targets, engine: Engine, solution: Solution
    ) -> Result:
        """Put the boundary just outside the rows that lie on it, so that rounding decides none.

        Then only rows at their bound can be outliers, and those weigh at most nu of all.
        """
        point = solution.point
        lowest_inside = point.extremes[:, 0, 0]
        tol = engine.settings.tol * point.unit
        slack = np.minimum(solution.findings.error, tol / 3)
        slack += tol / 2 if model.dtype == "float32" else tol / 100
        intercept = np.maximum(model.intercept, slack - lowest_inside)
        return Result(model if model.fit_status else model.amended(intercept=intercept), [])

    @property
    def offset_(self) -> np.ndarray:
        """`score_samples` minus `decision_function`."""
        return -self.intercept_

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit the region to X. `y` is ignored, and the rest is as in `SVC.fit`."""
        return self._fit(X, None, sample_weight)

    def decision_function(self, X: Data) -> Data:
        """Positive inside the region and negative outside."""
        return self._decisions(X)

    def score_samples(self, X: Data) -> Data:
        """The decision values without their intercept."""
        return self._evaluate(X, lambda _, values: values[0, :] + float(self.offset_[0]))

    def predict(self, X: Data) -> Data:
        """+1 for each row inside the region, and -1 for an outlier."""

        def side(predictor: Predictor, decisions: Array) -> Array:
            xp = predictor.backend.xp
            return 2 * xp.astype(decisions[0, :] > 0, xp.int64) - 1

        return self._evaluate(X, side)
