"""Judging folds by their held-out decision values alone, with no model built for any."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from .._containers import Input
from .._estimators.base import BaseSVM
from .._estimators.fitting.fit import Fit
from .._estimators.fitting.reporting import complaints
from .._estimators.models import SVC, SVR
from .._solvers.engine import Engine
from .batch import Setting
from .fold_tasks import FoldTasks
from .held_out import HeldOutRows
from .judging import Candidate, Judge, Outcome, Score
from .starts import Step, steps
from .views import Case


def suffices(judge: Judge, estimator: BaseSVM, y: np.ndarray) -> bool:
    """Whether decision values are all that the judge needs, and a fit adds nothing to them."""
    if judge.may_need_probabilities or judge.scores_training:
        return False
    return type(estimator) is SVR or (type(estimator) is SVC and y.size == len(y))


class Answers(BaseEstimator):
    """Stands in for a fold's model before a scorer, with its answers for the test rows."""

    def __init__(self, answers: dict[str, np.ndarray], classes: np.ndarray | None) -> None:
        self.answers, self.classes = answers, classes

    def predict(self, _: object) -> np.ndarray:
        return self.answers["predict"]


class RegressorAnswers(RegressorMixin, Answers):
    """Those of a regressor."""


class ClassifierAnswers(ClassifierMixin, Answers):
    """Those of a classifier."""

    @property
    def classes_(self) -> np.ndarray | None:
        return self.classes

    def decision_function(self, _: object) -> np.ndarray:
        return self.answers["decision_function"]


@dataclass(frozen=True)
class ByDecisions:
    """A batch of folds, each of which has training rows of every class."""

    setting: Setting
    cases: list[Case]
    folds: FoldTasks
    stack: np.ndarray | None = None  # each fold's own rows, if it has any: see stacks.py

    def engine(self, fit: Fit, solves: int) -> AbstractContextManager[Engine]:
        if self.stack is not None:
            stacked = replace(fit.data, rows=Input(self.stack, None))
            fit = replace(fit.with_params(gamma=1.0), data=stacked)
        return fit.engine(self.folds.everything.tasks, solves=solves, clock=self.setting.clock)

    def apart(self) -> Iterator["ByDecisions"]:
        stride = self.folds.stride
        for at, case in enumerate(self.cases):
            own = None if self.stack is None else self.stack[at * stride : (at + 1) * stride]
            yield ByDecisions(self.setting, [case], self.folds.take(slice(at, at + 1)), own)

    def walk(self, engine: Engine, path: Iterable[Candidate]) -> Iterator[list[Outcome]]:
        whole, methods = self.setting.whole, self.setting.judge.methods or ()
        held_out = HeldOutRows(engine, whole, self.folds, [case.test for case in self.cases])
        began = perf_counter()
        for step in steps(engine, whole, self.folds, path):
            if self.setting.clock.stopped:
                return
            held_out.update(step)
            said, solved = self._complaints(step, engine), perf_counter()
            answers = {method: held_out.answers(method) for method in methods}
            verdicts = [
                self._score(case, {method: answers[method][at] for method in methods})
                for at, case in enumerate(self.cases)
            ]
            times = np.array([solved - began, perf_counter() - solved]) / len(self.cases)
            yield [
                Outcome(step.params, case.fold.number, score, *times.tolist(), own + failures)
                for case, own, (score, failures) in zip(self.cases, said, verdicts, strict=True)
            ]
            began = perf_counter()

    def _score(self, case: Case, answers: dict[str, np.ndarray]) -> tuple[Score, list[Warning]]:
        judge, rows, classes = (
            self.setting.judge,
            case.fold.test,
            self.setting.whole.targets.classes,
        )
        truth = case.fold.labels(self.setting.given.y, rows)
        if judge.is_accuracy and len(rows):  # scikit-learn's checks take longer than a small solve.
            return np.count_nonzero(answers["predict"] == truth.ravel()) / len(rows), []
        kind = RegressorAnswers if classes is None else ClassifierAnswers
        return judge.score(kind(answers, classes), rows, truth, rows)

    def _complaints(self, step: Step, engine: Engine) -> list[list[Warning]]:
        """Those of each fold."""
        shared = [] if step.of_all_rows is None else complaints(step.of_all_rows, engine.settings)
        said = [shared] * len(self.cases)
        if step.chosen is not None and (solution := step.solution) is not None:
            (doubtful,) = (solution.status | bool(solution.findings.fault)).nonzero()
            for fold, at in dict(zip(step.chosen.fold[doubtful], doubtful, strict=True)).items():
                said[fold] = complaints(solution.subrange(at, at + 1), engine.settings) or shared
        return said
