"""What the model formats share: which estimators they hold, and taking in a foreign model."""

import reprlib
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.integrity import check_integrity
from .._estimators.model import FittedModel
from .._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from .._estimators.state import is_fitted_attribute
from .._kernels.formulas import Function, Kernel, Precomputed

ESTIMATORS = {cls.__name__: cls for cls in (SVC, NuSVC, OneClassSVM, SVR, NuSVR)}
"""In the order of `svm-train -s`."""


def check_storable(estimator: BaseEstimator, target: str) -> None:
    """Raise unless this is one of our fitted models, and its kernel is no Python function."""
    cls = type(estimator)
    # By name, since what `patch_sklearn` puts in place of a class is stored as that class.
    if cls.__module__ != "gpusvm" or cls.__name__ not in ESTIMATORS:
        searched = hasattr(estimator, "best_estimator_")
        hint = "Pass its best_estimator_, or use" if searched else "Use"
        raise TypeError(
            f"{target} takes gpusvm's {', '.join(ESTIMATORS)}, not {cls.__module__}."
            f"{cls.__name__}. {hint} joblib.dump to store it."
        )
    model = model_of(estimator)
    if callable(estimator.kernel) or isinstance(model.kernel, Function):
        raise ValueError(f"{target} cannot hold a callable kernel. Use joblib.dump to store it.")
    check_integrity(model, cls.__name__)


def _is_stored(name: str, estimator: BaseEstimator) -> bool:
    return name in estimator.get_params() or (is_fitted_attribute(name) and name != "_held_out")


def state_of_estimator(estimator: BaseEstimator) -> tuple[str, dict[str, Any]]:
    """The name of an estimator's class, and its parameters and fitted attributes."""
    state = {name: value for name, value in vars(estimator).items() if _is_stored(name, estimator)}
    return type(estimator).__name__, state


def restored_estimator(kind: str, state: dict[str, Any]) -> BaseEstimator:
    """The inverse of `state_of_estimator`, which checks what it is given."""
    if kind not in ESTIMATORS:
        raise ValueError(f"it holds the unknown estimator {reprlib.repr(kind)}")
    estimator = ESTIMATORS[kind]()
    for name, value in state.items():
        if not _is_stored(name, estimator):
            raise ValueError(f"{reprlib.repr(name)} is not an attribute of a model")
        setattr(estimator, name, value)
    check_integrity(model_of(estimator), kind)
    return estimator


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
