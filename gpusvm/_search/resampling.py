"""scikit-learn's `cross_val_predict` and `permutation_test_score`, with the folds as batches."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn import get_config, model_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions, validate_params
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from tqdm import tqdm

from .._containers import Data, Input, to_host
from .._distributed.lazy import computed
from .._estimators.base import BaseSVM
from .._estimators.caller import warn
from .._estimators.fitting.callbacks import has_callbacks
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset, read
from .._estimators.input.validation import check_column
from .._estimators.model import dense
from .._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from .batch import fit_of_all
from .folds import Fold, read_folds
from .judging import Judge, Outcome, Scorer
from .pieces import Piece, fold_template, run_pieces
from .reporting import summaries
from .views import Viewer, takes_pairs, unread

BATCHED = (SVC, NuSVC, SVR, NuSVR, OneClassSVM)
"""Exactly these: a subclass may fit in its own way."""

LOWEST = float(np.finfo(float).min)
OF_ABSENT_CLASS = {"decision_function": LOWEST, "predict_log_proba": LOWEST, "predict_proba": 0.0}
"""The methods that give a column for each class, and what stands there if a fold lacks it."""

FOLD_BYTES = 1000
"""What a fold and its outcome take besides their arrays."""

CONSTRAINTS = {
    "estimator": [HasMethods("fit")],
    "cv": ["cv_object"],
    "n_jobs": [Integral, None],
    "verbose": ["verbose"],
    "params": [dict, None],
}


class Routed(NamedTuple):
    """The keyword arguments of the splitter, the estimator's `fit` and the scorer."""

    split: Mapping[str, Data]
    fit: Mapping[str, Data]
    score: Mapping[str, Data]


def _route(
    estimator: BaseEstimator, cv: Data, scorer: Scorer | None, groups: Data, params: dict[str, Data]
) -> Routed:
    if not get_config()["enable_metadata_routing"]:
        return Routed({"groups": groups}, params, {})
    if groups is not None:
        raise ValueError("With metadata routing, pass groups in params: params={'groups': ...}.")
    router = MetadataRouter(owner="cross-validation")
    for callee, target in {"split": cv, "fit": estimator, "score": scorer}.items():
        mapping = MethodMapping().add(caller="fit", callee=callee)
        router.add(**{callee: target}, method_mapping=mapping)
    routed = process_routing(router, "fit", **params)
    return Routed(routed["split"]["split"], routed["fit"]["fit"], routed["score"]["score"])


def _of_last_step(pipeline: Pipeline, params: Mapping[str, Data]) -> Mapping[str, Data] | None:
    """The parameters of a pipeline's `fit` as its last step gets them, if no other gets any."""
    *earlier, last = (name for name, _ in pipeline.steps)
    if params and get_config()["enable_metadata_routing"]:
        routed = process_routing(pipeline, "fit", **params)
        others = (own for name in earlier if name in routed for own in routed[name].values())
        return None if any(others) else routed[last]["fit"]
    if not all(name.startswith(f"{last}__") for name in params):
        return None
    return {name.removeprefix(f"{last}__"): value for name, value in params.items()}


class Parts(NamedTuple):
    """An estimator whose folds can be batches."""

    steps: Pipeline | None
    svm: BaseSVM
    sample_weight: Data
    last_step: str | None  # the SVM's name, if it is in a pipeline

    @classmethod
    def of(cls, estimator: BaseEstimator, params: Mapping[str, Data]) -> Self | None:
        """The parts, given the parameters of `fit`. None if each fold needs a fit of its own."""
        steps, svm, own, name = None, estimator, params, None
        if type(estimator) is Pipeline and estimator.steps:
            name, svm = estimator.steps[-1]
            steps = estimator[:-1] if len(estimator) > 1 else None
            if (last := _of_last_step(estimator, params)) is None:
                return None
            own = last
        if type(svm) not in BATCHED or own.keys() - {"sample_weight"}:
            return None
        # A kernel function may look at all the rows that it is given, the held-out ones too.
        if callable(svm.kernel) or svm.max_time is not None or has_callbacks(svm):
            return None
        if steps is not None and (takes_pairs(svm) or takes_pairs(steps)):
            return None
        return cls(steps, svm, own.get("sample_weight"), name)

    @contextmanager
    def reading(self, X: Data, y: Data) -> Iterator[Dataset]:
        """The checked input, or as much of it as can be checked before the steps."""
        if self.steps is None:
            with read(self.svm, X, y, {"sample_weight": self.sample_weight}, whole=True) as data:
                yield self._with_checked_targets(data)
        else:
            self.svm._validate_params()
            yield self._with_checked_targets(unread(X, y, self.sample_weight))

    def _with_checked_targets(self, data: Dataset) -> Dataset:
        if data.y is None and self.svm.__sklearn_tags__().target_tags.required:
            raise ValueError(f"{type(self.svm).__name__} requires y to be passed, but y is None.")
        self.svm._doubt(fit_of_all(self.svm, data).targets)
        return data if data.y is None else replace(data, y=dense(data.y))

    def outcomes(
        self,
        data: Dataset,
        judge: Judge,
        folds: list[Fold],
        bar: tqdm,
        n_jobs: int | None,
        **options: object,
    ) -> list[Outcome]:
        """One for each fold, in their order. `options` are joblib's."""
        template = fold_template(self.svm, judge)
        viewer = Viewer(self.steps, self.last_step, drops_classes=True)
        shares = [folds]
        if (workers := min(effective_n_jobs(n_jobs), len(folds))) > 1:
            # Folds that share kernel values stay together.
            groups = viewer.groups(template, data, folds)
            grouped = [fold for group in groups for fold in group.folds]
            size = -(-len(folds) // workers)
            shares = [grouped[at : at + size] for at in range(0, len(folds), size)]
        pieces = [Piece(template, viewer, judge, share, [{}]) for share in shares]
        outcomes = run_pieces(pieces, data, bar, n_jobs, **options)
        return sorted(outcomes, key=lambda outcome: outcome.fold)


def _computed(X: Data, y: Data, groups: Data, params: dict[str, Data] | None) -> tuple[Data, ...]:
    """The same, from one run of any lazy graph, and with all but X on the host."""
    X, y, groups, *values = computed(X, y, groups, *(params or {}).values())
    params = dict(zip(params or {}, map(to_host, values), strict=True))
    return X, to_host(y), check_column(groups, "groups"), params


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
    X, y, groups, params = _computed(X, y, groups, params)
    routed = _route(estimator, cv, None, groups, params)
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
    X, y, groups, params = _computed(X, y, groups, params)
    scorer, classifier = check_scoring(estimator, scoring), is_classifier(estimator)
    routed = _route(estimator, cv, scorer, groups, params)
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
