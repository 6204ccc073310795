"""Putting a fit's rows where they are to be computed on: a device, a cluster, or out of core."""

import math
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from ..._backends import Backend, choose_backend, cpu_backend
from ..._backends.types import Array, Matrix
from ..._containers import Input
from ..._distributed.chunks import Chunks
from ..._distributed.cluster import Cluster
from ..._distributed.engine import ShardedEngine
from ..._distributed.kernel import ShardedSet
from ..._distributed.out_of_core import OutOfCore, is_too_large
from ..._kernels.formulas import Formula, Kernel, kind_of
from ..._kernels.layout import to_device, variance
from ..._kernels.training import CallableSet, FeatureSet, PrecomputedSet, TrainingSet, from_function
from ..._solvers.engine import Engine
from ..._solvers.plan.planner import Settings
from ..._solvers.problem.tasks import Tasks
from ..input.dataset import Dataset
from ..input.symmetry import check_matrix, check_pieces
from ..input.validation import check_rows
from ..kernels import KernelFunction, call_kernel, gamma_for
from ..parameters import ModelParameters


@dataclass(frozen=True)
class Placement:
    """The rows of a fit, and the parameters that bear on where they go."""

    given: ModelParameters
    data: Dataset
    frugal: bool  # whether memory has run out once: then nothing is stored, and large rows stay put

    def engine(self, tasks: Tasks, settings: Settings, stack: ExitStack) -> Engine:
        """An engine over the rows, which stay on their devices until the stack is closed."""
        stack.enter_context(np.errstate(over="ignore", invalid="ignore"))
        if isinstance(chunks := self.data.rows.data, Chunks):
            return ShardedEngine(self._on_cluster(chunks, tasks, stack), settings)
        backend = self._backend(tasks)
        stack.enter_context(backend.active(release=True))
        if self._has_features and is_too_large(self.data.rows, backend, self.frugal):
            return ShardedEngine(self._out_of_core(backend, stack), settings)
        return Engine(self._on_device(backend), settings)

    @property
    def _has_features(self) -> bool:
        return issubclass(kind_of(self.given.kernel), Formula)

    def _work(self, tasks: Tasks) -> float:
        """About the multiply-adds in the tasks' kernel matrices."""
        rows = self.data.rows
        each = rows.data.size / rows.count + 12 if self._has_features else 0
        return float(len(tasks.rows) * tasks.longest * each)

    def _backend(self, tasks: Tasks) -> Backend:
        given = self.given
        needs_float64 = given.precision == "float64" or given.solver == "pg"
        dtype = np.float64 if needs_float64 else np.float32
        return choose_backend(given.device, self.data.rows.gpu_index, self._work(tasks), dtype)

    def _on_cluster(self, chunks: Chunks, tasks: Tasks, stack: ExitStack) -> ShardedSet:
        kernel = self._formula(gamma_for(self.given.gamma, chunks.shape[1], chunks.variance))
        cluster = Cluster(chunks, self.given.device, kernel, self._work(tasks), self.frugal)
        stack.enter_context(cluster.borrowing_threads())
        return ShardedSet(stack.enter_context(closing(cluster)), kernel)

    def _out_of_core(self, backend: Backend, stack: ExitStack) -> ShardedSet:
        host, X = cpu_backend(), self.data.rows.on_host()
        kernel = self._formula_for(host, to_device(host, X))
        return ShardedSet(stack.enter_context(closing(OutOfCore(backend, kernel, X))), kernel)

    def _on_device(self, backend: Backend) -> TrainingSet:
        rows, cache_size = self.data.rows, self.given.cache_size
        if self.frugal:
            cache_size = min(cache_size or math.inf, backend.tuning.tile_bytes / 2**20)
        if callable(function := self.given.kernel):
            return self._under_function(function, backend, cache_size)
        if not self._has_features:
            return PrecomputedSet(backend, self._kernel(0.0), rows.for_backend(backend), cache_size)
        matrix = to_device(backend, rows.as_floats().for_backend(backend))
        return FeatureSet(backend, self._formula_for(backend, matrix), matrix, cache_size)

    def _under_function(
        self, function: KernelFunction, backend: Backend, cache_size: float | None
    ) -> TrainingSet:
        """The rows under a caller's function, unless that is not symmetric."""
        rows, name = self.data.rows, "kernel function"

        def piece(left: np.ndarray | None, right: np.ndarray | None) -> Array:
            values = call_kernel(function, rows.take(left), rows.take(right), backend)
            if left is None and right is None:
                check_matrix(Input.of(values), name)
            return values

        data = from_function(backend, self._kernel(0.0), piece, rows.count, cache_size)
        if isinstance(data, CallableSet):
            check_pieces(piece, rows.count, data.tile_bytes, name)
        return data

    def _kernel(self, gamma: float) -> Kernel:
        given = self.given
        return kind_of(given.kernel)(gamma, int(given.degree), float(given.coef0))

    def _formula(self, gamma: float) -> Formula:
        kernel = self._kernel(gamma)
        assert isinstance(kernel, Formula)
        return kernel

    def _formula_for(self, backend: Backend, matrix: Matrix) -> Formula:
        """The kernel for the rows, once they are known to be finite."""
        xp, gamma = backend.xp, self.given.gamma
        spread = 0.0
        if gamma == "scale":
            spread = variance(xp, matrix, backend.tuning.tile_bytes, backend.each)
        # A variance is finite only if all entries are, which saves a pass.
        if self.data.may_hold_nan and not math.isfinite(spread or float(xp.sum(matrix))):
            check_rows(self.data.rows)
        return self._formula(gamma_for(gamma, matrix.shape[1], lambda: spread))
