"""`gpusvm tune`."""

from argparse import Namespace
from difflib import get_close_matches
from itertools import compress

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from ..._search.base import BaseSearch
from ..._search.models import SVCCV, SVRCV
from .. import summary
from ..reporting import about, r_squared, speaker
from ..saving import write_model
from ..training import Prepared, lone_class, make_folds
from ..training_file import TrainingFile


def _needs_probabilities(scoring: str, classifies: bool) -> bool:
    """Check a scorer's name, and see what it asks of a model."""
    if scoring not in get_scorer_names():
        near = ", ".join(get_close_matches(scoring, get_scorer_names(), cutoff=0))
        raise ValueError(f"--scoring {scoring} is not a scikit-learn scorer. The nearest: {near}.")
    method = get_scorer(scoring)._response_method
    if method != "predict" and not classifies:
        raise ValueError(f"--scoring {scoring} is for classes, but -s 3 is regression.")
    return bool(method == "predict_proba")


def _first_candidate(data: TrainingFile) -> dict[str, float]:
    """The first values that the flags list, or else those that `train` would take."""
    plain, options = data.estimator(), data.options
    candidate = {"C": options.Cs[0] if options.Cs else plain.C}
    if "gamma" in data.kernel.parameters:
        candidate["gamma"] = options.gammas[0] if options.gammas else plain.gamma
    return candidate


def _search(data: TrainingFile, search: BaseSearch) -> tuple[list[dict[str, float]], np.ndarray]:
    """The candidates and their mean scores. A fold left with one class scores alike for all."""
    folds, contested, settled = make_folds(data, data.options.folds), [], []
    for rows, held_out in folds.split():
        winner = lone_class(search, data.y[rows])
        contested.append(winner is None)
        if winner is None:
            continue
        if search.scoring not in (None, "accuracy"):
            raise ValueError(f"a fold is left with one class, so {search.scoring} cannot judge it")
        settled.append(np.mean(data.y[held_out] == winner))
    if not any(contested):
        return [_first_candidate(data)], np.array([np.mean(settled)])
    search.set_params(cv=compress(folds.split(), contested), preprocessor=data.preprocessor())
    results = search.fit(data.X, data.y).cv_results_
    total = sum(contested) * results["mean_test_score"] + sum(settled)
    if np.isnan(total).all():
        raise ValueError(f"{search.scoring} is undefined on a fold. Take fewer folds with -v.")
    return results["params"], total / len(contested)


def _as_judged(data: TrainingFile, scoring: str | None) -> TrainingFile:
    """Scorers take class number 1 as positive. Make that the label 1, or else the greater."""
    if scoring is None or data.is_multilabel:
        return data
    wider = {f"{scoring}_macro", f"{scoring}_ovr"}.intersection(get_scorer_names())
    if wider and len(data.labels) > 2:
        raise ValueError(f"--scoring {scoring} is for two classes. For more, take {wider.pop()}.")
    if len(data.labels) != 2:
        return data
    return data.with_classes(sorted(data.labels, key=lambda label: (label == 1, label)))


def _describe(data: TrainingFile, params: dict[str, float], score: float) -> str:
    flags = f"-c {params['C']:g}" + (f" -g {params['gamma']:g}" if "gamma" in params else "")
    if data.options.scoring:
        return f"{flags}  {data.options.scoring} {score:g}"
    if data.options.type == 0:
        return f"{flags}  accuracy {100 * score:g}%"
    return f"{flags}  R^2 {r_squared(-score, data.y):g}  mean squared error {-score:g}"


def run(options: Namespace) -> None:
    """Print each cross-validated score and the best flags; write that model if asked."""
    say, classifies, scoring = speaker(options), options.type == 0, options.scoring
    if scoring is not None and _needs_probabilities(scoring, classifies):
        options.probability = 1
    data = TrainingFile.read(options)
    say(*summary.of_data(data))
    judged = _as_judged(data, scoring)
    search = SVCCV() if classifies else data.kind(SVRCV)(scoring="neg_mean_squared_error")
    judged.configure(search).set_params(refit=False, verbose=not options.quiet)
    with about(options.training_file):
        prepared = Prepared.of(data)
        candidates, scores = _search(judged, search)

    say(*(_describe(data, *each) for each in zip(candidates, scores, strict=True)))
    best = int(np.nanargmax(scores))
    print(f"Best: {_describe(data, candidates[best], scores[best])}")
    if options.model_file is not None:
        with about(options.training_file):
            model = prepared.fit(data.estimator().set_params(**candidates[best]))
        write_model(prepared, model, options.model_file)
