"""One piece of a search: some folds at one gamma, as one batch, walked upward in C."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from .._estimators.base import BaseSVM
from .._estimators.fitted import with_model
from .._estimators.fitting import Fit
from .._estimators.inputs import Data, Input
from .._estimators.model import FittedModel, HeldOut
from .._estimators.preparation import make_predictor
from .._solvers.engine import Engine
from .._solvers.problem.solution import Solution
from .._solvers.problem.tasks import Tasks, join
from .._solvers.problem.warm_start import widen

Scorer: TypeAlias = Callable[..., float | dict[str, float]]


class Fold(NamedTuple):
    """One split, and the keyword arguments with which its test rows are scored."""

    number: int
    train: np.ndarray
    test: np.ndarray
    score_arguments: dict[str, object]


class Outcome(NamedTuple):
    """One candidate on one fold."""

    params: dict[str, float]
    fold: int
    score: float | dict[str, float]
    fit_time: float
    score_time: float
    complaints: list[Warning]  # Issued there, they would be lost in a worker.


@dataclass(frozen=True)
class Piece:
    """Work that shares kernel values. Pieces are independent, and can run anywhere."""

    template: BaseSVM
    scorer: Scorer
    folds: list[Fold]
    paths: list[list[dict[str, float]]]  # candidates that differ only in C, in rising order

    def __len__(self) -> int:
        return len(self.folds) * sum(map(len, self.paths))


def _fit_of(fold: Fold, whole: Fit, y: np.ndarray, weights: np.ndarray) -> Fit:
    """A fit over all rows, in which only the fold's training rows weigh."""
    params = {}
    if getattr(whole.estimator, "class_weight", None) == "balanced":
        present = np.unique(seen := np.ravel(y[fold.train]))
        factors = compute_class_weight("balanced", classes=present, y=seen)
        balance = zip(present, factors, strict=True)
        params["class_weight"] = dict.fromkeys(np.unique(y), 1.0) | dict(balance)
    try:
        own = whole.with_targets(y, weights * np.bincount(fold.train, minlength=len(y)), **params)
    except ValueError as error:
        raise ValueError(f"Fold {fold.number} cannot be fitted. {error}") from error
    if (tasks := own.targets.tasks).are_pairs:
        return own
    # Given the same rows, folds can share products, and held-out rows get their scores with them.
    everyone, by_row = whole.with_targets(y, np.ones(len(y)), class_weight=None), np.zeros(len(y))
    by_row[tasks.rows] = tasks.weights
    tasks = replace(everyone.targets.tasks, weights=by_row[everyone.targets.tasks.rows])
    return replace(own, targets=own.targets._replace(tasks=tasks))


def _walk(
    engine: Engine, fit: Fit, tasks: Tasks, path: list[dict[str, float]]
) -> Iterator[tuple[dict[str, float], Solution, float]]:
    """Solve at each C, from the solution at the last, and time it."""
    last: Solution | None = None
    earlier, C = None, 0.0
    for params in path:
        began = time.perf_counter()
        problems, start = fit.with_params(**params).formulate(tasks), None
        if last is not None:
            ratio = params["C"] / C if np.isfinite(params["C"]) else 1.0
            problems, start = widen(problems, last, ratio, earlier)
        C, earlier, last = params["C"], last, engine.solve(problems, start)
        yield params, last, time.perf_counter() - began


@dataclass(frozen=True)
class _Judge:
    """Turns one fold's share of a solution into a fitted estimator, and scores that."""

    fold: Fold
    fit: Fit
    X_test: Data
    y_test: np.ndarray
    scorer: Scorer

    def outcome(
        self, engine: Engine, params: dict[str, float], solution: Solution, solve_time: float
    ) -> Outcome:
        began, fit = time.perf_counter(), self.fit.with_params(**params)
        model, complaints = fit.result(engine, solution)
        fitted = time.perf_counter()
        model = replace(model, held_out=self._held_out(model, engine, solution))
        estimator = with_model(fit.estimator, model)
        score = self.scorer(estimator, self.X_test, self.y_test, **self.fold.score_arguments)
        times = solve_time + fitted - began, time.perf_counter() - fitted
        return Outcome(params, self.fold.number, score, *times, complaints)

    def _held_out(self, model: FittedModel, engine: Engine, solution: Solution) -> HeldOut:
        """The test rows' decisions: from the solver's scores, if it has them and they are right."""
        tasks, send = self.fit.targets.tasks, engine.backend.asarray
        predictor = make_predictor(model, engine.backend, engine.gram_of(solution))
        if model.pairs or not solution.is_within(2 * engine.settings.tol):
            return HeldOut(self.X_test, predictor, predictor.decisions(send(self.fold.test)))
        places = np.empty(len(tasks.labels), np.int64)
        places[tasks.rows[: len(places)]] = np.arange(len(places))
        scores = solution.point.scores.reshape(len(tasks), -1)[:, places[self.fold.test]]
        return HeldOut(self.X_test, predictor, send(scores + model.intercept[:, None]))


def run_piece(
    piece: Piece, X: Data, y: np.ndarray, weights: np.ndarray, tick: Callable[[int], object] | None
) -> list[Outcome]:
    """Each candidate's outcome on each fold."""
    whole, given, judges, outcomes = Fit.checked(piece.template, X, y, weights), Input.of(X), [], []
    for fold in piece.folds:
        test = given.take(fold.test).on_host(), y[fold.test]
        judges.append(_Judge(fold, _fit_of(fold, whole, y, weights), *test, piece.scorer))
    tasks = join([judge.fit.targets.tasks for judge in judges])
    width = len(tasks) // len(judges)

    with whole.engine(tasks, solves=sum(map(len, piece.paths))) as engine:
        for path in piece.paths:
            for params, solution, seconds in _walk(engine, whole, tasks, path):
                for at, judge in enumerate(judges):
                    own = solution.part(at * width, (at + 1) * width)
                    outcomes.append(judge.outcome(engine, params, own, seconds / len(judges)))
                if tick is not None:
                    tick(len(judges))
    return outcomes
