"""Judging folds by their fitted models, which suits any estimator and any scorer."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from time import perf_counter
from typing import NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from .._containers import Data, Input
from .._estimators.fitted import with_model
from .._estimators.fitting.fit import Fit
from .._estimators.input.multilabel import is_multilabel, label_factors, label_targets
from .._estimators.model import FittedModel, HeldOut
from .._estimators.prediction.preparation import training_predictor
from .._kernels.jobs import offsets_of
from .._solvers.engine import Engine
from .._solvers.problem.solution import Solution
from .._solvers.problem.tasks import Tasks, columns, join
from .batch import Setting, walk_up, without_classes
from .folds import Fold
from .judging import Candidate, Outcome, Score
from .views import Case


def _weighted(case: Case, whole: Fit) -> Fit:
    """A fit in which only the fold's training rows weigh, or count towards balancing classes."""
    params, class_weight = {}, getattr(whole.estimator, "class_weight", None)
    y, weights = case.y, whole.data.weights * case.uses
    if not weights.any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    if is_multilabel(whole.targets):
        factors = label_factors(class_weight, y.repeat(case.uses, axis=0))
        return replace(whole, targets=label_targets(y, weights, factors))
    if class_weight == "balanced":
        present = np.unique(seen := np.ravel(y).repeat(case.uses))
        factors = compute_class_weight("balanced", classes=present, y=seen)
        balance = zip(present, factors, strict=True)
        params["class_weight"] = dict.fromkeys(np.unique(y), 1.0) | dict(balance)
    return whole.with_targets(y, weights, **params)


def fit_of(case: Case, whole: Fit) -> Fit:
    """The fold's fit, over all rows."""
    try:
        own = _weighted(case, whole)
    except ValueError as error:
        raise ValueError(f"Fold {case.fold.number} cannot be fitted. {error}") from error
    if (tasks := own.targets.tasks).are_pairs:
        return own
    # Given the same rows, folds can share products, and held-out rows get their scores with them.
    count = len(case.uses)
    by_row = np.zeros((2, len(tasks), count))
    by_row[:, tasks.per_position(np.arange(len(tasks))), tasks.rows] = tasks.targets, tasks.weights
    # The fold's own target, or any that is valid for a row that has no weight.
    targets = np.where(by_row[1] > 0, by_row[0], 1.0)
    everyone = replace(columns(targets, np.ones(count)), weights=by_row[1].ravel())
    tasks = replace(everyone, labels=tasks.labels)
    return replace(own, targets=own.targets._replace(tasks=tasks))


class _Solved(NamedTuple):
    """One fold at one candidate."""

    fit: Fit
    engine: Engine
    solution: Solution

    def held_out(self, X: Data, rows: np.ndarray, model: FittedModel) -> HeldOut:
        """The rows' decisions: from the solver's scores, if it has them and they are right."""
        fit, engine, solution = self
        predictor = training_predictor(model, engine.gram_of(solution))
        send = engine.backend.asarray
        if model.pairs or not solution.is_within(2 * engine.settings.tol):
            return HeldOut(X, predictor, predictor.decisions(send(rows)))
        point = solution.point
        scores = point.scores.reshape(len(fit.targets.tasks), -1)[:, rows] / point.scale[:, None]
        return HeldOut(X, predictor, send(scores + model.intercept[:, None]))


@dataclass(frozen=True)
class ByModels:
    """A batch in which each fold's share of a solution becomes a fitted estimator."""

    setting: Setting
    cases: list[Case]
    fits: list[Fit]

    @cached_property
    def _tasks(self) -> Tasks:
        tasks = join([fit.targets.tasks for fit in self.fits])
        is_permuted = any(case.fold.permutation is not None for case in self.cases)
        return without_classes(tasks) if is_permuted else tasks

    def engine(self, fit: Fit, solves: int) -> AbstractContextManager[Engine]:
        return fit.engine(self._tasks, solves=solves, clock=self.setting.clock)

    def apart(self) -> Iterator["ByModels"]:
        for case, fit in zip(self.cases, self.fits, strict=True):
            yield ByModels(self.setting, [case], [fit])

    def walk(self, engine: Engine, path: Iterable[Candidate]) -> Iterator[list[Outcome]]:
        ends = offsets_of(np.array([len(fit.targets.tasks) for fit in self.fits])).tolist()
        began = perf_counter()
        for params, solution in walk_up(engine, self.setting.whole, self._tasks, path):
            seconds = (perf_counter() - began) / len(self.cases)
            if self.setting.clock.stopped:
                return
            outcomes = []
            for case, fit, run in zip(self.cases, self.fits, pairwise(ends), strict=True):
                solved = _Solved(fit.with_params(**params), engine, solution.subrange(*run))
                outcomes.append(self._outcome(case, params, solved, seconds))
            yield outcomes
            began = perf_counter()

    def _outcome(
        self, case: Case, params: Candidate, solved: _Solved, solve_time: float
    ) -> Outcome:
        began = perf_counter()
        model, complaints = solved.fit.result(solved.engine, solved.solution)
        fitted = perf_counter()
        score, failures = self._score(case.fold, case.fold.test, case.test, solved, model)
        times = solve_time + fitted - began, perf_counter() - fitted
        train_score = None
        if self.setting.judge.scores_training:
            # `transform` of the training rows need not be what `fit_transform` gave.
            train = case.fold.train
            places = train if self.setting.view.data is self.setting.given else None
            train_score, more = self._score(case.fold, train, places, solved, model)
            failures += more
        return Outcome(params, case.fold.number, score, *times, complaints + failures, train_score)

    def _score(
        self,
        fold: Fold,
        rows: np.ndarray,
        places: np.ndarray | None,
        solved: _Solved,
        model: FittedModel,
    ) -> tuple[Score, list[Warning]]:
        """The score on these of the caller's rows, which lie at those places in the view."""
        given, viewer, view, _, judge, _ = self.setting
        if places is None or (view.steps is not None and judge.methods is None):
            X = given.rows.take(rows).data
        else:
            # A scorer that only asks for predictions needs neither rows nor steps.
            X = places if judge.methods else Input.of(view.data.X).take(places).on_host()
            model = replace(model, held_out=solved.held_out(X, places, model))
        estimator = with_model(solved.fit.estimator, model)
        estimator = estimator if X is places else viewer.assembled(view.steps, estimator)
        return judge.score(estimator, X, fold.labels(given.y, rows), rows)
