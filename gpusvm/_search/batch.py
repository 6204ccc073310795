"""What the two ways of judging a batch of folds have in common."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from .._estimators.base import BaseSVM
from .._estimators.fitting.fit import Fit
from .._estimators.input.dataset import Dataset
from .._estimators.state import unfitted
from .._kernels.cache import Partition
from .._solvers.clock import Clock
from .._solvers.engine import Engine
from .._solvers.problem.solution import Solution
from .._solvers.problem.tasks import Tasks
from .._solvers.problem.warm_start import widen
from .judging import Candidate, Judge, Outcome
from .views import Case, View, Viewer


class Setting(NamedTuple):
    """What the folds of a view share."""

    given: Dataset  # the caller's
    viewer: Viewer
    view: View
    whole: Fit  # of all the view's rows
    judge: Judge
    clock: Clock


def fit_of_all(estimator: BaseSVM, data: Dataset) -> Fit:
    """The fit of training and test rows alike. Whether a ν is feasible is for each fold to say."""
    targets = unfitted(estimator, nu=0.0)._targets(data.y, data.weights)
    return Fit(unfitted(estimator), data, targets)


class Batch(Protocol):
    """Folds that are solved together."""

    @property
    def setting(self) -> Setting: ...
    @property
    def cases(self) -> list[Case]: ...

    def engine(self, fit: Fit, solves: int) -> AbstractContextManager[Engine]:
        """An engine for so many candidates."""

    def walk(self, engine: Engine, path: Iterable[Candidate]) -> Iterator[list[Outcome]]:
        """Each candidate's outcomes, in rising order of C."""

    def apart(self) -> Iterator["Batch"]:
        """A batch for each fold."""


def growth(last: Candidate, params: Candidate) -> float:
    """The factor by which a solution may be scaled, to start the next along C."""
    return params["C"] / last["C"] if np.isfinite(params["C"]) else 1.0


def walk_up(
    engine: Engine, fit: Fit, tasks: Tasks, path: Iterable[Candidate]
) -> Iterator[tuple[Candidate, Solution]]:
    """Solve at each C, from the solution at the last."""
    last: tuple[Candidate, Solution] | None = None
    for params in path:
        problems, start = fit.with_params(**params).formulate(tasks), None
        if last is not None:
            problems, start = widen(problems, last[1], growth(last[0], params))
        yield (last := (params, engine.solve(problems, start)))


def without_classes(tasks: Tasks) -> Tasks:
    """Tasks that promise nothing about their rows' classes, which a permutation mixes up."""
    one_class = Partition(np.zeros_like(tasks.labels), np.zeros((len(tasks), 1), np.int64))
    return replace(tasks, partition=one_class)
