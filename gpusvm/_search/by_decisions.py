"""Judging folds by their held-out decision values alone, with no model built for any."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import perf_counter

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from .._estimators.fitting.fit import Fit
from .._estimators.fitting.reporting import complaints
from .._solvers.engine import Engine
from .batch import Setting
from .fold_tasks import FoldTasks
from .held_out import HeldOutRows
from .judging import Candidate, Outcome, Score
from .stacks import Stack
from .starts import Step, steps
from .views import Case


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
    stack: Stack | None = None  # if each fold has its own kernel

    def engine(self, fit: Fit, solves: int) -> AbstractContextManager[Engine]:
        tasks, clock = self.folds.everything.tasks, self.setting.clock
        if self.stack is None:
            return fit.engine(tasks, solves=solves, clock=clock)
        return self.stack.engine(fit, tasks, solves=solves, clock=clock)

    def apart(self) -> Iterator["ByDecisions"]:
        for at, case in enumerate(self.cases):
            stack = None if self.stack is None else self.stack.of(at)
            yield ByDecisions(self.setting, [case], self.folds.take(slice(at, at + 1)), stack)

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
            count = len(self.cases)
            times = (solved - began) / count, (perf_counter() - solved) / count
            yield [
                Outcome(step.params, case.fold.number, score, *times, own + failures)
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
        if judge.formula and (score := judge.formula(truth, answers["predict"])) is not None:
            return score, []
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
