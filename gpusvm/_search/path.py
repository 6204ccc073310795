"""One piece of a search: some folds at one gamma, as one batch, walked upward in C."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.class_weight import compute_class_weight

from .._estimators.arrays import to_host
from .._estimators.base import BaseSVM
from .._estimators.kernels import take_items
from .._estimators.reporting import complaints
from .._solvers.engine import Engine
from .._solvers.feasible import widen
from .._solvers.solution import Solution
from .._solvers.tasks import Tasks, join


class Fold(NamedTuple):
    """One split, and the keyword arguments with which its test rows are scored."""

    number: int
    train: np.ndarray
    test: np.ndarray
    score_arguments: dict[str, Any]


class Outcome(NamedTuple):
    """One candidate on one fold."""

    params: dict[str, float]
    fold: int
    score: Any
    fit_time: float
    score_time: float
    complaints: list[Warning]  # Issued there, they would be lost in a worker.


@dataclass(frozen=True)
class Piece:
    """Work that shares kernel values. Pieces are independent, and can run anywhere."""

    template: BaseSVM
    scorer: Callable[..., Any]
    folds: list[Fold]
    paths: list[list[dict[str, float]]]  # candidates that differ only in C, in rising order

    def __len__(self) -> int:
        return len(self.folds) * sum(map(len, self.paths))


def _fold_model(model: Any, y: np.ndarray, weights: np.ndarray, fold: Fold) -> tuple[Any, Tasks]:
    """An estimator and its tasks over all rows, in which only the fold's training rows weigh."""
    own = model._twin()
    if is_classifier(own) and own.class_weight == "balanced":
        present = np.unique(seen := np.ravel(y[fold.train]))
        balance = compute_class_weight("balanced", classes=present, y=seen)
        own.class_weight = dict.fromkeys(model.classes_, 1.0) | dict(
            zip(present, balance, strict=True)
        )
    try:
        tasks = own._tasks(y, weights * np.bincount(fold.train, minlength=len(weights)))
    except ValueError as error:
        raise ValueError(f"Fold {fold.number} cannot be fitted. {error}") from error
    if tasks.are_pairs:
        return own, tasks
    # Given the same rows, folds can share products, and held-out rows get their scores with them.
    everyone, by_row = model._twin(class_weight=None)._tasks(y, np.ones(len(y))), np.zeros(len(y))
    by_row[tasks.rows] = tasks.weights
    return own, replace(everyone, weights=by_row[everyone.rows])


def _held_out(model: Any, tasks: Tasks, solution: Solution, test: np.ndarray) -> np.ndarray | None:
    """The test rows' decisions from the solver's scores, if it has them within its tolerance."""
    if tasks.are_pairs or not solution.is_within(2 * model.tol):
        return None
    places = np.empty(len(tasks.labels), np.int64)
    places[tasks.rows[: len(places)]] = np.arange(len(places))
    return np.asarray(
        solution.scores.reshape(len(tasks), -1)[:, places[test]] + model.intercept_[:, None]
    )


def _walk(
    engine: Engine, model: Any, tasks: Tasks, path: list[dict[str, float]]
) -> Iterator[tuple[dict[str, float], Solution, float]]:
    """Solve at each C, from the solution at the last, and time it."""
    last: Solution | None = None
    earlier, C = None, 0.0
    for params in path:
        began = time.perf_counter()
        problems, anchor = model._twin(**params)._formulate(tasks), None
        if last is not None:
            ratio = params["C"] / C if np.isfinite(params["C"]) else 1.0
            problems, anchor = widen(problems, last, ratio, earlier)
        C, earlier, last = params["C"], last, engine.solve(problems, anchor)
        yield params, last, time.perf_counter() - began


@dataclass(frozen=True)
class _Judge:
    """Turns one fold's share of a solution into a fitted estimator, and scores that."""

    fold: Fold
    model: Any
    tasks: Tasks
    rows: Any
    test: tuple[Any, np.ndarray]
    scorer: Callable[..., Any]

    def outcome(
        self, engine: Engine, params: dict[str, float], solution: Solution, solve_time: float
    ) -> Outcome:
        fold, began, fitted = self.fold, time.perf_counter(), self.model._twin(**params)
        fitted._adopt(self.rows, self.tasks, solution, engine)
        further = fitted._after_solving(engine, self.tasks, solution)

        adopted, known = time.perf_counter(), _held_out(fitted, self.tasks, solution, fold.test)
        fitted._answer_from(engine.gram_of(solution), self.test[0], fold.test, known)
        score = self.scorer(fitted, *self.test, **fold.score_arguments)
        times = solve_time + adopted - began, time.perf_counter() - adopted
        said = complaints(solution, engine.settings) + further
        return Outcome(params, fold.number, score, *times, said)


def run_piece(
    piece: Piece, X: Any, y: np.ndarray, weights: np.ndarray, tick: Callable[[int], Any] | None
) -> list[Outcome]:
    """Each candidate's outcome on each fold."""
    model, judges, outcomes = piece.template._blank(), [], []
    rows, _ = model._check(X, y, weights)
    for fold in piece.folds:
        test = to_host(take_items(X, fold.test)), y[fold.test]
        judges.append(_Judge(fold, *_fold_model(model, y, weights, fold), rows, test, piece.scorer))
    tasks, width = join([judge.tasks for judge in judges]), len(judges[0].tasks)

    with model._engine(rows, tasks) as engine:
        engine.solves = sum(map(len, piece.paths))
        for judge in judges:
            judge.model.gamma_, judge.model.device_ = model.gamma_, model.device_
        for path in piece.paths:
            for params, solution, seconds in _walk(engine, model, tasks, path):
                for at, judge in enumerate(judges):
                    own = solution.part(at * width, (at + 1) * width)
                    outcomes.append(judge.outcome(engine, params, own, seconds / len(judges)))
                if tick is not None:
                    tick(len(judges))
    return outcomes
