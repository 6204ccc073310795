"""The two public search estimators."""

from collections.abc import Collection, Sequence
from typing import ClassVar

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._estimators.classifier import ClassWeight, Seed
from .._estimators.docstrings import documented
from .._estimators.inputs import Data
from .._estimators.kernels import KernelFunction
from .._estimators.models import SVC, SVR
from .base import GRID, BaseSearch, Scoring, Splits, best_has, spread_around
from .results import Refit


@documented
class SVCCV(BaseSearch):
    """`SVC` with C and gamma chosen by cross-validation, at a fraction of a grid search's cost."""

    _plain = SVC

    def __init__(
        self,
        *,
        Cs: int | Sequence[float] = 9,
        gammas: int | Sequence[float | str] = 5,
        cv: Splits = 5,
        scoring: Scoring = None,
        refit: Refit = True,
        n_jobs: int | None = None,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool | str = False,
        class_weight: ClassWeight = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        multi_class: str = "ovo",
        device: str = "auto",
        solver: str = "auto",
        precision: str = "auto",
    ) -> None:
        self._keep(locals())

    def _more_axes(self, y: np.ndarray) -> dict[str, Sequence[float]]:
        return {}

    @available_if(best_has("decision_function"))
    def decision_function(self, X: Data) -> Data:
        """`decision_function` of the best estimator."""
        return self._best().decision_function(X)

    @available_if(best_has("predict_proba"))
    def predict_proba(self, X: Data) -> Data:
        """`predict_proba` of the best estimator."""
        return self._best().predict_proba(X)

    @available_if(best_has("predict_log_proba"))
    def predict_log_proba(self, X: Data) -> Data:
        """`predict_log_proba` of the best estimator."""
        return self._best().predict_log_proba(X)


@documented
class SVRCV(BaseSearch):
    """`SVR` with C, gamma and epsilon chosen by cross-validation."""

    _plain = SVR
    _parameter_constraints: ClassVar = {**BaseSearch._parameter_constraints, "epsilons": GRID}
    epsilons: int | Sequence[float]

    def __init__(
        self,
        *,
        Cs: int | Sequence[float] = 9,
        gammas: int | Sequence[float | str] = 5,
        epsilons: int | Sequence[float] = 1,
        cv: Splits = 5,
        scoring: Scoring = None,
        refit: Refit = True,
        n_jobs: int | None = None,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        device: str = "auto",
        solver: str = "auto",
        precision: str = "auto",
    ) -> None:
        self._keep(locals())

    def _more_axes(self, y: np.ndarray) -> dict[str, Sequence[float]]:
        if not isinstance(self.epsilons, Collection):
            return {"epsilon": spread_around(0.1 * y.astype(float).std(), int(self.epsilons), 3.0)}
        return {"epsilon": self.epsilons}
