"""What the model formats share: which estimators they hold, and building one from its parts."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._estimators.integrity import check_integrity
from .._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM

ESTIMATORS: dict[str, Any] = {cls.__name__: cls for cls in (SVC, NuSVC, OneClassSVM, SVR, NuSVR)}
"""In the order of `svm-train -s`."""


def check_storable(model: Any, target: str) -> None:
    """Raise unless this is one of the five estimators, fitted with a built-in kernel."""
    if type(model) not in ESTIMATORS.values():
        hint = "Pass its best_estimator_, or use" if hasattr(model, "best_estimator_") else "Use"
        raise TypeError(
            f"{target} takes gpusvm's {', '.join(ESTIMATORS)}, not {type(model).__module__}."
            f"{type(model).__name__}. {hint} joblib.dump to store it."
        )
    check_is_fitted(model)
    if callable(model.kernel) or model._form["kernel"] == "callable":
        raise ValueError(f"{target} cannot hold a callable kernel. Use joblib.dump to store it.")
    check_integrity(model)


def check_libsvm_shaped(model: Any, target: str) -> None:
    """Like `check_storable`, and LIBSVM itself must be able to express the model."""
    check_storable(model, target)
    if len(model.intercept_) > 1 and not model._form["pairs"]:
        feature = "multi_class='ovr'" if hasattr(model, "classes_") else "several targets"
        raise ValueError(f"{target} cannot express a model with {feature}. Use gpusvm.save.")


def assemble(model: Any, **attributes: Any) -> Any:
    """Make an estimator fitted with attributes from elsewhere. What they leave out is NaN."""
    problems, classes = len(attributes["intercept_"]), len(attributes.get("classes_", ()))
    unknown = ["objective_", "kkt_violation_", "dual_gap_"]
    defaults: dict[str, Any] = {"device_": "cpu", "fit_status_": 0, "n_iter_": 0}
    if classes:
        unknown.append("margin_")
        defaults |= {"n_iter_": np.zeros(problems, np.int64), "class_weight_": np.ones(classes)}
        defaults |= {"probA_": np.empty(0), "probB_": np.empty(0)}
    model.__dict__ |= {name: np.full(problems, np.nan) for name in unknown} | defaults | attributes
    model._form = {
        "kernel": model.kernel,
        "degree": int(model.degree),
        "coef0": float(model.coef0),
        "dtype": "float64",
        "pairs": classes > 2,
    }
    check_integrity(model)
    return model


def constant(model: Any, label: int, width: int) -> Any:
    """Make a classifier know one class only, as LIBSVM's does after seeing no other."""
    rows = width if model.kernel == "precomputed" else 0
    return assemble(
        model,
        classes_=np.array([label]),
        n_support_=np.zeros(1, np.int32),
        support_=np.empty(0, np.int32),
        support_vectors_=np.empty((0, width - rows)),
        dual_coef_=np.empty((1, 0)),
        intercept_=np.array([-1.0]),  # A negative decision is for the first class.
        gamma_=float(model.gamma) if model.gamma != "scale" else 0.0,
        n_features_in_=width,
        shape_fit_=(rows, width),
    )
