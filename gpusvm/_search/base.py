"""The course of a search, and its face as an estimator."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from numbers import Integral, Real
from time import perf_counter
from typing import ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import BaseCrossValidator, ParameterGrid
from sklearn.utils import Bunch, Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from .._containers import Data, Input, to_host
from .._estimators.base import BaseSVM, Constraints
from .._estimators.caller import warn
from .._estimators.fitting.fit import Fit
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset, read, read_whole
from .._estimators.input.multilabel import is_multilabel
from .._estimators.kernels import resolve_gamma
from .._estimators.model import dense
from .._estimators.parameters import SharedParameters
from .._estimators.state import Versioned, unfitted
from .._kernels.formulas import kind_of
from .._kernels.layout import to_device
from .folds import Fold, read_folds
from .path import Outcome, Piece, Scorer, run_piece
from .reporting import doubts, summaries
from .results import Refit, best_index, metric_of, tabulate

GRID: list[object] = [Interval(Integral, 1, None, closed="left"), "array-like"]
DEFAULT_GAMMAS = 5


def spread_around(centre: float, count: int, factor: float) -> list[float]:
    """`count` values in a geometric series, one of which is `centre`."""
    try:
        return [float(centre) * factor ** (step - (count - 1) // 2) for step in range(count)]
    except OverflowError:
        raise ValueError(
            f"{count:,} candidates in factors of {factor:g} go beyond the range of a float. "
            "Ask for fewer, or list the values."
        ) from None


def may_need_probabilities(scoring: object) -> bool:
    """Whether a `scoring` parameter may call `predict_proba`, as a plain function always may."""
    if isinstance(scoring, dict):
        scoring = list(scoring.values())
    if isinstance(scoring, list | tuple | set):
        return any(map(may_need_probabilities, scoring))
    if scoring is None:
        return False
    methods = np.atleast_1d(getattr(get_scorer(scoring), "_response_method", "predict_proba"))
    return methods[0] not in ("predict", "decision_function")


def best_has(name: str) -> Callable[["BaseSearch"], bool]:
    """For `available_if`: whether a refitted search would have this method."""

    def check(search: "BaseSearch") -> bool:
        if not search.refit:
            raise AttributeError(f"{name} is not available with refit=False.")
        return hasattr(getattr(search, "best_estimator_", None) or search._template(), name)

    return check


def of_best(name: str) -> Callable[..., Data]:
    """A search's method that hands X to the best estimator's."""

    def method(self: "BaseSearch", X: Data) -> Data:
        return getattr(self._best(), name)(X)

    method.__name__, method.__doc__ = name, f"`{name}` of the best estimator."
    return available_if(best_has(name))(method)


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSearch(Versioned, SharedParameters):
    """A grid search over one of the plain estimators, whose other parameters it also takes."""

    _plain: ClassVar[type[BaseSVM]]
    _parameter_constraints: ClassVar[Constraints] = {
        "Cs": GRID,
        "gammas": GRID,
        "cv": ["cv_object"],
        "scoring": [str, callable, list, tuple, set, dict, None],
        "refit": ["boolean", str, callable],
        "error_score": [StrOptions({"raise"}), Real],
        "n_jobs": [Integral, None],
    }

    Cs: int | Sequence[float] = 9
    gammas: int | Sequence[float | str] = DEFAULT_GAMMAS
    cv: int | BaseCrossValidator | Iterable[tuple[np.ndarray, np.ndarray]] | None = 5
    scoring: str | Scorer | Collection[str] | None = None
    refit: Refit = True
    error_score: float | str = "raise"
    n_jobs: int | None = None

    def _template(self, **params: Data) -> BaseSVM:
        shared = self._plain._get_param_names() & self.get_params(deep=False).keys()
        return self._plain(**{name: getattr(self, name) for name in shared} | params)

    def __sklearn_tags__(self) -> Tags:
        return self._template().__sklearn_tags__()

    def _more_axes(self, y: np.ndarray) -> dict[str, Sequence[float]]:
        """The grid's axes other than C and gamma."""
        return {}

    def _grid_size(self) -> int:
        """The number of candidates, without making any."""
        axes = [self.Cs, getattr(self, "epsilons", 1)]
        if "gamma" in kind_of(self.kernel).parameters:
            axes.append(self.gammas)
        # An empty axis is refused later, and must not hide a huge one until then.
        return math.prod(max(len(a), 1) if isinstance(a, Collection) else int(a) for a in axes)

    def _candidates(self, rows: Input, y: np.ndarray) -> list[dict[str, float]]:
        limits.check_candidates(self._grid_size())
        Cs = self.Cs
        if not isinstance(Cs, Collection):
            Cs = np.logspace(-1, 3, Cs).tolist() if Cs > 1 else [1.0]
        axes, gammas = {"C": Cs, **self._more_axes(y)}, self.gammas
        if "gamma" in kind_of(self.kernel).parameters:
            with (home := rows.home).active():
                matrix, tile = to_device(home, rows.data), home.tuning.tile_bytes
                if isinstance(gammas, Collection):
                    self._check_axis("gamma", gammas)
                    axes["gamma"] = [resolve_gamma(g, home.xp, matrix, tile) for g in gammas]
                else:
                    scale = resolve_gamma("scale", home.xp, matrix, tile)
                    axes["gamma"] = spread_around(scale, gammas, 4.0)
        elif isinstance(gammas, Collection) or gammas not in (1, DEFAULT_GAMMAS):
            warn(UserWarning(f"gammas is ignored: the kernel {self.kernel!r} has no gamma."))
        for name, values in axes.items():
            self._check_axis(name, values)
        return list(ParameterGrid({name: list(map(float, axis)) for name, axis in axes.items()}))

    def _check_axis(self, name: str, values: Sequence[float | str]) -> None:
        if not len(values):
            raise ValueError(f"{name}s is empty.")
        for value in values:
            self._template(**{name: value})._validate_params()

    def _default_axes(self, candidate: dict[str, float]) -> list[str]:
        """The axes that were given as a count."""
        return [name for name in candidate if not isinstance(getattr(self, f"{name}s"), Collection)]

    def _scorer(self, raises: bool = True) -> Scorer:
        return check_scoring(self._template(), self.scoring, raise_exc=raises)

    def get_metadata_routing(self) -> MetadataRouter:
        """Weights go to the fits, and other metadata to the splitter and scorer that ask for it."""

        def from_fit(callee: str) -> MethodMapping:
            return MethodMapping().add(caller="fit", callee=callee)

        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=from_fit("split"))
        scorer = check_scoring(self._template().set_score_request(sample_weight=True), self.scoring)
        return router.add(scorer=scorer, method_mapping=from_fit("score"))

    def _route(self, scorer: Scorer, metadata: dict[str, Data]) -> Bunch:
        """The keyword arguments of the splitter and of the scorer, as GridSearchCV gives them."""
        weight = {name: values for name, values in metadata.items() if name == "sample_weight"}
        params = {name: values for name, values in metadata.items() if name not in weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weight, **params)
            return Bunch(split=routed.splitter.split, score=routed.scorer.score)
        if unknown := params.keys() - {"groups"}:
            raise TypeError(f"fit got {sorted(unknown)}, which needs enable_metadata_routing=True.")
        takes_weights = not self.scoring or "sample_weight" in inspect.signature(scorer).parameters
        if weight and not getattr(scorer, "_accept_sample_weight", lambda: takes_weights)():
            warn(UserWarning(f"The scorer {scorer} does not take sample_weight."))
            weight = {}
        return Bunch(split=params, score=weight)

    def _pieces(
        self, candidates: list[dict[str, float]], folds: list[Fold], scorer: Scorer
    ) -> list[Piece]:
        """Split by gamma, which shares nothing, and then by fold if workers would stand idle."""

        def but_c(params: dict[str, float]) -> tuple[float, float]:
            return params.get("gamma", 0.0), params.get("epsilon", 0.0)

        ordered = sorted(candidates, key=lambda params: (but_c(params), params["C"]))
        kernels = [(g, list(own)) for g, own in groupby(ordered, lambda params: but_c(params)[0])]
        shares = min(-(-effective_n_jobs(self.n_jobs) // len(kernels)), len(folds))
        judging = scorer, None if self.error_score == "raise" else float(self.error_score)
        fixed = {"verbose": False}
        if is_classifier(self) and not may_need_probabilities(self.scoring):
            fixed["probability"] = False
        return [
            Piece(self._template(gamma=gamma, **fixed), *judging, folds[at::shares], own)
            for gamma, own in kernels
            for at in range(shares)
        ]

    def _run(self, pieces: list[Piece], data: Dataset) -> list[Outcome]:
        outcomes, total = [], sum(map(len, pieces))
        name, quiet = type(self).__name__, not self.verbose
        # Scorers may want a DataFrame's names.
        X, names = (data.X, data.feature_names) if hasattr(data.X, "iloc") else (None, None)
        parts = X, data.rows.data, data.y, data.weights, data.n_features, names
        with tqdm(total=total, desc=name, unit="fit", disable=quiet) as bar:
            tick = bar.update if effective_n_jobs(self.n_jobs) == 1 else None
            # The data are arguments of their own, so that joblib sends them to a worker once.
            calls = (delayed(run_piece)(piece, *parts, tick) for piece in pieces)
            for done in Parallel(self.n_jobs, return_as="generator", batch_size=1)(calls):
                outcomes += done
                bar.update(len(outcomes) - bar.n)
        for warning in summaries(outcomes):
            warn(warning)
        return outcomes

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Data) -> Self:
        """Score every candidate on every fold, and fit the best on all rows.

        X, y and sample_weight are as for the plain estimator. `params` may hold `groups` for
        the splitter and, with metadata routing, whatever the splitter and scorer request.
        """
        self._validate_params()
        metadata = {"sample_weight": sample_weight, **params}
        with read(self._template(), X, y, metadata, whole=True) as data:
            self.__dict__ = unfitted(self, **self._search(data)).__dict__
        return self

    def _search(self, given: Dataset) -> dict[str, object]:
        """The fitted attributes."""
        whole = Fit.of(self._template(), given)
        whole.estimator._doubt(whole.targets)
        classes, y = whole.targets.classes, dense(given.y)
        data = replace(given, y=y.astype(np.int64) if is_multilabel(whole.targets) else y)
        del whole  # Its tasks may be large.
        scorer = self._scorer(raises=self.error_score == "raise")
        if isinstance(self.scoring, list | tuple | set | dict) and not callable(self.refit):
            best_index({f"rank_test_{name}": np.zeros(1) for name in self.scoring}, self.refit)

        candidates = self._candidates(data.rows, data.y)
        routed = self._route(scorer, data.metadata)
        classifier = is_classifier(self)
        folds = read_folds(self.cv, data, routed, classifier=classifier, candidates=len(candidates))
        outcomes = self._run(self._pieces(candidates, folds, scorer), data)

        results = tabulate(candidates, outcomes)
        fitted = {"cv_results_": results, "n_splits_": len(folds)}
        seen = {
            "classes_": classes,
            "n_features_in_": data.n_features,
            "feature_names_in_": data.feature_names,
        }
        fitted |= {name: value for name, value in seen.items() if value is not None}
        if (best := best_index(results, self.refit)) is not None:
            fitted |= {"best_index_": best, "best_params_": candidates[best]}
            if not callable(self.refit):
                metric = metric_of(results, self.refit)
                fitted["best_score_"] = results[f"mean_test_{metric}"][best]
                for warning in doubts(results, metric, best, self._default_axes(candidates[best])):
                    warn(warning)
            if self.refit:
                model = self._template(**candidates[best], verbose=False)
                model._fit_to(given.sharded(), perf_counter())
                fitted |= {"best_estimator_": model, "n_iter_": model.n_iter_}
        return fitted

    def _best(self) -> BaseSVM:
        check_is_fitted(self, "best_estimator_")
        best: BaseSVM = self.best_estimator_
        return best

    predict = of_best("predict")

    @available_if(best_has("score"))
    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The best estimator's score, by the metric that chose it."""
        if self.scoring is None:
            return float(self._best().score(X, y, sample_weight))
        X, y, sample_weight = read_whole(X, y, sample_weight)
        weight = {} if sample_weight is None else {"sample_weight": sample_weight}
        score = self._scorer()(self._best(), to_host(X), y, **weight)
        return float(score[str(self.refit)] if isinstance(score, dict) else score)
