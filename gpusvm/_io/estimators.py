"""What the model formats share: which estimators they hold, and taking in a foreign model."""

import reprlib
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.integrity import check_integrity, check_weights
from .._estimators.linear.base import BaseLinear
from .._estimators.linear.models import LinearSVC, LinearSVR
from .._estimators.model import FittedModel
from .._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from .._estimators.state import is_fitted_attribute
from .._kernels.formulas import Function, Kernel, Precomputed

ESTIMATORS = {cls.__name__: cls for cls in (SVC, NuSVC, OneClassSVM, SVR, NuSVR)}
"""The kernel models, in the order of `svm-train -s`."""

LINEAR_ESTIMATORS = {cls.__name__: cls for cls in (LinearSVC, LinearSVR)}
STORABLE: dict[str, type[BaseEstimator]] = ESTIMATORS | LINEAR_ESTIMATORS


def _check_whole(estimator: BaseEstimator) -> None:
    if isinstance(estimator, BaseLinear):
        check_weights(estimator)
    else:
        check_integrity(model_of(estimator), type(estimator).__name__)


def check_storable(estimator: BaseEstimator, target: str) -> None:
    """Raise unless this is one of our fitted models, and its kernel is no Python function."""
    cls = type(estimator)
    # By name, since what `patch_sklearn` puts in place of a class is stored as that class.
    if cls.__module__ != "gpusvm" or cls.__name__ not in STORABLE:
        searched = hasattr(estimator, "best_estimator_")
        hint = "Pass its best_estimator_, or use" if searched else "Use"
        raise TypeError(
            f"{target} takes gpusvm's {', '.join(STORABLE)}, not {cls.__module__}."
            f"{cls.__name__}. {hint} joblib.dump to store it."
        )
    if isinstance(estimator, BaseSVM) and (
        isinstance(model_of(estimator).kernel, Function) or callable(estimator.kernel)
    ):
        raise ValueError(f"{target} cannot hold a callable kernel. Use joblib.dump to store it.")
    _check_whole(estimator)


def _stored(state: dict[str, Any], estimator: BaseEstimator) -> dict[str, Any]:
    """The entries that are parameters of this estimator, or fitted attributes."""
    names = estimator.get_params().keys() | filter(is_fitted_attribute, state)
    return {name: value for name, value in state.items() if name in names and name != "_held_out"}


def state_of_estimator(estimator: BaseEstimator) -> tuple[str, dict[str, Any]]:
    """The name of an estimator's class, and its parameters and fitted attributes."""
    return type(estimator).__name__, _stored(vars(estimator), estimator)


def restored_estimator(kind: str, state: dict[str, Any]) -> BaseEstimator:
    """The inverse of `state_of_estimator`, which checks what it is given."""
    if kind not in STORABLE:
        raise ValueError(f"it holds the unknown estimator {reprlib.repr(kind)}")
    estimator = STORABLE[kind]()
    if unknown := state.keys() - _stored(state, estimator).keys():
        raise ValueError(f"{reprlib.repr(min(unknown))} is not an attribute of a model")
    vars(estimator).update(state)
    _check_whole(estimator)
    return estimator


def plain_copy(estimator: BaseEstimator, kind: str, changes: dict[str, Any]) -> BaseEstimator:
    """An instance of a subclass of one of ours, as one of that class itself."""
    state = _stored(vars(estimator), STORABLE[kind]())
    return restored_estimator(kind, deepcopy(state | changes))


def libsvm_shaped_model(estimator: BaseSVM, target: str) -> FittedModel:
    """The model, if it is storable and LIBSVM itself can express it."""
    check_storable(estimator, target)
    model, feature = model_of(estimator), None
    if len(model.intercept) > 1 and not model.pairs:
        feature = "multi_class='ovr'" if model.n_classes else "several targets"
    elif model.kernel.libsvm_name is None:
        feature = f"kernel={model.kernel.name!r}"
    if feature:
        raise ValueError(f"{target} cannot express a model with {feature}. Use gpusvm.save.")
    return model


def imported(estimator: BaseSVM, model: FittedModel) -> BaseSVM:
    """An estimator that holds a model from elsewhere. Figures that we cannot know are NaN."""
    unknown = np.full(problems := len(model.intercept), np.nan)
    model = replace(model, objective=unknown, kkt_violation=unknown.copy(), dual_gap=unknown.copy())
    if classes := model.n_classes:
        model = replace(
            model,
            pairs=classes > 2 and model.dual_coef.shape[0] == classes - 1,
            margin=unknown.copy(),
            n_iter=model.n_iter + np.zeros(problems, np.asarray(model.n_iter).dtype),
            class_weight=np.ones(classes) if model.class_weight is None else model.class_weight,
            probA=np.empty(0) if model.probA is None else model.probA,
            probB=np.empty(0) if model.probB is None else model.probB,
        )
    check_integrity(model, type(estimator).__name__)
    return with_model(estimator, model)


def constant(kernel: Kernel, label: int, width: int) -> FittedModel:
    """A classifier that knows one class only, as LIBSVM's does after seeing no other."""
    rows = width if isinstance(kernel, Precomputed) else 0
    return FittedModel(
        kernel=kernel,
        classes=np.array([label]),
        n_support=np.zeros(1, np.int32),
        support=np.empty(0, np.int32),
        support_vectors=np.empty((0, width - rows)),
        dual_coef=np.empty((1, 0)),
        intercept=np.array([-1.0]),  # A negative decision is for the first class.
        n_features_in=width,
        shape_fit=(rows, width),
    )
