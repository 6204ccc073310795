"""Converting fitted models to and from scikit-learn's own estimators."""

import warnings
from collections.abc import Callable
from copy import copy, deepcopy

from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ..._estimators.linear.base import BaseLinear
from ..._estimators.state import Versioned
from ..._search.base import BaseSearch
from ..estimators import LINEAR_ESTIMATORS, check_storable
from . import kernel, linear, wrappers
from .classes import name_of


def _converted(
    model: BaseEstimator, convert: Callable[[BaseEstimator], BaseEstimator]
) -> BaseEstimator:
    """Convert the model that ends a pipeline or won a search, however those are nested."""
    if isinstance(model, Pipeline):
        twin, (name, last) = copy(model), model.steps[-1]
        twin.steps = [*deepcopy(model.steps[:-1]), (name, _converted(last, convert))]
        return twin
    if isinstance(model, (BaseSearch, BaseSearchCV)):
        check_is_fitted(model, "cv_results_")
        if not hasattr(model, "best_estimator_"):
            raise ValueError("A search with refit=False holds no model to convert. Set refit=True.")
        return _converted(model.best_estimator_, convert)
    return convert(model)


def _export(model: BaseEstimator, said: set[str]) -> BaseEstimator:
    check_storable(model, "to_sklearn")
    if isinstance(model, BaseLinear):
        return linear.exported(model)
    if wrappers.needs_wrapper(model):
        return wrappers.exported(model, said)
    return kernel.exported(model, said)


def _import(model: BaseEstimator) -> BaseEstimator:
    if isinstance(model, wrappers.WRAPPERS):
        return wrappers.unwrapped(model)
    if isinstance(model, CalibratedClassifierCV) or name_of(model) not in LINEAR_ESTIMATORS:
        return kernel.taken_in(model)
    return linear.taken_in(model)


def to_sklearn(model: BaseEstimator) -> BaseEstimator:
    """The fitted `sklearn.svm` estimator that predicts as this one does.

    A one-vs-rest or multilabel model gives a OneVsRestClassifier of them, and one of several
    targets a MultiOutputRegressor. A search gives its best estimator, and a pipeline gives a copy
    whose last step is converted. The classes are scikit-learn's own, also under `patch_sklearn`.

    skl2onnx gets the labels of any OneVsRestClassifier of SVMs without probabilities wrong, unless
    it is given `options={OneVsRestClassifier: {"raw_scores": True}}`.
    """
    said: set[str] = set()
    twin = _converted(model, lambda svm: _export(svm, said))
    if left := [name for name, part in twin.get_params().items() if isinstance(part, Versioned)]:
        raise ValueError(
            f"to_sklearn converts only a pipeline's last step, but {left[0]!r} is gpusvm's too."
        )
    for message in said:
        warnings.warn(message, stacklevel=2)
    return twin


def from_sklearn(model: BaseEstimator) -> BaseEstimator:
    """The inverse of `to_sklearn`: the fitted gpusvm estimator with the same decision values."""
    return _converted(model, _import)
