"""The course of a fit, which the five estimators and the searches share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import numpy as np

from ..._solvers.clock import Clock
from ..._solvers.engine import Engine, Goal
from ..._solvers.plan.planner import Settings
from ..._solvers.problem.problems import Problems
from ..._solvers.problem.solution import Solution
from ..._solvers.problem.tasks import Tasks
from ..._solvers.problem.warm_start import WarmStart
from ..._solvers.progress import Observer
from ..._solvers.stages import in_stages
from ..input.dataset import Dataset
from ..model import FittedModel
from ..state import unfitted
from .assembly import assemble
from .callbacks import Callbacks
from .placement import Placement
from .pruning import without_other_rows
from .reporting import complaints, print_plan, progress_bar
from .resuming import start_from, with_checkpoint

if TYPE_CHECKING:
    from ..base import BaseSVM

Outcome = TypeVar("Outcome")


class Targets(NamedTuple):
    """What y and the weights ask for."""

    tasks: Tasks
    classes: np.ndarray | None = None
    class_weight: np.ndarray | None = None


class Result(NamedTuple):
    """A model, and what its user must be told."""

    model: FittedModel
    warnings: list[Warning]


@dataclass(frozen=True)
class Fit:
    """Checked parameters and input. No estimator is changed by anything here."""

    estimator: BaseSVM  # an unfitted copy
    data: Dataset
    targets: Targets
    frugal: bool = False  # see `Placement`

    @classmethod
    def of(cls, estimator: BaseSVM, data: Dataset) -> Self:
        """The fit of an estimator to data that was read for it, or for one with its kernel."""
        return cls(unfitted(estimator), data, estimator._targets(data.y, data.weights))

    def with_params(self, **params: object) -> Self:
        """The same fit, with parameters changed that do not bear on the targets."""
        return replace(self, estimator=unfitted(self.estimator, **params))

    def with_targets(self, y: np.ndarray, weights: np.ndarray, **params: object) -> Self:
        """A fit of the same rows to other targets or weights."""
        estimator = unfitted(self.estimator, **params)
        return replace(self, estimator=estimator, targets=estimator._targets(y, weights))

    def formulate(self, tasks: Tasks) -> Problems:
        """The dual problems of these tasks: this fit's own, or folds of them."""
        return self.estimator._formulate(tasks)

    def run(
        self,
        last: FittedModel | None,
        clock: Clock,
        observer: Observer | None,
        callbacks: Callbacks | None,
    ) -> Result:
        """Solve, starting from the `last` model if it has this one's layout."""
        if callbacks:  # They cannot begin again.
            return self._run(last, clock, observer, callbacks)
        return self.within_memory(lambda fit: fit._run(last, clock, observer, None))

    def within_memory(self, work: Callable[[Self], Outcome]) -> Outcome:
        """Do some work of this fit. If memory runs out, do it once more, frugally."""
        with suppress(MemoryError):  # Memory that was free may have gone to another process.
            return work(self)
        return work(replace(self, frugal=True))

    def _run(
        self,
        last: FittedModel | None,
        clock: Clock,
        observer: Observer | None,
        callbacks: Callbacks | None,
    ) -> Result:
        tasks, rows = self.targets.tasks, self.data.rows
        problems, start = self.formulate(tasks), None
        with self.engine(tasks, observer, clock=clock) as engine:
            if last is not None:
                problems, start = start_from(last, engine.data.kernel, rows, tasks, problems)
            solution = self._solve(engine, problems, start, callbacks)
            model, warnings = self.result(engine, solution)
            if callable(function := self.estimator.kernel):
                model = without_other_rows(model, function, engine.backend)
            del engine  # Its memory must be free when the device is released.
        if self.estimator.warm_start:
            model = with_checkpoint(model, rows, solution)
        return Result(model, warnings)

    def _solve(
        self,
        engine: Engine,
        problems: Problems,
        start: WarmStart | None,
        callbacks: Callbacks | None,
    ) -> Solution:
        if callbacks is None:
            return engine.solve(problems, start, Goal(reported=True))
        stages, settings = in_stages(engine, problems, start), engine.settings
        last = callbacks.follow(stages, settings.clock, lambda at: self.result(engine, at).model)
        return last.short_of(settings.tol, settings.clock)

    def result(self, engine: Engine, solution: Solution) -> Result:
        """The model of a solution of this fit's tasks."""
        model = assemble(
            self.data.rows,
            engine,
            self.targets.tasks,
            solution,
            device=engine.data.device,
            n_features_in=self.data.n_features,
            feature_names_in=self.data.feature_names,
            classes=self.targets.classes,
            class_weight=self.targets.class_weight,
        )
        model, further = self.estimator._complete(model, self.targets, engine, solution)
        return Result(model, complaints(solution, engine.settings) + further)

    @contextmanager
    def engine(
        self,
        tasks: Tasks,
        observer: Observer | None = None,
        solves: int = 1,
        clock: Clock | None = None,
    ) -> Iterator[Engine]:
        """An engine over the rows, for the length of a `with` block."""
        given = self.estimator
        with ExitStack() as stack:
            if given.verbose and observer is None:
                observer = stack.enter_context(progress_bar(type(given).__name__, float(given.tol)))
            settings = Settings(
                tol=float(given.tol),
                max_iter=int(given.max_iter),
                solver=given.solver,
                precision=given.precision,
                shrinking=given.shrinking,
                solves=solves,
                observer=observer,
                announce=print_plan if given.verbose > 1 else None,
                clock=clock or Clock(),
            )
            yield Placement(given, self.data, self.frugal).engine(tasks, settings, stack)
