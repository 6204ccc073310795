"""One piece of a search: some folds at one gamma, in batches, walked upward in C."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.exceptions import FitFailedWarning
from sklearn.utils.class_weight import compute_class_weight

from .._backends import cpu_backend
from .._containers import Data, Input
from .._estimators.base import BaseSVM
from .._estimators.fitted import with_model
from .._estimators.fitting.fit import Fit
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset
from .._estimators.input.multilabel import is_multilabel, label_factors, label_targets
from .._estimators.model import FittedModel, HeldOut
from .._estimators.prediction.preparation import training_predictor
from .._solvers.engine import Engine
from .._solvers.problem.solution import Solution
from .._solvers.problem.tasks import Tasks, join
from .._solvers.problem.warm_start import widen
from .folds import Fold

Scorer: TypeAlias = Callable[..., float | dict[str, float]]

USUAL_FOLDS = 10
"""So many folds are one batch if memory allows. More join them only while they are small."""

SOLUTIONS = 3
"""A walk holds the last two solutions beside the one that it works on."""


class ScoringFailedWarning(UserWarning):
    """A scorer raised an error, and `error_score` stands in for its answer."""


class Outcome(NamedTuple):
    """One candidate on one fold."""

    params: dict[str, float]
    fold: int
    score: float | dict[str, float]
    fit_time: float
    score_time: float
    complaints: list[Warning]  # Issued there, they would be lost in a worker.


Report: TypeAlias = Callable[[list[Outcome]], None]


@dataclass(frozen=True)
class Piece:
    """Work that shares kernel values. Pieces are independent, and can run anywhere."""

    template: BaseSVM
    scorer: Scorer
    error_score: float | None  # None lets errors through
    folds: list[Fold]
    candidates: list[dict[str, float]]  # for each epsilon, in rising order of C

    def __len__(self) -> int:
        return len(self.folds) * len(self.candidates)

    def excuse(self, error: Exception | str) -> tuple[float, str]:
        """The score of a failure, and what to say of it. If there is no such score, raise."""
        if self.error_score is None:
            raise error if isinstance(error, Exception) else ValueError(error)
        cause = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        remedy = f"The score is set to {self.error_score}; error_score='raise' shows the traceback."
        return self.error_score, f"{cause.strip()}\n{remedy}"

    def failures(
        self, error: Exception, fold: Fold, candidates: list[dict[str, float]]
    ) -> list[Outcome]:
        """The outcomes of fits that this error prevented."""
        score, text = self.excuse(error)
        return [Outcome(c, fold.number, score, 0, 0, [FitFailedWarning(text)]) for c in candidates]


def _weighted(fold: Fold, whole: Fit, y: np.ndarray, weights: np.ndarray) -> Fit:
    """A fit in which only the fold's training rows weigh, or count towards balancing classes."""
    params, class_weight = {}, getattr(whole.estimator, "class_weight", None)
    weights = weights * fold.uses
    if is_multilabel(whole.targets):
        factors = label_factors(class_weight, y[fold.train])
        return replace(whole, targets=label_targets(y, weights, factors))
    if class_weight == "balanced":
        present = np.unique(seen := np.ravel(y[fold.train]))
        factors = compute_class_weight("balanced", classes=present, y=seen)
        balance = zip(present, factors, strict=True)
        params["class_weight"] = dict.fromkeys(np.unique(y), 1.0) | dict(balance)
    return whole.with_targets(y, weights, **params)


def _fit_of(fold: Fold, whole: Fit, y: np.ndarray, weights: np.ndarray) -> Fit:
    """The fold's fit, over all rows."""
    try:
        own = _weighted(fold, whole, y, weights)
    except ValueError as error:
        raise ValueError(f"Fold {fold.number} cannot be fitted. {error}") from error
    if (tasks := own.targets.tasks).are_pairs:
        return own
    # Given the same rows, folds can share products, and held-out rows get their scores with them.
    everyone = whole.with_targets(y, np.ones(len(y)), class_weight=None).targets.tasks
    by_row = np.zeros((len(tasks), len(y)))
    by_row[tasks.per_position(np.arange(len(tasks))), tasks.rows] = tasks.weights
    tasks = replace(everyone, weights=by_row[:, everyone.rows[: len(y)]].ravel())
    return replace(own, targets=own.targets._replace(tasks=tasks))


def _walk(
    engine: Engine, fit: Fit, tasks: Tasks, path: Iterable[dict[str, float]]
) -> Iterator[tuple[dict[str, float], Solution, float]]:
    """Solve at each C, from the solution at the last, and time it."""
    last: Solution | None = None
    C = 0.0
    for params in path:
        began = time.perf_counter()
        problems, start = fit.with_params(**params).formulate(tasks), None
        if last is not None:
            ratio = params["C"] / C if np.isfinite(params["C"]) else 1.0
            problems, start = widen(problems, last, ratio)
        C, last = params["C"], engine.solve(problems, start)
        yield params, last, time.perf_counter() - began


@dataclass(frozen=True)
class _Judge:
    """Turns one fold's share of a solution into a fitted estimator, and scores that."""

    fold: Fold
    fit: Fit
    X_test: Data
    y_test: np.ndarray
    piece: Piece

    def outcome(
        self, engine: Engine, params: dict[str, float], solution: Solution, solve_time: float
    ) -> Outcome:
        began, fit = time.perf_counter(), self.fit.with_params(**params)
        model, complaints = fit.result(engine, solution)
        fitted = time.perf_counter()
        model = replace(model, held_out=self._held_out(model, engine, solution))
        score, excuses = self._score(with_model(fit.estimator, model))
        complaints += map(ScoringFailedWarning, excuses)
        times = solve_time + fitted - began, time.perf_counter() - fitted
        return Outcome(params, self.fold.number, score, *times, complaints)

    def _score(self, estimator: BaseSVM) -> tuple[float | dict[str, float], list[str]]:
        """The score, and what to say of each scorer that failed."""
        arguments, excuses = self.fold.score_arguments, []
        try:
            score = self.piece.scorer(estimator, self.X_test, self.y_test, **arguments)
        except Exception as error:
            score, excuse = self.piece.excuse(error)
            return score, [excuse]
        if isinstance(score, dict):  # Of several scorers, one that fails gives its traceback.
            for name in [name for name, value in score.items() if isinstance(value, str)]:
                score[name], excuse = self.piece.excuse(f"{name}: {score[name]}")
                excuses.append(excuse)
        return score, excuses

    def _held_out(self, model: FittedModel, engine: Engine, solution: Solution) -> HeldOut:
        """The test rows' decisions: from the solver's scores, if it has them and they are right."""
        tasks, send = self.fit.targets.tasks, engine.backend.asarray
        predictor = training_predictor(model, engine.gram_of(solution))
        if model.pairs or not solution.is_within(2 * engine.settings.tol):
            return HeldOut(self.X_test, predictor, predictor.decisions(send(self.fold.test)))
        places = np.empty(len(tasks.labels), np.int64)
        places[tasks.rows[: len(places)]] = np.arange(len(places))
        scores = solution.point.scores.reshape(len(tasks), -1)[:, places[self.fold.test]]
        return HeldOut(self.X_test, predictor, send(scores + model.intercept[:, None]))


def _run_batch(
    whole: Fit, judges: list[_Judge], left: list[dict[str, float]], report: Report
) -> None:
    """Solve the folds together. Each candidate is taken off `left` once it is reported."""
    tasks, count = join([judge.fit.targets.tasks for judge in judges]), len(judges)
    runs = list(pairwise(range(0, len(tasks) + 1, len(tasks) // count)))
    with whole.engine(tasks, solves=len(left)) as engine:
        for _, path in groupby(list(left), lambda params: params.get("epsilon")):
            for params, solution, seconds in _walk(engine, whole, tasks, path):
                parts = zip(judges, (solution.subrange(*run) for run in runs), strict=True)
                report([j.outcome(engine, params, part, seconds / count) for j, part in parts])
                del left[0]


def _run_around_failures(
    piece: Piece, whole: Fit, judges: list[_Judge], left: list[dict[str, float]], report: Report
) -> None:
    """`_run_batch`, which gives a candidate that fails to each fold alone, and then goes on."""
    while judges and left:
        try:
            return whole.within_memory(lambda fit: _run_batch(fit, judges, left, report))
        except Exception as error:
            if not left:  # It came from closing the engine.
                raise
            failed = [left.pop(0)]
            outcomes = piece.failures(error, judges[0].fold, failed)
        # Outside the handler, the failed engine and its cache are gone.
        if len(judges) == 1:
            report(outcomes)
        else:
            for judge in judges:
                _run_around_failures(piece, whole, [judge], failed.copy(), report)


def _batches(folds: list[Fold], whole: Fit) -> Iterator[list[Fold]]:
    """The folds, as many at a time as take bounded memory with their copies of the test rows."""
    tasks, rows = whole.targets.tasks, whole.data.rows
    row_bytes = getattr(rows.data, "nbytes", 12 * getattr(rows.data, "size", 0)) // rows.count
    each = SOLUTIONS * limits.solver_bytes(len(tasks), len(tasks.rows))
    each += row_bytes * max(len(fold.test) for fold in folds)
    size = max(limits.SMALL_BYTES // each, USUAL_FOLDS)
    if len(folds) * each > limits.SMALL_BYTES:
        size = max(min(size, cpu_backend().free_bytes() // 2 // each), 1)
    for start in range(0, len(folds), size):
        yield folds[start : start + size]


def run_piece(
    piece: Piece,
    frame: Data,
    rows: Data,
    y: np.ndarray,
    weights: np.ndarray,
    n_features: int | None,
    feature_names: np.ndarray | None,
    tick: Callable[[int], object] | None,
) -> list[Outcome]:
    """Each candidate's outcome on each fold, from the parts of a `Dataset`."""
    given = Input.of(rows if frame is None else frame)
    data = Dataset(given.data, Input.of(rows), y, weights, n_features, feature_names)
    whole, outcomes = Fit.of(piece.template, data), []

    def report(some: list[Outcome]) -> None:
        outcomes.extend(some)
        if tick is not None:
            tick(len(some))

    for batch in _batches(piece.folds, whole):
        judges = []
        for fold in batch:
            test = given.take(fold.test).on_host(), y[fold.test]
            try:
                judges.append(_Judge(fold, _fit_of(fold, whole, y, weights), *test, piece))
            except ValueError as error:
                report(piece.failures(error, fold, piece.candidates))
        _run_around_failures(piece, whole, judges, piece.candidates.copy(), report)
    return outcomes
