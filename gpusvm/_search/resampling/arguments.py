"""The arguments that both functions take: checking, computing and routing them."""

from collections.abc import Mapping
from numbers import Integral
from typing import NamedTuple

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ..._containers import Data, to_host
from ..._distributed.lazy import computed
from ..._estimators.input.validation import check_column
from ..judging import Scorer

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


def route(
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


def computed_arguments(
    X: Data, y: Data, groups: Data, params: dict[str, Data] | None
) -> tuple[Data, ...]:
    """The same, from one run of any lazy graph, and with all but X on the host."""
    X, y, groups, *values = computed(X, y, groups, *(params or {}).values())
    params = dict(zip(params or {}, map(to_host, values), strict=True))
    return X, to_host(y), check_column(groups, "groups"), params
