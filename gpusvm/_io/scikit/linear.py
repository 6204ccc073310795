"""Converting LinearSVC and LinearSVR, whose weights are laid out alike on both sides."""

from copy import deepcopy

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..._estimators.linear.base import BaseLinear
from ..estimators import LINEAR_ESTIMATORS, plain_copy, restored_estimator
from .classes import name_of, original, shared_parameters

SHARED = ("coef_", "intercept_", "classes_", "n_iter_", "n_features_in_", "feature_names_in_")


def _attributes(model: BaseEstimator) -> dict[str, object]:
    return deepcopy({name: value for name, value in vars(model).items() if name in SHARED})


def exported(model: BaseLinear) -> BaseEstimator:
    """scikit-learn's estimator of the same name."""
    cls = original(type(model).__name__)
    twin = cls(**shared_parameters(model, cls))
    vars(twin).update(_attributes(model))
    return twin


def taken_in(model: BaseEstimator) -> BaseEstimator:
    """Our estimator of the same name. Figures that we cannot know are NaN."""
    check_is_fitted(model)
    name = name_of(model)
    if isinstance(model, BaseLinear):  # It was made under `patch_sklearn`.
        return plain_copy(model, name, {})
    is_joint = model.coef_.ndim == 1 or model.multi_class == "crammer_singer"
    unknown = np.full(1 if is_joint else model.coef_.shape[0], np.nan)
    report = {
        "fit_status_": int(getattr(model, "n_iter_", 0) >= model.max_iter),
        "objective_": unknown,
        "dual_gap_": unknown.copy(),
        "device_": "cpu",
    }
    parameters = shared_parameters(model, LINEAR_ESTIMATORS[name])
    return restored_estimator(name, parameters | _attributes(model) | report)
