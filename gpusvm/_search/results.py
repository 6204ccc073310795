"""The table of a search's results, in GridSearchCV's layout."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.stats import rankdata

from .judging import Candidate, Outcome, Score

Results: TypeAlias = dict[str, Any]
"""`cv_results_`: arrays, and under "params" a list of dicts."""

Refit: TypeAlias = bool | str | Callable[[Results], int]


def _of_metric(score: Score | None, metric: str) -> float | None:
    """A lone number stands for every metric, as the score of a failure does."""
    return score[metric] if isinstance(score, dict) else score


def _by_candidate(candidates: list[Candidate], outcomes: list[Outcome]) -> list[list[Outcome]]:
    """Each candidate's outcomes, in the order of their folds."""
    found = defaultdict(list)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.fold):
        found[frozenset(outcome.params.items())].append(outcome)
    # A value that is listed twice has two outcomes on each fold.
    rows = (found[frozenset(params.items())] for params in candidates)
    return [list({outcome.fold: outcome for outcome in row}.values()) for row in rows]


def _summary(scores: np.ndarray, name: str) -> Results:
    splits = {f"split{fold}_{name}": column for fold, column in enumerate(scores.T)}
    return splits | {f"mean_{name}": scores.mean(axis=1), f"std_{name}": scores.std(axis=1)}


@np.errstate(invalid="ignore")  # Infinite scores have no deviation.
def tabulate(candidates: list[Candidate], outcomes: list[Outcome], folds: int) -> Results:
    """`cv_results_`, of the candidates that have an outcome on each of so many folds."""
    grid = [row for row in _by_candidate(candidates, outcomes) if len(row) == folds]
    candidates = [row[0].params for row in grid]

    results: Results = {}
    for name in ("fit_time", "score_time"):
        times = np.array([[getattr(outcome, name) for outcome in row] for row in grid])
        results |= {f"mean_{name}": times.mean(axis=1), f"std_{name}": times.std(axis=1)}
    for name in candidates[0]:
        results[f"param_{name}"] = np.ma.array([params[name] for params in candidates], mask=False)
    results["params"] = candidates

    for metric in next((list(o.score) for o in outcomes if isinstance(o.score, dict)), ["score"]):
        scores = [[_of_metric(outcome.score, metric) for outcome in row] for row in grid]
        results |= _summary(np.array(scores, float), f"test_{metric}")
        means = results[f"mean_test_{metric}"]
        ranks = rankdata(-np.where(np.isnan(means), -np.inf, means), method="min")
        results[f"rank_test_{metric}"] = ranks.astype(np.int32)
        if outcomes[0].train_score is not None:
            scores = [[_of_metric(outcome.train_score, metric) for outcome in row] for row in grid]
            results |= _summary(np.array(scores, float), f"train_{metric}")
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
