"""`cross_val_predict`."""

from dataclasses import dataclass

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils._param_validation import StrOptions, validate_params
from tqdm import tqdm

from ..._containers import Data, Input, to_host
from ..._estimators.caller import warn
from ..folds import Fold, read_folds
from ..judging import Judge
from ..reporting import summaries
from .arguments import CONSTRAINTS, computed_arguments, route
from .parts import Parts

LOWEST = float(np.finfo(float).min)
OF_ABSENT_CLASS = {"decision_function": LOWEST, "predict_log_proba": LOWEST, "predict_proba": 0.0}
"""The methods that give a column for each class, and what stands there if a fold lacks it."""


@dataclass(frozen=True)
class Response:
    """A scorer whose score is what a method returns, with a column for each of the `classes`."""

    _response_method: str
    classes: np.ndarray | None

    def __call__(self, model: BaseEstimator, X: Data, _: Data) -> Data:
        method = self._response_method
        found = getattr(model, method)(X)
        if self.classes is None or len(known := model.classes_) == len(self.classes):
            return found
        if found.shape[1:] != (len(known),):
            raise ValueError(
                f"A fold has {len(known)} of the {len(self.classes)} classes, so its {method} "
                "does not give a column for each. Use stratified folds."
            )
        full = np.full((len(found), len(self.classes)), OF_ABSENT_CLASS[method])
        full[:, self.classes.searchsorted(known)] = found
        return full


@validate_params(
    CONSTRAINTS | {"method": [StrOptions({"predict", *OF_ABSENT_CLASS})]},
    prefer_skip_nested_validation=False,
)
def cross_val_predict(
    estimator: BaseEstimator,
    X: Data,
    y: Data = None,
    *,
    groups: Data = None,
    cv: Data = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Data] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    method: str = "predict",
) -> Data:
    """Each row's prediction by the model of the fold that holds it out.

    Arguments and result are those of `sklearn.model_selection.cross_val_predict`.

    Parameters
    ----------
    estimator : estimator or Pipeline
        It is not changed. A pipeline's steps are fitted on each fold's training rows.
    X, y
        As for the estimator's `fit`.
    groups : array-like of shape (n_samples,), optional
        For the splitter.
    cv : int, splitter or iterable of splits, optional
        It must hold out each row once. The default is five folds, stratified for a classifier.
    n_jobs, pre_dispatch
        For joblib. One job already uses every core.
    verbose : int, default=0
        Show a progress bar.
    params : dict, optional
        For `fit`, such as `{"svc__sample_weight": weights}`. With metadata routing, it also
        holds the groups.
    method : {"predict", "decision_function", "predict_proba", "predict_log_proba"}
        What to ask of each fold's model.
    """
    X, y, groups, params = computed_arguments(X, y, groups, params)
    routed = route(estimator, cv, None, groups, params)
    if (parts := Parts.of(estimator, routed.fit)) is None:
        options = {"n_jobs": n_jobs, "verbose": verbose, "pre_dispatch": pre_dispatch}
        return model_selection.cross_val_predict(
            estimator, to_host(X), y, groups=groups, cv=cv, params=params, method=method, **options
        )
    getattr(parts.svm, method)  # Its absence is an error before any fit.
    classifier = is_classifier(estimator)
    with parts.reading(X, y) as data:
        folds = read_folds(cv, data.rows.data, data.y, routed.split, classifier=classifier)
        held_out = np.concatenate([fold.test for fold in folds])
        if not np.array_equal(np.sort(held_out), np.arange(data.rows.count)):
            raise ValueError("cross_val_predict only works for partitions")
        has_columns = classifier and method in OF_ABSENT_CLASS
        response = Response(method, _columns(data.y, folds) if has_columns else None)
        judge = Judge.of(response, response, {}, data.rows.count, classifier=classifier)
        with tqdm(total=len(folds), unit="fit", disable=not verbose) as bar:
            outcomes = parts.outcomes(data, judge, folds, bar, n_jobs, pre_dispatch=pre_dispatch)
    for warning in summaries(outcomes):
        warn(warning)
    found = np.concatenate([np.asarray(outcome.score) for outcome in outcomes])[held_out.argsort()]
    return Input.of(X).answer(found) if found.dtype.kind in "biuf" else found


def _columns(y: np.ndarray, folds: list[Fold]) -> np.ndarray | None:
    """The classes that must each have a column, if some fold lacks one."""
    if y.size != len(y):
        return None
    classes, codes = np.unique(y.ravel(), return_inverse=True)
    if all(np.bincount(codes, fold.uses).all() for fold in folds):
        return None
    message = "Number of classes in training fold does not match total number of classes."
    warn(RuntimeWarning(f"{message} Stratified folds would avoid that."))
    return np.asarray(classes)
