"""`gpusvm predict`."""

from argparse import Namespace

import numpy as np
from sklearn.base import is_regressor

from ..._estimators.fitted import model_of
from ..._io.files import writing_text
from ..._io.table import delimiter_of, write_table
from .. import calibration
from ..reporting import LAPLACE, about, regression_scores, speaker
from ..trained_model import TrainedModel


def _write(options: Namespace, predicted: np.ndarray, chances: np.ndarray, of: list[str]) -> None:
    """A table's predictions are a table. Those of LIBSVM data are as `svm-predict` writes them."""
    path = options.output_file
    if delimiter := delimiter_of(options.test_file):
        rows = [[a, *b] for a, b in zip(predicted.tolist(), chances.tolist(), strict=True)]
        header = ["prediction", *(f"P({name})" for name in of)]
        write_table(path, delimiter_of(path) or delimiter, [header, *rows])
        return
    with writing_text(path) as out:
        if of:
            out.write(f"{'label' if 'outlier' in of else 'labels'} {' '.join(of)}\n".encode())
        np.savetxt(out, np.column_stack([predicted, chances]), ["%.17g"] + ["%g"] * len(of))


def run(options: Namespace) -> None:
    """Write a prediction for each row of the test file, and print their score."""
    trained, say = TrainedModel.read(options.model_file), speaker(options)
    X, y = trained.read_rows(options.test_file, options.label)
    with about(options.test_file):
        model, X = trained.align(X)
    model.set_params(device=options.device)

    labels, marks = trained.labels, model_of(model).calibration or ()
    calibrated = bool(marks) or hasattr(model, "predict_proba")
    if options.probability and not calibrated:
        raise ValueError(f"{options.model_file} does not support probability estimates")
    if calibrated and not options.probability:
        say("Model supports probability estimates, but disabled in prediction.")

    outcomes, chances = [], np.empty((X.shape[0], 0))
    with about(options.test_file):
        if options.probability and len(labels):
            outcomes, chances = list(map(str, labels)), calibration.chances(model, X)
            predicted = labels[chances.argmax(axis=1)]
        else:
            predicted = labels[model.predict(X)] if len(labels) else model.predict(X)
            if options.probability and is_regressor(model):
                say(LAPLACE.format(marks[0]))
            elif options.probability:
                normal = calibration.chance_of_normal(model.decision_function(X), marks)
                outcomes, chances = ["normal", "outlier"], np.column_stack([normal, 1 - normal])

    _write(options, predicted, chances, outcomes)
    if y is not None and is_regressor(model):
        for name, value in regression_scores(predicted, y).items():
            say(f"{name} = {value:g} (regression)")
    elif y is not None:
        right = int(np.sum(predicted == y))
        say(f"Accuracy = {100 * right / len(y):g}% ({right}/{len(y)}) (classification)")
