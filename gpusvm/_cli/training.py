"""Fitting and cross-validating as `svm-train` does, which goes on where a class is left alone."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import Tags, get_tags

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.input.limits import MOST_FOLDS
from .._estimators.model import HostMatrix
from .._estimators.models import NuSVC
from .._io.estimators import constant, imported
from .._kernels.formulas import KERNELS
from .._search.resampling import cross_val_predict
from . import calibration
from .scaled_target import in_own_units
from .spread import UNEQUAL, unequal_columns
from .training_file import TrainingFile


def _largest_nu(y: np.ndarray) -> float:
    sizes = np.unique(y, return_counts=True)[1]
    return float(2 * sizes.min() / (sizes.min() + sizes.max()))


def _check_nu(data: TrainingFile) -> None:
    """The estimator would name the classes by their numbers."""
    sizes, nu = np.bincount(data.y), data.options.nu
    if len(sizes) > 1 and 1 >= nu > (largest := _largest_nu(data.y)):
        rare, common = data.labels[[sizes.argmin(), sizes.argmax()]].tolist()
        raise ValueError(
            f"-n {nu:g} is infeasible: for {rare!r} against {common!r}, it can be at most "
            f"{largest:.13g}."
        )


def lone_class(model: BaseEstimator, y: np.ndarray) -> int | None:
    """The class that a classifier must always predict, if no other has both rows and weight."""
    if not is_classifier(model) or y.ndim == 2:
        return None
    present, weights = np.unique(y).tolist(), model.class_weight or {}
    weightless = {number for number in weights if weights[number] <= 0}
    contenders = [number for number in present if number not in weightless] or present[-1:]
    return int(contenders[0]) if len(contenders) == 1 else None


def _fit(model: BaseSVM, X: HostMatrix, y: np.ndarray) -> BaseSVM:
    """A fitted copy of the model. A lone class is always predicted."""
    model = clone(model)
    if (winner := lone_class(model, y)) is None:
        return model.fit(X, y)
    model._validate_params()
    kind = KERNELS[str(model.kernel)]
    kernel = kind(**{name: getattr(model, name) for name in kind.parameters})
    return imported(model, constant(kernel, winner, X.shape[1]))


class _Forgiving(BaseEstimator):
    """A classifier for any fold, which predicts by its probabilities if it has them."""

    def __init__(self, model: BaseSVM) -> None:
        self.model = model

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.model)

    def fit(self, X: HostMatrix, y: np.ndarray) -> Self:
        model = clone(self.model)
        if isinstance(model, NuSVC):  # A fold can be less balanced than the whole.
            model.nu = min(model.nu, _largest_nu(y))
        self.model_ = _fit(model, X, y)
        return self

    def predict(self, X: HostMatrix) -> np.ndarray:
        if not hasattr(self.model_, "predict_proba"):
            return np.asarray(self.model_.predict(X))
        return np.asarray(self.model_.classes_[calibration.chances(self.model_, X).argmax(axis=1)])


def make_folds(data: TrainingFile, count: int) -> PredefinedSplit:
    """Shuffled folds, stratified where the classes are large enough."""
    if (count := min(count, len(data.y))) < 2:
        raise ValueError("cross-validation needs at least 2 folds and 2 rows")
    if count > MOST_FOLDS:
        raise ValueError(f"-v asks for {count:,} folds, but the limit is {MOST_FOLDS:,}")
    stratify = len(data.labels) and not data.is_multilabel and np.bincount(data.y).max() >= count
    splitter = (StratifiedKFold if stratify else KFold)(count, shuffle=True, random_state=0)
    fold_of = np.empty(len(data.y), np.intp)
    with warnings.catch_warnings(action="ignore"):  # A class may have fewer rows than folds.
        for fold, (_, held_out) in enumerate(splitter.split(data.y, data.y)):
            fold_of[held_out] = fold
    return PredefinedSplit(fold_of)


def _needs_forgiving(model: BaseSVM, y: np.ndarray, folds: PredefinedSplit) -> bool:
    if not is_classifier(model) or y.ndim == 2:
        return False
    has_nu = isinstance(model, NuSVC)
    return bool(model.probability) or any(
        lone_class(model, y[rows]) is not None or (has_nu and model.nu > _largest_nu(y[rows]))
        for rows, _ in folds.split()
    )


def cross_validate(data: TrainingFile, count: int) -> np.ndarray:
    """Each row's prediction by a model that learnt nothing from it, not even a median."""
    model, folds, steps = data.estimator(), make_folds(data, count), data.preprocessor()
    if _needs_forgiving(model, data.y, folds):
        model = _Forgiving(model)
    whole = model if steps is None else make_pipeline(steps, model)
    return np.asarray(cross_val_predict(whole, data.X, data.y, cv=folds))


@dataclass(frozen=True)
class Prepared:
    """A training file, with its steps fitted on all rows."""

    data: TrainingFile
    steps: Pipeline | None
    X: HostMatrix  # after them

    @classmethod
    def of(cls, data: TrainingFile) -> Self:
        """Fit the steps, and see whether the flags suit the data."""
        if data.options.type == 1 and not data.is_multilabel:
            _check_nu(data)
        steps = data.preprocessor()
        prepared = cls(data, steps, data.X if steps is None else steps.fit_transform(data.X))
        if not data.options.scale:
            for advice in prepared._reasons_to_scale():
                warnings.warn(f"{advice}. Add --scale, unless that is intended.", stacklevel=1)
        return prepared

    def _called(self, column: int) -> str:
        if self.steps is None:
            return f"feature {self.data.columns[column]}"
        return f"column {self.steps['encoder'].get_feature_names_out()[column]!r}"

    def _reasons_to_scale(self) -> Iterator[str]:
        kernel, options = self.data.kernel, self.data.options
        if not kernel.translation_invariant:
            return
        if found := unequal_columns(self.X):
            wide, drowned = map(self._called, found[:2])
            yield (
                f"{wide} spans {found[2]:.0f} times the range of {drowned}, which the "
                f"{kernel.name} kernel will hardly see"
            )
        if options.type > 2 and self.data.y.std() > UNEQUAL * getattr(options, "C", np.inf) > 0:
            yield (
                f"the target's deviation is {self.data.y.std():g}, so with -c {options.C:g} "
                "predictions will hardly vary"
            )

    def fit(self, model: BaseSVM) -> BaseSVM:
        """A copy of the model, fitted on all rows, with what -b 1 asks for."""
        y = self.data.y
        if lone_class(model, y) is not None:
            warnings.warn("only one class has rows and weight, so it always wins", stacklevel=1)
        fitted, marks = in_own_units(_fit(model, self.X, y), y), None
        if self.data.options.probability and is_regressor(model):
            # This is part of the fit, which comes after the scaling, as in a pipeline.
            predicted = cross_val_predict(clone(fitted), self.X, y, cv=make_folds(self.data, 5))
            marks = (calibration.laplace_scale(y - predicted),)
        elif self.data.options.probability and not is_classifier(model):
            marks = tuple(calibration.density_marks(fitted.decision_function(self.X)))
        return with_model(fitted, replace(model_of(fitted), calibration=marks))
