"""`gpusvm train`."""

from argparse import Namespace

from ..._estimators.fitted import model_of
from .. import summary
from ..reporting import LAPLACE, about, regression_scores, right_rows, speaker
from ..saving import write_model
from ..training import Prepared, cross_validate
from ..training_file import TrainingFile


def _print_cross_validation(data: TrainingFile) -> None:
    predicted = cross_validate(data, data.options.folds)
    if data.options.type <= 2:
        print(f"Cross Validation Accuracy = {100 * right_rows(predicted, data.y) / len(data.y):g}%")
        return
    for name, value in regression_scores(predicted, data.y).items():
        print(f"Cross Validation {name} = {value:g}")


def run(options: Namespace) -> None:
    """Write a model, or with -v print its cross-validated score."""
    data, say = TrainingFile.read(options), speaker(options)
    say(*summary.of_data(data))
    with about(options.training_file):
        prepared = Prepared.of(data)
        if options.folds is not None:
            _print_cross_validation(data)
            return
        estimator = prepared.fit(data.estimator())
    write_model(prepared, estimator, options.model_file)
    model = model_of(estimator)
    if options.type > 2 and model.calibration:
        say(LAPLACE.format(*model.calibration))
    say(*summary.of_model(data, model))
