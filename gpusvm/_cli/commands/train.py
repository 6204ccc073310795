"""`gpusvm train`."""

import warnings
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.base import is_regressor

from ..._estimators.base import BaseSVM
from ..._estimators.fitted import model_of, with_model
from ..._estimators.model import FittedModel, dense
from .. import calibration
from ..reporting import LAPLACE, about, regression_scores, speaker
from ..training_file import TrainingFile, lone_class

MOST_LISTED = 10
"""Pairs of classes that get lines of their own in the summary."""


def _cross_validate(data: TrainingFile, model: BaseSVM, folds: int) -> np.ndarray:
    predicted = np.empty(len(data.y))
    for rows, held_out in data.splits(folds):
        fold = data.scaled_by(rows)
        fitted, X = fold.fit(model, rows), fold.take(held_out, rows)
        if hasattr(fitted, "predict_proba"):
            predicted[held_out] = fitted.classes_[calibration.chances(fitted, X).argmax(axis=1)]
        else:
            predicted[held_out] = fitted.predict(X)
    return predicted


def _list_problems(model: FittedModel, say: Callable[[str], None]) -> None:
    """LIBSVM's lines for each."""
    sign, objective = 1 if model.n_classes == 2 else -1, np.asarray(model.objective)
    for at, row in enumerate(model.coefficient_rows()):
        say(f"optimization finished, #iter = {np.ravel(model.n_iter)[at]}")
        say(f"obj = {objective[at]:f}, rho = {sign * model.intercept[at]:f}")
        say(f"nSV = {np.count_nonzero(dense(row))}")


def _summarise(model: FittedModel, say: Callable[[str], None]) -> None:
    if (problems := len(model.intercept)) > MOST_LISTED:
        say(f"optimization finished, #iter = {np.sum(model.n_iter)}")
        say(f"{model.n_classes} classes, {problems} pairs")
    elif model.n_classes != 1:
        _list_problems(model, say)
    say(f"Total nSV = {len(model.support)}")


def run(options: Namespace) -> None:
    """Write a model, or with -v print its cross-validated score."""
    data, say = TrainingFile.read(options), speaker(options)
    model = data.estimator()
    with about(options.training_file):
        if options.folds is not None:
            predicted = _cross_validate(data, model, options.folds)
            if not is_regressor(model):
                print(f"Cross Validation Accuracy = {100 * np.mean(predicted == data.y):g}%")
                return
            for name, value in regression_scores(predicted, data.y).items():
                print(f"Cross Validation {name} = {value:g}")
            return

        if lone_class(model := data.fit(model), data.y) is not None:
            warnings.warn("only one class has rows and weight, so it always wins", stacklevel=1)
        marks = None
        if options.probability and is_regressor(model):
            # This is part of the fit, which comes after the scaling, as in a pipeline.
            predicted = _cross_validate(replace(data, unscaled=None), model, 5)
            marks = (calibration.laplace_scale(data.y - predicted),)
            say(LAPLACE.format(*marks))
        elif options.probability and not len(data.labels):
            marks = tuple(calibration.density_marks(model.decision_function(data.X)))
    fitted = replace(model_of(model), calibration=marks)
    data.write(with_model(model, fitted), options.model_file)
    _summarise(fitted, say)
