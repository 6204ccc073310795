"""One piece of a search: some folds at one gamma, as one batch, walked upward in C."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.class_weight import compute_class_weight

from .._estimators.arrays import to_host
from .._estimators.base import BaseSVM
from .._estimators.kernels import take_items
from .._solvers.engine import Engine
from .._solvers.feasible import restart
from .._solvers.solution import Anchor, Solution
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
    if tasks.are_pairs or (solution.rounding or 0.0) > 2 * model.tol:
        return None
    places = np.empty(len(tasks.labels), np.int64)
    places[tasks.rows[: len(places)]] = np.arange(len(places))
    return np.asarray(
        solution.scores.reshape(len(tasks), -1)[:, places[test]] + model.intercept_[:, None]
    )


def _walk(
    engine: Engine, model: Any, tasks: Tasks, path: list[dict[str, float]]
) -> Iterator[tuple[dict[str, float], Solution]]:
    """Solve at each C, from the solution at the last.

    Scaling the coefficients with C keeps those at a bound there, and scales their scores too.
    """
    last: tuple[float, Solution] | None = None
    for params in path:
        problems, anchor = model._twin(**params)._formulate(tasks), None
        if last is not None:
            ratio = params["C"] / last[0] if np.isfinite(params["C"]) else 1.0
            problems = restart(problems, ratio * last[1].coefficients)
            focus = last[1].near_margin(2.0) | (last[1].net != 0)
            anchor = Anchor(ratio * last[1].net, ratio * last[1].scores, focus)
        last = params["C"], engine.solve(problems, anchor)
        yield params, last[1]


def run_piece(
    piece: Piece, X: Any, y: np.ndarray, weights: np.ndarray, tick: Callable[[int], Any] | None
) -> tuple[list[Outcome], list[Warning | str]]:
    """Each candidate's outcome on each fold, and the warnings, which a worker would lose."""
    model, outcomes = piece.template._blank(), []
    rows, _ = model._check(X, y, weights)
    members, each = zip(
        *(_fold_model(model, y, weights, fold) for fold in piece.folds), strict=True
    )
    tests = [(to_host(take_items(X, fold.test)), y[fold.test]) for fold in piece.folds]
    tasks, width = join(each), len(each[0])

    with warnings.catch_warnings(record=True) as caught, model._engine(rows, tasks) as engine:
        engine.solves, clock = sum(map(len, piece.paths)), time.perf_counter()
        for path in piece.paths:
            for params, solution in _walk(engine, model, tasks, path):
                solving = (time.perf_counter() - clock) / len(piece.folds)
                for at, fold in enumerate(piece.folds):
                    clock = time.perf_counter()
                    fitted = members[at]._twin(**params, gamma_=model.gamma_, device_=model.device_)
                    own = solution.part(at * width, (at + 1) * width)
                    fitted._adopt(rows, each[at], own, engine)
                    fitted._after_solving(engine, each[at], own)
                    fit_time, clock = solving + time.perf_counter() - clock, time.perf_counter()

                    known = _held_out(fitted, each[at], own, fold.test)
                    fitted._answer_from(engine.gram_of(solution), tests[at][0], fold.test, known)
                    score = piece.scorer(fitted, *tests[at], **fold.score_arguments)
                    score_time = time.perf_counter() - clock
                    outcomes.append(Outcome(params, fold.number, score, fit_time, score_time))
                if tick is not None:
                    tick(len(piece.folds))
                clock = time.perf_counter()
    return outcomes, [warning.message for warning in caught]
