"""What the model formats share: which estimators they hold, and taking in a foreign model."""

from dataclasses import replace

import numpy as np

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.integrity import check_integrity
from .._estimators.model import FittedModel
from .._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from .._kernels.formulas import Function, Kernel, Precomputed

ESTIMATORS = {cls.__name__: cls for cls in (SVC, NuSVC, OneClassSVM, SVR, NuSVR)}
"""In the order of `svm-train -s`."""


def storable_model(estimator: BaseSVM, target: str) -> FittedModel:
    """The model, if this is one of the five estimators and its kernel is no Python function."""
    if (cls := type(estimator)) not in ESTIMATORS.values():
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
    return model


def libsvm_shaped_model(estimator: BaseSVM, target: str) -> FittedModel:
    """Like `storable_model`, and LIBSVM itself must be able to express the model."""
    model, feature = storable_model(estimator, target), None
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
            pairs=classes > 2,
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
