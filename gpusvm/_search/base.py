"""The course of a search, and its face as an estimator."""

import inspect
import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import BaseCrossValidator
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch, Tags
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._containers import Data, Input, to_host
from .._distributed.lazy import computed
from .._estimators.base import BaseSVM, Constraints
from .._estimators.caller import warn
from .._estimators.fitting.fit import Fit
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset, read, read_whole
from .._estimators.input.multilabel import is_multilabel
from .._estimators.model import HostMatrix, dense
from .._estimators.parameters import SharedParameters
from .._estimators.state import Versioned, unfitted
from .._kernels.formulas import Precomputed, kind_of
from .folds import read_folds
from .grid import Axes, default_Cs, kernel_unit, spread_around
from .judging import Judge, Scorer
from .reporting import doubts
from .results import Refit, Results, best_index, metric_of
from .rounds import Rounds
from .views import Transformer, Viewer, chained, fitted_transform, gamma_on, takes_pairs, unread

GRID: list[object] = [Interval(Integral, 1, None, closed="left"), "array-like"]
DEFAULT_GAMMAS = 5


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
        "preprocessor": [HasMethods(["fit", "transform"]), None],
        "max_time": BaseSVM._parameter_constraints["max_time"],
        "return_train_score": ["boolean"],
    }

    Cs: int | Sequence[float] = 9
    gammas: int | Sequence[float | str] = DEFAULT_GAMMAS
    cv: int | BaseCrossValidator | Iterable[tuple[np.ndarray, np.ndarray]] | None = 5
    scoring: str | Scorer | Collection[str] | None = None
    refit: Refit = True
    error_score: float | str = "raise"
    n_jobs: int | None = None
    preprocessor: Transformer | None = None
    max_time: float | None = None
    return_train_score: bool = False

    def _template(self, **params: Data) -> BaseSVM:
        shared = self._plain._get_param_names() & self.get_params(deep=False).keys()
        shared -= {"max_time"}  # Ours is for the whole search.
        return self._plain(**{name: getattr(self, name) for name in shared} | params)

    def __sklearn_tags__(self) -> Tags:
        return self._template().__sklearn_tags__()

    def _target_unit(self, y: np.ndarray) -> float:
        """The size of the targets, which C follows."""
        return 1.0

    def _more_axes(self, y: np.ndarray) -> Axes:
        """The grid's axes other than C and gamma."""
        return {}

    def _grid_size(self) -> int:
        """The number of candidates, without making any."""
        axes = [self.Cs, getattr(self, "epsilons", 1)]
        if "gamma" in kind_of(self.kernel).parameters:
            axes.append(self.gammas)
        # An empty axis is refused later, and must not hide a huge one until then.
        return math.prod(max(len(a), 1) if isinstance(a, Collection) else int(a) for a in axes)

    def _gammas(self, rows: Input) -> Axes:
        """That axis, if the kernel has a gamma."""
        gammas = self.gammas
        if "gamma" not in kind_of(self.kernel).parameters:
            if isinstance(gammas, Collection) or gammas not in (1, DEFAULT_GAMMAS):
                warn(UserWarning(f"gammas is ignored: the kernel {self.kernel!r} has no gamma."))
            return {}
        if not isinstance(gammas, Collection):
            return {"gamma": spread_around(gamma_on(rows, "scale"), gammas, 4.0)}
        self._check_axis("gamma", gammas)
        return {"gamma": [gamma_on(rows, gamma) for gamma in gammas]}

    def _axes(self, rows: Input, y: np.ndarray) -> Axes:
        """The grid that the search begins with."""
        limits.check_candidates(self._grid_size())
        axes, Cs = self._gammas(rows) | self._more_axes(y), self.Cs
        if not isinstance(Cs, Collection):
            gamma = float(np.median(axes.get("gamma", 0.0)))
            unit = self._target_unit(y) / kernel_unit(self._template(gamma=gamma), rows)
            Cs = default_Cs(Cs, unit)
        axes["C"] = Cs
        for name, values in axes.items():
            self._check_axis(name, values)
        return {name: list(map(float, values)) for name, values in axes.items()}

    def _check_axis(self, name: str, values: Sequence[float | str]) -> None:
        if not len(values):
            raise ValueError(f"{name}s is empty.")
        for value in values:
            self._template(**{name: value})._validate_params()

    def _default_axes(self, names: Iterable[str]) -> list[str]:
        """The axes that were given as a count."""
        return [name for name in names if not isinstance(getattr(self, f"{name}s"), Collection)]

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

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Data) -> Self:
        """Score every candidate on every fold, and fit the best on all rows.

        X, y and sample_weight are as for the plain estimator. `params` may hold `groups` for
        the splitter and, with metadata routing, whatever the splitter and scorer request.
        """
        self._validate_params()
        deadline = None if self.max_time is None else time.time() + self.max_time
        metadata = {"sample_weight": sample_weight, **params}
        raw = steps = None
        if self.preprocessor is not None:
            X, y, *columns = computed(X, y, *metadata.values())
            metadata = dict(zip(metadata, columns, strict=True))
            raw, steps = unread(X, y, metadata["sample_weight"]), self._fresh_preprocessor()
            # A step that works in place must not change the rows that the folds will take.
            X = fitted_transform(steps, raw.rows.take(np.arange(raw.rows.count)).data, raw.y)
        with read(self._template(), X, y, metadata, whole=True) as given:
            fitted = self._search(given, raw, deadline)
            if self.refit:
                model = self._template(**fitted["best_params_"], verbose=False)
                model._fit_to(given.sharded(), time.perf_counter())
                best = model if steps is None else chained(steps, model)
                fitted |= {"best_estimator_": best, "n_iter_": model.n_iter_}
        seen = {"n_features_in_": given.n_features, "feature_names_in_": given.feature_names}
        if steps is not None:
            seen = {name: getattr(steps, name, None) for name in seen}
        fitted |= {name: value for name, value in seen.items() if value is not None}
        self.__dict__ = unfitted(self, **fitted).__dict__
        return self

    def _fresh_preprocessor(self) -> Transformer:
        if self.kernel == Precomputed.name or takes_pairs(self.preprocessor):
            raise ValueError("A preprocessor takes rows of features, and not a kernel matrix.")
        return clone(self.preprocessor)

    def _search(
        self, given: Dataset, raw: Dataset | None, deadline: float | None
    ) -> dict[str, Data]:
        """What the folds show. If there is a preprocessor, `given` has been through it."""
        whole = Fit.of(self._template(), given)
        whole.estimator._doubt(whole.targets)
        classes, y = whole.targets.classes, dense(given.y)
        data = replace(raw or given, y=y.astype(np.int64) if is_multilabel(whole.targets) else y)
        del whole  # Its tasks may be large.
        scorer = self._scorer(raises=self.error_score == "raise")
        if isinstance(self.scoring, list | tuple | set | dict) and not callable(self.refit):
            best_index({f"rank_test_{name}": np.zeros(1) for name in self.scoring}, self.refit)

        axes, routed = self._axes(given.rows, data.y), self._route(scorer, given.metadata)
        classifier, size = is_classifier(self), self._grid_size()
        folds = read_folds(
            self.cv, data.rows.data, data.y, routed.split, classifier=classifier, candidates=size
        )
        judge = Judge.of(
            scorer,
            self.scoring,
            routed.score,
            data.rows.count,
            classifier=classifier,
            error_score=None if self.error_score == "raise" else float(self.error_score),
            scores_training=self.return_train_score,
        )
        viewer = Viewer(self.preprocessor, kept={})
        rounds = Rounds(self._template(), viewer, judge, data, folds, self.n_jobs, deadline)
        results = rounds.search(axes, self._default_axes(axes), self.refit, type(self).__name__)

        fitted = {"cv_results_": results, "n_splits_": len(folds), **self._verdict(results)}
        return fitted if classes is None else fitted | {"classes_": classes}

    def _verdict(self, results: Results) -> dict[str, object]:
        """The attributes of the best candidate, if one metric or a function decides."""
        if (best := best_index(results, self.refit)) is None:
            return {}
        params = results["params"][best]
        fitted = {"best_index_": best, "best_params_": params}
        if callable(self.refit):
            return fitted
        metric = metric_of(results, self.refit)
        for warning in doubts(results, metric, best, self._default_axes(params)):
            warn(warning)
        return fitted | {"best_score_": results[f"mean_test_{metric}"][best]}

    def _best(self) -> BaseSVM | Pipeline:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @property
    def coef_(self) -> HostMatrix:
        """The best model's weights, of the preprocessor's columns if there is one."""
        best = self._best()
        return (best[-1] if isinstance(best, Pipeline) else best).coef_

    predict = of_best("predict")

    @available_if(best_has("score"))
    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The best estimator's score, by the metric that chose it."""
        best = self._best()
        if self.scoring is None and not isinstance(best, Pipeline):
            return float(best.score(X, y, sample_weight))
        X, y, sample_weight = read_whole(X, y, sample_weight)
        if self.scoring is None:
            return float(best[-1].score(best[0].transform(to_host(X)), y, sample_weight))
        weight = {} if sample_weight is None else {"sample_weight": sample_weight}
        score = self._scorer()(best, to_host(X), y, **weight)
        return float(score[str(self.refit)] if isinstance(score, dict) else score)
