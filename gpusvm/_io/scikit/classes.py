"""scikit-learn's classes, and what they have in common with ours."""

from copy import deepcopy
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.svm import _classes

from ..estimators import STORABLE


def original(name: str) -> Any:
    """scikit-learn's own class, from where `patch_sklearn` leaves it."""
    return getattr(_classes, name)


def name_of(model: BaseEstimator) -> str:
    """Which of `sklearn.svm`'s estimators this is."""
    for name in STORABLE:
        if isinstance(model, original(name)):
            return name
    kinds, given = ", ".join(STORABLE), type(model).__name__
    if isinstance(model, tuple(STORABLE.values())):
        raise TypeError(f"from_sklearn takes sklearn.svm's models, and this {given} is gpusvm's.")
    raise TypeError(f"from_sklearn takes sklearn.svm's {kinds}, not {given}.")


def shared_parameters(estimator: BaseEstimator, cls: type[BaseEstimator]) -> dict[str, Any]:
    """Those of the estimator's parameters that `cls` takes in the same sense."""
    names = cls().get_params().keys() & estimator.get_params().keys()
    names -= {"cache_size", "probability"}
    return {name: deepcopy(getattr(estimator, name)) for name in names}


def copy_input_attributes(source: BaseEstimator, target: BaseEstimator) -> None:
    """Give a wrapper the columns of the estimator inside it."""
    seen = {"n_features_in_", "feature_names_in_"} & vars(source).keys()
    vars(target).update({name: getattr(source, name) for name in seen})
