"""Scoring a fold's model, and what comes of that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer

from .._containers import Data
from .folds import Fold

Score: TypeAlias = float | dict[str, float]
Scorer: TypeAlias = Callable[..., Score]
Candidate: TypeAlias = dict[str, float]


class ScoringFailedWarning(UserWarning):
    """A scorer raised an error, and `error_score` stands in for its answer."""


class Outcome(NamedTuple):
    """One candidate on one fold."""

    params: Candidate
    fold: int
    score: Score
    fit_time: float
    score_time: float
    complaints: list[Warning]  # Issued there, they would be lost in a worker.
    train_score: Score | None = None


Formula: TypeAlias = Callable[[np.ndarray, np.ndarray], float | None]
"""A score of the truth and the predictions, without the checks that outlast a small solve.

It leaves awkward cases to the scorer, by returning None.
"""


def _accuracy(truth: np.ndarray, predicted: np.ndarray) -> float | None:
    return np.count_nonzero(predicted == truth.ravel()) / len(truth) if len(truth) else None


def _r2(truth: np.ndarray, predicted: np.ndarray) -> float | None:
    if truth.ndim > 1 or len(truth) < 2 or not (variance := truth.astype(float).var()):
        return None
    return float(1 - np.mean((truth.astype(float) - predicted) ** 2) / variance)


def methods_of(scoring: object) -> frozenset[str] | None:
    """The model's methods that a `scoring` parameter calls. A plain function may do anything."""
    if isinstance(scoring, dict):
        scoring = list(scoring.values())
    if isinstance(scoring, list | tuple | set):
        each = [methods_of(one) for one in scoring]
        return None if None in each else frozenset().union(*filter(None, each))
    if scoring is None:
        return frozenset(["predict"])
    preferred = getattr(get_scorer(scoring), "_response_method", None)
    return None if preferred is None else frozenset(np.atleast_1d(preferred)[:1].tolist())


@dataclass(frozen=True)
class Judge:
    """A scorer, and all that bears on how it is called."""

    scorer: Scorer
    methods: frozenset[str] | None  # see `methods_of`
    formula: Formula | None  # the scorer's own, if it is one of these and takes no weights
    arguments: Mapping[str, Data]
    per_row: Mapping[str, np.ndarray]  # those of the arguments that have an entry for each row
    error_score: float | None = None  # None lets errors through
    scores_training: bool = False

    @classmethod
    def of(
        cls,
        scorer: Scorer,
        scoring: object,
        arguments: Mapping[str, Data],
        rows: int,
        *,
        classifier: bool,
        error_score: float | None = None,
        scores_training: bool = False,
    ) -> Self:
        """The judge of a scorer, and of the `scoring` parameter that it was made from."""
        per_row = {k: np.asarray(v) for k, v in arguments.items() if np.shape(v)[:1] == (rows,)}
        shared = {name: value for name, value in arguments.items() if name not in per_row}
        name, formula = ("accuracy", _accuracy) if classifier else ("r2", _r2)
        known = formula if scoring in (None, name) and not arguments else None
        methods = methods_of(scoring)
        if methods is not None and not classifier:  # A regressor has no other to prefer.
            methods = frozenset(["predict"])
        return cls(scorer, methods, known, shared, per_row, error_score, scores_training)

    @property
    def may_need_probabilities(self) -> bool:
        return self.methods is None or not self.methods <= {"predict", "decision_function"}

    def score(
        self, model: BaseEstimator, X: Data, y: Data, rows: np.ndarray
    ) -> tuple[Score, list[Warning]]:
        """The score on these of the caller's rows, and a warning for each scorer that failed."""
        own = {name: values[rows] for name, values in self.per_row.items()}
        try:
            score = self.scorer(model, X, y, **self.arguments, **own)
        except Exception as error:
            score, excuse = self._excuse(error)
            return score, [ScoringFailedWarning(excuse)]
        warnings: list[Warning] = []
        if isinstance(score, dict):  # Of several scorers, one that fails gives its traceback.
            for name in [name for name, value in score.items() if isinstance(value, str)]:
                score[name], excuse = self._excuse(f"{name}: {score[name]}")
                warnings.append(ScoringFailedWarning(excuse))
        return score, warnings

    def failures(self, error: Exception, fold: Fold, candidates: list[Candidate]) -> list[Outcome]:
        """The outcomes of fits that this error prevented."""
        score, text = self._excuse(error)
        train_score = score if self.scores_training else None
        return [
            Outcome(params, fold.number, score, 0, 0, [FitFailedWarning(text)], train_score)
            for params in candidates
        ]

    def _excuse(self, error: Exception | str) -> tuple[float, str]:
        """The score of a failure, and what to say of it. If there is no such score, raise."""
        if self.error_score is None:
            raise error if isinstance(error, Exception) else ValueError(error)
        cause = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        remedy = f"The score is set to {self.error_score}; error_score='raise' shows the traceback."
        return self.error_score, f"{cause.strip()}\n{remedy}"
