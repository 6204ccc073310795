"""What each command does and prints."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.inputs import Input
from .._estimators.model import FittedModel, HostMatrix, as_csr, dense
from .._io.files import read_data, writing_text
from .._io.libsvm import ModelFile
from .._kernels.formulas import Precomputed
from .._search.base import BaseSearch
from .._search.models import SVCCV, SVRCV
from . import calibration
from .columns import narrow, used_columns
from .training_file import TrainingFile, lone_class

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={:g}"
)


def _speaker(options: Namespace) -> Callable[[str], None]:
    return (lambda _: None) if options.quiet else print


@contextmanager
def _about(path: str) -> Iterator[None]:
    """Name the file in errors that its contents may have caused."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _errors(predicted: np.ndarray, y: np.ndarray) -> dict[str, float]:
    with np.errstate(all="ignore"):
        a, b = predicted - predicted.mean(), y - y.mean()
        correlation = (a @ b) ** 2 / (a @ a) / (b @ b)
    squares = float(np.mean((predicted - y) ** 2))
    return {"Mean squared error": squares, "Squared correlation coefficient": correlation}


def _chances(model: BaseSVM, X: HostMatrix) -> np.ndarray:
    return np.ones((X.shape[0], 1)) if len(model.classes_) == 1 else model.predict_proba(X)


def _cross_validate(data: TrainingFile, model: BaseSVM, folds: int) -> np.ndarray:
    predicted = np.empty(len(data.y))
    for rows, held_out in data.splits(folds):
        fitted, X = data.fit(model, rows), data.take(held_out, rows)
        if hasattr(fitted, "predict_proba"):
            predicted[held_out] = fitted.classes_[_chances(fitted, X).argmax(axis=1)]
        else:
            predicted[held_out] = fitted.predict(X)
    return predicted


def _summarise(model: FittedModel, say: Callable[[str], None]) -> None:
    """LIBSVM's lines for each problem."""
    sign, objective = 1 if model.n_classes == 2 else -1, np.asarray(model.objective)
    for at, row in enumerate(model.coefficient_rows() if model.n_classes != 1 else ()):
        say(f"optimization finished, #iter = {np.ravel(model.n_iter)[at]}")
        say(f"obj = {objective[at]:f}, rho = {sign * model.intercept[at]:f}")
        say(f"nSV = {np.count_nonzero(dense(row))}")
    say(f"Total nSV = {len(model.support)}")


def train(options: Namespace) -> None:
    """Write a model, or with -v print its cross-validated score."""
    data, say = TrainingFile.read(options), _speaker(options)
    model = data.estimator()
    with _about(options.training_file):
        if options.folds is not None:
            predicted = _cross_validate(data, model, options.folds)
            if not is_regressor(model):
                print(f"Cross Validation Accuracy = {100 * np.mean(predicted == data.y):g}%")
                return
            for name, value in _errors(predicted, data.y).items():
                print(f"Cross Validation {name} = {value:g}")
            return

        if lone_class(model := data.fit(model), data.y) is not None:
            warnings.warn("only one class has rows and weight, so it always wins", stacklevel=1)
        marks = None
        if options.probability and is_regressor(model):
            marks = (calibration.laplace_scale(data.y - _cross_validate(data, model, 5)),)
            say(LAPLACE.format(*marks))
        elif options.probability and not len(data.labels):
            marks = tuple(calibration.density_marks(model.decision_function(data.X)))
    fitted = replace(model_of(model), calibration=marks)
    path = options.model_file or f"{Path(options.training_file).name}.model"
    data.write(with_model(model, fitted), path)
    _summarise(fitted, say)


def _align(model: FittedModel, X: sparse.csr_matrix) -> tuple[FittedModel, HostMatrix]:
    """Give a model from a file and a file's rows the same columns."""
    if isinstance(model.kernel, Precomputed):
        if X.shape[1] <= (needed := model.support.max(initial=-1) + 1):
            raise ValueError(f"kernel column {needed} of the model is missing")
        X.resize(X.shape[0], model.shape_fit[0] + 1)
        return model, X[:, 1:].toarray()
    columns = used_columns(X, vectors := as_csr(model.support_vectors))
    model = replace(model, support_vectors=narrow(vectors, columns), n_features_in=len(columns))
    return model, narrow(X, columns)


def predict(options: Namespace) -> None:
    """Write a prediction for each row of the test file, and print their score."""
    (X, y), say = read_data(options.test_file), _speaker(options)
    file = ModelFile.read(options.model_file, first_index=0)
    with _about(options.test_file):
        fitted, X = _align(model_of(file.estimator), X)
    model = with_model(file.estimator, fitted).set_params(device=options.device)

    labels, marks = file.labels, fitted.calibration or ()
    calibrated = bool(marks) or hasattr(model, "predict_proba")
    if options.probability and not calibrated:
        raise ValueError(f"{options.model_file} does not support probability estimates")
    if calibrated and not options.probability:
        say("Model supports probability estimates, but disabled in prediction.")

    header, chances = [], np.empty((len(y), 0))
    with _about(options.test_file):
        if options.probability and len(labels):
            header, chances = [f"labels {' '.join(map(str, labels))}"], _chances(model, X)
            predicted = labels[chances.argmax(axis=1)]
        else:
            predicted = labels[model.predict(X)] if len(labels) else model.predict(X)
            if options.probability and is_regressor(model):
                say(LAPLACE.format(marks[0]))
            elif options.probability:
                normal = calibration.chance_of_normal(model.decision_function(X), marks)
                header, chances = ["label normal outlier"], np.column_stack([normal, 1 - normal])

    with writing_text(options.output_file) as out:
        out.writelines(f"{line}\n".encode() for line in header)
        formats = ["%.17g"] + ["%g"] * chances.shape[1]
        np.savetxt(out, np.column_stack([predicted, chances]), formats)
    if is_regressor(model):
        for name, value in _errors(predicted, y).items():
            say(f"{name} = {value:g} (regression)")
    else:
        right = int(np.sum(predicted == y))
        say(f"Accuracy = {100 * right / len(y):g}% ({right}/{len(y)}) (classification)")


def _search(
    data: TrainingFile, search: BaseSearch, folds: int
) -> tuple[list[dict[str, float]], np.ndarray]:
    """The candidates and their mean scores. A fold left with one class scores alike for all."""
    contested, settled = [], []
    for rows, held_out in data.splits(folds):
        if (winner := lone_class(search, data.y[rows])) is None:
            contested.append((rows, held_out))
        else:
            settled.append(np.mean(data.y[held_out] == winner))
    if not contested:
        candidates = search._candidates(Input.of(data.X), data.y)
        return candidates, np.full(len(candidates), np.mean(settled))
    results = search.set_params(cv=contested).fit(data.X, data.y).cv_results_
    total = len(contested) * results["mean_test_score"] + sum(settled)
    return results["params"], total / (len(contested) + len(settled))


def tune(options: Namespace) -> None:
    """Print each cross-validated score and the best flags; write that model if asked."""
    data, say, classifies = TrainingFile.read(options), _speaker(options), options.type == 0
    search = data.configure(SVCCV() if classifies else SVRCV(scoring="neg_mean_squared_error"))
    search.set_params(refit=False, verbose=not options.quiet)
    with _about(options.training_file):
        candidates, scores = _search(data, search, options.folds)

    def describe(params: dict[str, float], score: float) -> str:
        flags = f"-c {params['C']:g}" + (f" -g {params['gamma']:g}" if "gamma" in params else "")
        result = f"accuracy {100 * score:g}%" if classifies else f"mean squared error {-score:g}"
        return f"{flags}  {result}"

    for params, score in zip(candidates, scores, strict=True):
        say(describe(params, score))
    best = int(scores.argmax())
    print(f"Best: {describe(candidates[best], scores[best])}")
    if options.model_file is not None:
        with _about(options.training_file):
            model = data.fit(data.estimator().set_params(**candidates[best]))
        data.write(model, options.model_file)
