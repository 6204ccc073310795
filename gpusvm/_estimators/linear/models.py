"""The two public linear models. Each is an objective and a list of parameters."""

from dataclasses import field, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import assert_all_finite, check_is_fitted

from ..._backends.types import Array, Namespace
from ..._containers import Data, Input
from ..._kernels.layout import is_sparse
from ..._solvers.linear.objective import Objective
from ..classifier import NEVER, BaseSVC
from ..input import limits
from ..input.labels import check_labels, doubt_classes, is_plainly_labels
from ..parameters import public_estimator
from ..regressor import BaseSVR
from .base import BaseLinear


def _refuse(reason: str, penalty: str, loss: str, dual: bool | str) -> None:
    """scikit-learn's error for arguments that LIBLINEAR has no solver for."""
    raise ValueError(
        f"Unsupported set of arguments: The combination of penalty={penalty!r} and loss={loss!r} "
        f"{reason}, Parameters: penalty={penalty!r}, loss={loss!r}, dual={dual!r}"
    )


def _check_dual(penalty: str, loss: str, dual: bool | str) -> None:
    """`dual` chooses nothing here, but a grid must fail where it does in scikit-learn."""
    squared = loss.startswith("squared")
    if penalty == "l1" and not squared:
        _refuse("is not supported", penalty, loss, False if dual == "auto" else dual)
    if dual != "auto" and (penalty == "l1" if dual else not squared):
        _refuse(f"are not supported when dual={dual}", penalty, loss, dual)


def _flat(_: Namespace, values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values


def _choice(xp: Namespace, values: Array) -> Array:
    """The index of each row's class."""
    if values.shape[1] == 1:
        return xp.astype(values[:, 0] > 0, xp.int64)
    return xp.argmax(values, axis=1)


@public_estimator
class LinearSVC(ClassifierMixin, BaseLinear):
    """Linear support vector classification, in time that follows the entries of X."""

    _parameter_constraints: ClassVar = {
        **BaseLinear._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "class_weight": BaseSVC._parameter_constraints["class_weight"],
    }
    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    intercept_scaling: float = 1
    multi_class: str = "ovr"
    class_weight: dict[Any, float] | str | None = None

    def _class_factors(
        self, names: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        if self.class_weight is None:
            return np.ones(len(names))
        if self.class_weight == "balanced":
            totals = np.bincount(labels, weights)
            return np.asarray(totals.mean() / np.where(totals > 0, totals, np.inf))
        factors = compute_class_weight(self.class_weight, classes=names, y=names)
        assert_all_finite(factors, input_name="class_weight")
        return np.asarray(np.maximum(factors, 0))

    def _objective(self, y: Data, weights: np.ndarray) -> tuple[Objective, dict[str, Data]]:
        if self.multi_class == "ovr":
            _check_dual(self.penalty, self.loss, self.dual)
        plain = is_plainly_labels(y, len(weights))
        y, names = (y, np.unique(y)) if plain else check_labels(y, weights)
        limits.check_classes(len(names))
        if len(names) < 2:
            raise ValueError(
                "This solver needs samples of at least 2 classes in the data, but the data "
                f"contains only one class: {names[0]!r}"
            )
        doubt_classes(len(names), len(y))
        labels = names.searchsorted(np.asarray(y))
        factors = self._class_factors(names, labels, weights)
        (present,) = np.nonzero(np.bincount(labels, weights) * factors)
        if not len(present):
            raise ValueError("Invalid input - class_weight leaves no sample with any weight.")
        return self._problems(labels, self.C * weights, factors, present), {"classes_": names}

    def _problems(
        self, labels: np.ndarray, costs: np.ndarray, factors: np.ndarray, present: np.ndarray
    ) -> Objective:
        """The objective of the classes that are `present`, which are those with any weight."""
        hinge = Objective(labels, costs * factors[labels], "hinge", intercept=self._constant)
        binary = len(factors) == 2
        present = np.array([1]) if binary else present
        if self.multi_class == "crammer_singer":
            if binary:  # The two vectors are opposite, and their difference solves this.
                return replace(hinge, costs=2 * hinge.costs, positives=present)
            limits.check_columns(len(present), len(labels), "classes")
            return replace(hinge, loss="crammer_singer", positives=present)
        hinge = replace(hinge, squared=self.loss == "squared_hinge", lasso=self.penalty == "l1")
        if binary:
            return replace(hinge, positives=present)
        return replace(hinge, costs=costs, positives=present, factors=factors[present])

    def _lay_out(self, objective: Objective, coef: np.ndarray, intercept: np.ndarray) -> None:
        """A class that has no weight is never predicted."""
        classes = len(self.classes_)
        self.coef_, self.intercept_ = coef, intercept if self.fit_intercept else 0.0
        weighty = np.bincount(objective.y, objective.costs, classes) > 0
        if classes == 2 and not weighty.all():
            self.coef_, self.intercept_ = np.zeros_like(coef), np.where(weighty[1:], 1.0, -1.0)
        elif classes > max(len(coef), 2):
            self.coef_ = np.zeros((classes, coef.shape[1]))
            self.coef_[objective.positives] = coef
            self.intercept_ = np.full(classes, NEVER)
            self.intercept_[objective.positives] = intercept

    def decision_function(self, X: Data) -> Data:
        """Decision values: (n_samples,) for two classes, else a column for each class."""
        return self._evaluate(X, _flat)

    def predict(self, X: Data) -> Data:
        """The class of each row."""
        chosen = Input.of(self._evaluate(X, _choice))
        labels = np.asarray(self.classes_).take(chosen.on_host())
        return chosen.answer(labels) if labels.dtype.kind in "biuf" else labels

    score = BaseSVC.score

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which saves memory after an L1 penalty."""
        check_is_fitted(self, msg="Estimator, %(name)s, must be fitted before sparsifying.")
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        check_is_fitted(self, msg="Estimator, %(name)s, must be fitted before densifying.")
        if is_sparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self


@public_estimator
class LinearSVR(RegressorMixin, BaseLinear):
    """Linear support vector regression, in time that follows the entries of X."""

    _parameter_constraints: ClassVar = {
        **BaseLinear._parameter_constraints,
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }
    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    def _objective(self, y: Data, weights: np.ndarray) -> tuple[Objective, dict[str, Data]]:
        _check_dual("l2", self.loss, self.dual)
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y", estimator=self)
        check_consistent_length(weights, y)
        tube = Objective(column_or_1d(y, warn=True), self.C * weights, "tube")
        squared, epsilon = self.loss.startswith("squared"), float(self.epsilon)
        return replace(tube, squared=squared, epsilon=epsilon, intercept=self._constant), {}

    def _lay_out(self, objective: Objective, coef: np.ndarray, intercept: np.ndarray) -> None:
        self.coef_, self.intercept_ = coef[0], intercept if self.fit_intercept else 0.0

    def predict(self, X: Data) -> Data:
        """The value of each row."""
        return self._evaluate(X, _flat)

    score = BaseSVR.score
