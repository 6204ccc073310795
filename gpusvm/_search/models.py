"""The two public search estimators."""

from collections.abc import Collection, Sequence
from typing import ClassVar

import numpy as np

from .._estimators.models import SVC, SVR
from .._estimators.parameters import ClassifierParameters, public_estimator
from .base import GRID, BaseSearch, of_best
from .grid import Axes, spread_around


@public_estimator
class SVCCV(BaseSearch, ClassifierParameters):
    """`SVC` with C and gamma chosen by cross-validation, at a fraction of a grid search's cost."""

    _plain = SVC
    decision_function = of_best("decision_function")
    predict_proba = of_best("predict_proba")
    predict_log_proba = of_best("predict_log_proba")


@public_estimator
class SVRCV(BaseSearch):
    """`SVR` with C, gamma and epsilon chosen by cross-validation."""

    _plain = SVR
    _parameter_constraints: ClassVar = {**BaseSearch._parameter_constraints, "epsilons": GRID}
    epsilons: int | Sequence[float] = 1

    def _target_unit(self, y: np.ndarray) -> float:
        return _deviation(y) or 1.0

    def _more_axes(self, y: np.ndarray) -> Axes:
        if not isinstance(self.epsilons, Collection):
            return {"epsilon": spread_around(0.1 * _deviation(y), int(self.epsilons), 3.0)}
        return {"epsilon": self.epsilons}


def _deviation(y: np.ndarray) -> float:
    """The standard deviation of a target about its own mean."""
    return float(np.sqrt(y.astype(float).var(axis=0).mean()))
