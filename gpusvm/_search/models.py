"""The two public search estimators."""

from collections.abc import Collection, Sequence
from typing import ClassVar

import numpy as np

from .._estimators.models import SVC, SVR
from .._estimators.parameters import ClassifierParameters, public_estimator
from .base import GRID, BaseSearch, of_best, spread_around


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

    def _more_axes(self, y: np.ndarray) -> dict[str, Sequence[float]]:
        if not isinstance(self.epsilons, Collection):
            return {"epsilon": spread_around(0.1 * y.astype(float).std(), int(self.epsilons), 3.0)}
        return {"epsilon": self.epsilons}
