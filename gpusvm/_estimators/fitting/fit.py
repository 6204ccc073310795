"""The course of a fit, which the five estimators and the searches share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ..._backends import Backend, choose_backend, cpu_backend
from ..._backends.types import Array, Matrix
from ..._backends.verdicts import lazily_first
from ..._containers import Input
from ..._distributed.chunks import Chunks
from ..._distributed.cluster import Cluster
from ..._distributed.kernel import ShardedSet
from ..._distributed.out_of_core import Turns, is_too_large
from ..._kernels.formulas import Formula, Kernel, Precomputed, kind_of
from ..._kernels.layout import is_sparse, to_device
from ..._kernels.training import CallableSet, FeatureSet, PrecomputedSet, TrainingSet, from_function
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
from ..input.symmetry import check_matrix, check_pieces
from ..input.validation import check_rows
from ..kernels import KernelFunction, call_kernel, gamma_for, resolve_gamma
from ..model import FittedModel
from ..state import unfitted
from .assembly import assemble
from .callbacks import Callbacks
from .pruning import without_other_rows
from .reporting import complaints, print_plan, progress_bar
from .resuming import start_from, with_checkpoint

if TYPE_CHECKING:
    from ..base import BaseSVM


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
    rows: Input
    targets: Targets
    may_hold_nan: bool
    n_features: int | None
    feature_names: np.ndarray | None
    in_turns: bool = False  # whether a device has proved too small for the rows
    tests_lazily: bool = False  # see `choose_backend`

    @classmethod
    def of(cls, estimator: BaseSVM, data: Dataset) -> Self:
        """The fit of an estimator to data that was read for it, or for one with its kernel."""
        targets = estimator._targets(data.y, data.weights)
        columns = data.n_features, data.feature_names
        return cls(unfitted(estimator), data.rows, targets, data.may_hold_nan, *columns)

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

        def attempt(lazily: bool) -> Result:
            fit = replace(self, tests_lazily=lazily)
            clock.pace = 0.0  # The last attempt's device may not be this one's.
            try:
                return fit._run(last, clock, observer, callbacks)
            except MemoryError:  # Other kernels have no rows to cut.
                if not issubclass(kind_of(self.estimator.kernel), Formula):
                    raise
            return replace(fit, in_turns=True)._run(last, clock, observer, callbacks)

        return lazily_first(attempt)

    def _run(
        self,
        last: FittedModel | None,
        clock: Clock,
        observer: Observer | None,
        callbacks: Callbacks | None,
    ) -> Result:
        tasks, rows = self.targets.tasks, self.rows
        problems, start = self.formulate(tasks), None
        with self.engine(tasks, observer, clock=clock) as engine:
            if last is not None:
                problems, start = start_from(last, self._kernel_of(engine), rows, tasks, problems)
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
        model = replace(
            assemble(self._kernel_of(engine), self.rows, engine, self.targets.tasks, solution),
            device=engine.data.device,
            n_features_in=self.n_features,
            feature_names_in=self.feature_names,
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
        """An engine over the rows, on the chosen device, for the length of a `with` block."""
        given, rows = self.estimator, self.rows
        kind, tol = kind_of(given.kernel), float(given.tol)
        width = rows.data.size / rows.count + 12 if issubclass(kind, Formula) else 0
        work = len(tasks.rows) * int(tasks.counts.max()) * width
        with ExitStack() as stack:
            stack.enter_context(np.errstate(over="ignore", invalid="ignore"))
            if given.verbose and observer is None:
                observer = stack.enter_context(progress_bar(type(given).__name__, tol))
            asked = int(given.max_iter), given.solver, given.precision, given.shrinking
            announce = print_plan if given.verbose > 1 else None
            settings = Settings(tol, *asked, solves, observer, announce, clock or Clock())
            yield Engine(self._training_set(work, stack), settings)

    def _kernel_of(self, engine: Engine) -> Kernel:
        data = engine.data
        return data.kernel if isinstance(data, FeatureSet | ShardedSet) else self._kernel(0.0)

    def _kernel(self, gamma: float) -> Kernel:
        given = self.estimator
        return kind_of(given.kernel)(gamma, int(given.degree), float(given.coef0))

    def _formula(self, gamma: float) -> Formula:
        kernel = self._kernel(gamma)
        assert isinstance(kernel, Formula)
        return kernel

    def _training_set(self, work: float, stack: ExitStack) -> TrainingSet:
        """The rows, on the devices that are to have them until the `stack` ends."""
        given, rows, kind = self.estimator, self.rows, kind_of(self.estimator.kernel)
        if isinstance(chunks := rows.data, Chunks):
            kernel = self._formula(gamma_for(given.gamma, chunks.shape[1], chunks.variance))
            cluster = Cluster(chunks, given.device, kernel, work, self.in_turns)
            stack.enter_context(cluster.borrowing_threads())
            return ShardedSet(stack.enter_context(closing(cluster)), kernel)
        needs = work, kind.term, is_sparse(rows.data)
        dtype = np.float64 if given.precision == "float64" or given.solver == "pg" else np.float32
        backend = choose_backend(
            given.device, rows.gpu_index, *needs, dtype=dtype, lazily=self.tests_lazily
        )
        stack.enter_context(backend.active(release=True))
        if callable(function := given.kernel):
            return self._function_set(function, backend)
        if kind is Precomputed:
            return PrecomputedSet(backend, rows.for_backend(backend), given.cache_size)
        if self.in_turns or is_too_large(rows, backend):
            host, X = cpu_backend(), rows.on_host()
            kernel = self._kernel_for(host, to_device(host, X))
            return ShardedSet(stack.enter_context(closing(Turns(backend, kernel, X))), kernel)
        matrix = to_device(backend, rows.as_floats().for_backend(backend))
        return FeatureSet(backend, self._kernel_for(backend, matrix), matrix, given.cache_size)

    def _function_set(self, function: KernelFunction, backend: Backend) -> TrainingSet:
        """The rows under a caller's function, unless that is not symmetric."""
        rows, name = self.rows, "kernel function"

        def piece(left: np.ndarray | None, right: np.ndarray | None) -> Array:
            values = call_kernel(function, rows.take(left), rows.take(right), backend)
            if left is None and right is None:
                check_matrix(Input.of(values), name)
            return values

        data = from_function(backend, piece, rows.count, self.estimator.cache_size)
        if isinstance(data, CallableSet):
            check_pieces(piece, rows.count, data.tile_bytes, name)
        return data

    def _kernel_for(self, backend: Backend, matrix: Matrix) -> Formula:
        """The kernel for the rows, once they are known to be finite."""
        given, xp = self.estimator, backend.xp
        if self.may_hold_nan and not math.isfinite(float(xp.sum(matrix))):
            check_rows(self.rows, unfitted(given), reset=True)
        return self._formula(resolve_gamma(given.gamma, xp, matrix, backend.tuning.tile_bytes))
