"""`gpusvm predict`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from ..._estimators.model import HostMatrix
from ..._io.files import writing_text
from ..._io.tables.files import write_table
from .. import calibration, summary
from ..reporting import LAPLACE, about, regression_scores, right_rows, speaker
from ..rows_to_predict import Rows, read_rows
from ..trained_model import TrainedModel

Columns: TypeAlias = dict[str, np.ndarray]


def _chances(trained: TrainedModel, model: BaseEstimator, X: HostMatrix) -> Columns:
    """The probability of each outcome. A regressor has none."""
    if is_classifier(model):
        return dict(zip(map(str, trained.labels), calibration.chances(model, X).T, strict=True))
    if is_regressor(model):
        return {}
    normal = calibration.chance_of_normal(model.decision_function(X), trained.marks)
    return {"normal": normal, "outlier": 1 - normal}


def _predict(
    trained: TrainedModel, model: BaseEstimator, X: HostMatrix, chances: Columns
) -> np.ndarray:
    labels = trained.labels
    if trained.is_multilabel or not is_classifier(model):
        return np.asarray(model.predict(X))
    if chances:
        return np.asarray(labels[np.argmax(list(chances.values()), axis=0)])
    return np.asarray(labels[np.searchsorted(model.classes_, model.predict(X))])


def _scores(trained: TrainedModel, model: BaseEstimator, X: HostMatrix) -> Columns:
    """Decision values, as if the classes were sorted. A LIBSVM file may list them in any order."""
    if "decision_function_shape" in model.get_params():
        model.set_params(decision_function_shape="ovr")
    values, labels = model.decision_function(X), trained.labels
    if values.ndim == 1:
        return {"score": -values if len(labels) == 2 and labels[0] > labels[1] else values}
    return {f"score({labels[at]})": values[:, at] for at in labels.argsort()}


def _label_lists(trained: TrainedModel, predicted: np.ndarray) -> list[tuple[float, ...]]:
    return [tuple(trained.labels[row > 0].tolist()) for row in predicted]


def _answers(trained: TrainedModel, predicted: np.ndarray) -> Columns:
    if trained.is_multilabel:
        texts = [",".join(map(str, own)) for own in _label_lists(trained, predicted)]
        return {"prediction": np.array(texts, object)}
    if predicted.ndim == 1:
        return {"prediction": predicted}
    return {f"prediction({at})": column for at, column in enumerate(predicted.T, 1)}


def _write_as_libsvm(path: str, answers: Columns, chances: Columns, scores: Columns) -> None:
    columns = [*answers.values(), *chances.values(), *scores.values()]
    exact = ["%s" if column.dtype == object else "%.17g" for column in answers.values()]
    with writing_text(path) as out:
        if chances:
            out.write(f"{'label' if 'outlier' in chances else 'labels'} ".encode())
            out.write(f"{' '.join(chances)}\n".encode())
        np.savetxt(out, np.column_stack(columns), exact + ["%g"] * (len(chances) + len(scores)))


def _report(trained: TrainedModel, rows: Rows, predicted: np.ndarray) -> Iterator[str]:
    if rows.table is not None and trained.encoding is not None:
        yield from summary.filled(trained.encoding.missing(rows.table))
    if (y := rows.y) is None:
        return
    if is_regressor(trained.estimator):
        scores = regression_scores(predicted, np.asarray(y)) if predicted.ndim == 1 else {}
        yield from (f"{name} = {value:g} (regression)" for name, value in scores.items())
        return
    if trained.is_multilabel:
        pairs = zip(_label_lists(trained, predicted), y, strict=True)
        right = sum(set(found) == set(true) for found, true in pairs)
    else:
        right = right_rows(predicted, np.asarray(y))
    yield f"Accuracy = {100 * right / len(y):g}% ({right}/{len(y)}) (classification)"


def run(options: Namespace) -> None:
    """Write a prediction for each row of the test file, and print their score."""
    trained, say = TrainedModel.read(options.model_file), speaker(options)
    calibrated = trained.has_probabilities
    if options.probability and not calibrated:
        raise ValueError(f"{options.model_file} does not support probability estimates")
    if options.scores and is_regressor(trained.estimator):
        raise ValueError(f"{options.model_file} is a regression, whose predictions are its scores")

    rows = read_rows(trained, options)
    if calibrated and not options.probability:
        say("Model supports probability estimates, but disabled in prediction.")
    elif calibrated and is_regressor(trained.estimator):
        say(LAPLACE.format(*trained.marks))
    with about(options.test_file):
        model, X = trained.align(rows.X)
        model.set_params(device=options.device)
        chances = _chances(trained, model, X) if options.probability else {}
        predicted = _predict(trained, model, X, chances)
        scores = _scores(trained, model, X) if options.scores else {}

    answers = _answers(trained, predicted)
    if rows.table is None:
        _write_as_libsvm(options.output_file, answers, chances, scores)
    else:
        columns = answers | {f"P({name})": own for name, own in chances.items()} | scores
        write_table(options.output_file, columns, rows.table.separator)
    say(*_report(trained, rows, predicted))
