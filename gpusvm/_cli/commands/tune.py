"""`gpusvm tune`."""

import warnings
from argparse import Namespace
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import compress

import numpy as np
from sklearn.base import clone
from sklearn.metrics import get_scorer, get_scorer_names

from ..._containers import Input
from ..._estimators.input.limits import check_folds
from ..._search.base import BaseSearch
from ..._search.models import SVCCV, SVRCV
from ..._search.reporting import doubts
from ..._search.results import Results
from ..reporting import about, speaker
from ..training_file import TrainingFile, lone_class


def _needs_probabilities(scoring: str, classifies: bool) -> bool:
    """Check a scorer's name, and see what it asks of a model."""
    if scoring not in get_scorer_names():
        near = ", ".join(get_close_matches(scoring, get_scorer_names(), cutoff=0))
        raise ValueError(f"--scoring {scoring} is not a scikit-learn scorer. The nearest: {near}.")
    method = get_scorer(scoring)._response_method
    if method != "predict" and not classifies:
        raise ValueError(f"--scoring {scoring} is for classes, but -s 3 is regression.")
    return bool(method == "predict_proba")


def _search_scaled(
    data: TrainingFile, search: BaseSearch, splits: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Results:
    """One grid, searched a fold at a time, since each is scaled by its own training rows."""
    candidates = search._candidates(Input.of(data.X), data.y)
    check_folds(min(data.options.folds, len(data.y)), len(candidates))
    axes = {name: [params[name] for params in candidates] for name in candidates[0]}
    grid = {f"{name}s": list(dict.fromkeys(values)) for name, values in axes.items()}
    results: Results = {f"param_{name}": values for name, values in axes.items()}
    results["params"] = candidates
    scores = []
    for fold, split in enumerate(splits):
        own = clone(search).set_params(cv=[split], **grid)
        found = own.fit(data.scaled_by(split[0]).X, data.y).cv_results_
        keys = (tuple(params.values()) for params in found["params"])
        score_of = dict(zip(keys, found["mean_test_score"], strict=True))
        scores.append([score_of[tuple(params.values())] for params in candidates])
        results[f"split{fold}_test_score"] = scores[-1]
    results["mean_test_score"] = means = np.mean(scores, axis=0)
    best = int(np.nan_to_num(means, nan=-np.inf).argmax())
    for doubt in doubts(results, "score", best, search._default_axes(candidates[best])):
        warnings.warn(doubt, stacklevel=1)
    return results


def _search(
    data: TrainingFile, search: BaseSearch, folds: int
) -> tuple[list[dict[str, float]], np.ndarray]:
    """The candidates and their mean scores. A fold left with one class scores alike for all."""
    contested, settled = [], []
    for rows, held_out in data.splits(folds):
        winner = lone_class(search, data.y[rows])
        contested.append(winner is None)
        if winner is None:
            continue
        if search.scoring not in (None, "accuracy"):
            raise ValueError(f"a fold is left with one class, so {search.scoring} cannot judge it")
        settled.append(np.mean(data.y[held_out] == winner))
    if not any(contested):
        candidates = search._candidates(Input.of(data.X), data.y)
        return candidates, np.full(len(candidates), np.mean(settled))
    splits = compress(data.splits(folds), contested)
    if data.scaling is None:
        results = search.set_params(cv=splits).fit(data.X, data.y).cv_results_
    else:
        results = _search_scaled(data, search, splits)
    total = sum(contested) * results["mean_test_score"] + sum(settled)
    if np.isnan(total).all():
        raise ValueError(f"{search.scoring} is undefined on a fold. Take fewer folds with -v.")
    return results["params"], total / len(contested)


def run(options: Namespace) -> None:
    """Print each cross-validated score and the best flags; write that model if asked."""
    say, classifies, scoring = speaker(options), options.type == 0, options.scoring
    options.probability = scoring is not None and _needs_probabilities(scoring, classifies)
    judged = data = TrainingFile.read(options)
    wider = {f"{scoring}_macro", f"{scoring}_ovr"}.intersection(get_scorer_names())
    if wider and len(data.labels) > 2:
        raise ValueError(f"--scoring {scoring} is for two classes. For more, take {wider.pop()}.")
    if scoring and len(data.labels) == 2:
        # Scorers take class number 1 as positive. Make that the label 1, or else the greater.
        judged = data.with_classes(sorted(data.labels, key=lambda label: (label == 1, label)))
    search = judged.configure(SVCCV() if classifies else SVRCV(scoring="neg_mean_squared_error"))
    search.set_params(refit=False, verbose=not options.quiet)
    with about(options.training_file):
        candidates, scores = _search(judged, search, options.folds)

    def describe(params: dict[str, float], score: float) -> str:
        flags = f"-c {params['C']:g}" + (f" -g {params['gamma']:g}" if "gamma" in params else "")
        result = f"accuracy {100 * score:g}%" if classifies else f"mean squared error {-score:g}"
        return f"{flags}  {scoring} {score:g}" if scoring else f"{flags}  {result}"

    for params, score in zip(candidates, scores, strict=True):
        say(describe(params, score))
    best = int(np.nanargmax(scores))
    print(f"Best: {describe(candidates[best], scores[best])}")
    if options.model_file is not None:
        with about(options.training_file):
            model = data.fit(data.estimator().set_params(**candidates[best]))
        data.write(model, options.model_file)
