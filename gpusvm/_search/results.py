"""The table of a search's results, in GridSearchCV's layout."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.stats import rankdata

from .path import Outcome

Results: TypeAlias = dict[str, Any]
"""`cv_results_`: arrays, and under "params" a list of dicts."""

Refit: TypeAlias = bool | str | Callable[[Results], int]


def _score(outcome: Outcome, metric: str) -> float:
    """A lone number stands for every metric, as the score of a failure does."""
    return outcome.score[metric] if isinstance(outcome.score, dict) else outcome.score


@np.errstate(invalid="ignore")  # Infinite scores have no deviation.
def tabulate(candidates: list[dict[str, float]], outcomes: list[Outcome]) -> Results:
    """`cv_results_`, from every candidate's outcome on every fold."""
    found = {(frozenset(o.params.items()), o.fold): o for o in outcomes}
    folds = range(max(outcome.fold for outcome in outcomes) + 1)
    grid = [[found[frozenset(params.items()), fold] for fold in folds] for params in candidates]

    results: Results = {}
    for name in ("fit_time", "score_time"):
        times = np.array([[getattr(outcome, name) for outcome in row] for row in grid])
        results |= {f"mean_{name}": times.mean(axis=1), f"std_{name}": times.std(axis=1)}
    for name in candidates[0]:
        results[f"param_{name}"] = np.ma.array([params[name] for params in candidates], mask=False)
    results["params"] = candidates

    for metric in next((list(o.score) for o in outcomes if isinstance(o.score, dict)), ["score"]):
        scores = np.array([[_score(outcome, metric) for outcome in row] for row in grid], float)
        means = scores.mean(axis=1)
        results |= {f"split{fold}_test_{metric}": scores[:, fold] for fold in folds}
        results |= {f"mean_test_{metric}": means, f"std_test_{metric}": scores.std(axis=1)}
        ranks = rankdata(-np.where(np.isnan(means), -np.inf, means), method="min")
        results[f"rank_test_{metric}"] = ranks.astype(np.int32)
    return results


def best_index(results: Results, refit: Refit) -> int | None:
    """The candidate that `refit` picks: the first of the best. None if no one metric decides."""
    if callable(refit):
        index = refit(results)
        if not isinstance(index, int | np.integer) or not 0 <= index < len(results["params"]):
            raise ValueError(f"refit returned {index!r}, which is not the index of a candidate.")
        return int(index)
    if (key := f"rank_test_{metric_of(results, refit)}") in results:
        return int(results[key].argmin())
    if refit:
        raise ValueError(f"With several scorers, refit must name one or be False, not {refit!r}.")
    return None


def metric_of(results: Results, refit: Refit) -> str:
    """The name of the metric that decides."""
    return str(refit) if f"rank_test_{refit}" in results else "score"
