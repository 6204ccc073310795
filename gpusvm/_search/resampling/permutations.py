"""`permutation_test_score`."""

import itertools
from collections.abc import Iterator, Mapping
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions, validate_params
from tqdm import tqdm

from ..._containers import Data, to_host
from ..._estimators.caller import warn
from ..._estimators.input import limits
from ..._estimators.input.dataset import Dataset
from ..folds import Fold, read_folds
from ..judging import Judge, Scorer
from ..reporting import summaries
from .arguments import CONSTRAINTS, computed_arguments, route
from .parts import Parts

FOLD_BYTES = 1000
"""What a fold and its outcome take besides their arrays."""


def _permutations(rows: int, groups: Data, random_state: Data) -> Iterator[np.ndarray | None]:
    """None for the true labels, and then without end the permutations that scikit-learn draws."""
    random = check_random_state(random_state)
    members = [np.arange(rows)]
    if groups is not None:
        if groups.shape != (rows,):
            raise ValueError(f"X has {rows} rows, but groups has the shape {groups.shape}.")
        order = groups.argsort(kind="stable")
        members = np.split(order, np.unique(groups[order], return_index=True)[1][1:])
    yield None
    while True:
        permutation = np.empty(rows, np.int64)
        for group in members:
            permutation[group] = random.permutation(group)
        yield permutation


@validate_params(
    CONSTRAINTS
    | {
        "n_permutations": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "scoring": [StrOptions(set(get_scorer_names())), callable, None],
    },
    prefer_skip_nested_validation=False,
)
def permutation_test_score(
    estimator: BaseEstimator,
    X: Data,
    y: Data,
    *,
    groups: Data = None,
    cv: Data = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    verbose: int = 0,
    scoring: str | Scorer | None = None,
    params: dict[str, Data] | None = None,
) -> tuple[float, np.ndarray, float]:
    """How often shuffled labels cross-validate as well as the true ones.

    Arguments and results are those of `sklearn.model_selection.permutation_test_score`, and the
    same `random_state` gives the same permutations.

    Parameters
    ----------
    estimator, X, y, n_jobs, verbose, params
        As in `cross_val_predict`.
    groups : array-like of shape (n_samples,), optional
        Labels are shuffled only within each group. The splitter gets the groups too.
    cv : int, splitter or iterable of splits, optional
        It splits anew for each permutation. The default is five folds, stratified for a
        classifier. Folds that do not depend on the labels are the quickest.
    n_permutations : int, default=100
        How often to shuffle.
    random_state : int, RandomState or None, default=0
        Seeds the permutations.
    scoring : str or callable, optional
        The default is the estimator's `score`.

    Returns
    -------
    score : float
        The mean over the folds, with the true labels.
    permutation_scores : ndarray of shape (n_permutations,)
        The same for each permutation.
    pvalue : float
        The share of all those scores, the true one among them, that reach the true one.
    """
    X, y, groups, params = computed_arguments(X, y, groups, params)
    scorer, classifier = check_scoring(estimator, scoring), is_classifier(estimator)
    routed = route(estimator, cv, scorer, groups, params)
    if (parts := Parts.of(estimator, routed.fit)) is None or y is None:
        options: dict[str, Any] = {"n_permutations": n_permutations, "random_state": random_state}
        options |= {"n_jobs": n_jobs, "verbose": verbose, "scoring": scoring, "params": params}
        found = model_selection.permutation_test_score(
            estimator, to_host(X), y, groups=groups, cv=cv, **options
        )
        return found[0], found[1], found[2]

    means: list[float] = []
    complaining, fits, count = [], 0, n_permutations + 1
    with parts.reading(X, y) as data, tqdm(total=0, unit="fit", disable=not verbose) as bar:
        judge = Judge.of(scorer, scoring, routed.score, data.rows.count, classifier=classifier)
        splitter = check_cv(cv, data.y, classifier=classifier)
        permutations = islice(_permutations(data.rows.count, groups, random_state), count)
        for runs in _in_bounded_memory(splitter, data, routed.split, permutations):
            folds = [fold for run in runs for fold in run]
            bar.total = count * len(runs[0])
            outcomes = parts.outcomes(data, judge, folds, bar, n_jobs)
            scores = np.array([outcome.score for outcome in outcomes], float)
            ends = np.cumsum([len(run) for run in runs])
            means += [own.mean() for own in np.split(scores, ends[:-1])]
            complaining += [outcome for outcome in outcomes if outcome.complaints]
            fits += len(folds)
    for warning in summaries(complaining, fits):
        warn(warning)
    score, shuffled = means[0], np.array(means[1:], float)
    return score, shuffled, (np.sum(shuffled >= score) + 1.0) / count


def _in_bounded_memory(
    splitter: Data,
    data: Dataset,
    params: Mapping[str, Data],
    permutations: Iterator[np.ndarray | None],
) -> Iterator[list[list[Fold]]]:
    """The folds of each permutation, numbered throughout, for some permutations at a time."""
    runs, size, numbers = [], 0, itertools.count()
    for permutation in permutations:
        y = data.y if permutation is None else data.y[permutation]
        folds = read_folds(splitter, data.rows.data, y, params, classifier=False)
        runs.append([f._replace(number=next(numbers), permutation=permutation) for f in folds])
        size += len(folds) * (folds[0].nbytes + 2 * y.nbytes + FOLD_BYTES)
        if size > limits.SMALL_BYTES:
            yield runs
            runs, size = [], 0
    if runs:
        yield runs
