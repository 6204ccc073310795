"""The two public search estimators."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._estimators.docstrings import documented
from .._estimators.models import SVC, SVR
from .base import GRID, BaseSearch, best_has, spread_around


@documented
class SVCCV(BaseSearch):
    """`SVC` with C and gamma chosen by cross-validation, at a fraction of a grid search's cost."""

    _plain = SVC

    def __init__(
        self,
        *,
        Cs: int | Sequence[float] = 9,
        gammas: int | Sequence[float | str] = 5,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str | Callable[..., int] = True,
        n_jobs: int | None = None,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool | str = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        multi_class: str = "ovo",
        device: str = "auto",
        solver: str = "auto",
        precision: str = "auto",
    ) -> None:
        self._keep(locals())

    def _more_axes(self, y: np.ndarray) -> dict[str, Any]:
        return {}

    @available_if(best_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """`decision_function` of the best estimator."""
        return self._best().decision_function(X)

    @available_if(best_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """`predict_proba` of the best estimator."""
        return self._best().predict_proba(X)

    @available_if(best_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Any:
        """`predict_log_proba` of the best estimator."""
        return self._best().predict_log_proba(X)


@documented
class SVRCV(BaseSearch):
    """`SVR` with C, gamma and epsilon chosen by cross-validation."""

    _plain = SVR
    _parameter_constraints: ClassVar = {**BaseSearch._parameter_constraints, "epsilons": GRID}
    epsilons: Any

    def __init__(
        self,
        *,
        Cs: int | Sequence[float] = 9,
        gammas: int | Sequence[float | str] = 5,
        epsilons: int | Sequence[float] = 1,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str | Callable[..., int] = True,
        n_jobs: int | None = None,
        kernel: str | Callable[..., Any] = "rbf",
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

    def _more_axes(self, y: np.ndarray) -> dict[str, Any]:
        if isinstance(self.epsilons, Integral):
            return {"epsilon": spread_around(0.1 * y.astype(float).std(), int(self.epsilons), 3.0)}
        return {"epsilon": self.epsilons}
