"""`gpusvm warmup`."""

import math
import time
from argparse import Namespace
from itertools import product

import numpy as np
from scipy import sparse

from ..._backends import DEVICE_PATTERN, Backend, choose_backend
from ..._backends.types import DType
from ..._kernels.formulas import KERNELS, Formula
from ..._kernels.gram import Gram, stored
from ..._kernels.layout import to_device
from ..._kernels.row_format import SURVEY_ROWS
from ..._kernels.training import FeatureSet, PrecomputedSet
from ..._solvers.engine import Engine
from ..._solvers.plan import costs
from ..._solvers.plan.planner import Settings
from ..._solvers.problem.formulations import c_svc
from ..._solvers.problem.tasks import one_vs_one

FORMULAS = {name: kind for name, kind in KERNELS.items() if issubclass(kind, Formula)}
TYPES: tuple[DType, ...] = (np.float32, np.float64)
MOST_STEPS = 10_000


def _evaluate(gram: Gram) -> None:
    rows = gram.backend.xp.arange(2)
    gram.matrix(rows, rows)
    gram.sample_product(2)


def _compile_kernel(backend: Backend, kind: type[Formula]) -> None:
    """Its blocks and products, for dense, quantised, sparse and binary rows of either type."""
    levels = np.random.default_rng(0).integers(9, size=(SURVEY_ROWS + 1, 64))
    layouts = [
        np.ones((2, 2)),
        levels,
        sparse.diags(1.0 + levels[0]).tocsr(),
        sparse.diags(np.ones(64)).tocsr(),
        sparse.diags(np.full(64, 9.0)).tocsr(),  # binary, but too long for a table of values
    ]
    for rows, given, dtype in product(layouts, TYPES, TYPES):
        data = FeatureSet(backend, kind(1.0), to_device(backend, rows.astype(given)), None)
        _evaluate(data.gram(dtype))


def _compile_solver(backend: Backend, kind: type[Formula]) -> None:
    """What reads stored values, and what solves a large problem and a stiff one."""
    for given, dtype in product(TYPES, TYPES):
        if dtype in (given, np.float64):
            _evaluate(Gram(backend, stored(backend, np.ones((2, 2), given)), dtype))
    # The stiff one comes last, since the plain loops are not used after it.
    for count, gap, C in [(2 * costs.SMALL, 1, 1.0), (100, 1, 1.0), (100, 0, 1e3)]:
        labels = np.arange(count) % 2
        rows = np.random.default_rng(0).random((count, 2)) + gap * labels[:, None]
        problems = c_svc(one_vs_one(labels, 2, np.ones(count)), C)
        data = FeatureSet(backend, kind(0.1), backend.asarray(rows), None)
        # Sparse rows are solved in blocks, however few they are.
        padded = sparse.csr_array(np.pad(rows, [(0, 0), (0, 200)]))
        thin = FeatureSet(backend, kind(0.1), to_device(backend, padded), None)
        for own, solves in [(data, 1), (data, 2), (thin, 1)]:  # Two solves store the matrix.
            for precision in ("float32", "float64"):
                settings = Settings(1e-3, MOST_STEPS, "smo", precision, solves=solves)
                Engine(own, settings).solve(problems)
        if count <= SURVEY_ROWS:
            matrix = backend.asarray(data.sample.astype(np.float32))
            callers = PrecomputedSet(backend, data.kernel, matrix, None)
            Engine(callers, Settings(1e-3, MOST_STEPS)).solve(problems)


def _compile_linear(backend: Backend) -> None:
    """The linear solver's products, for dense and sparse rows of either type."""
    xp = backend.xp
    ones, listed = xp.ones((1, 2), dtype=xp.float64), xp.zeros((1, 2), dtype=xp.int64)
    for layout, dtype in product((np.asarray, sparse.csr_array), TYPES):
        products = backend.linear_map(to_device(backend, layout(np.eye(2, dtype=dtype))))
        for rows in (None, listed):
            products.dots(ones, rows)
            products.sums(ones, rows, 2)
            products.outer_sums(ones, rows)
        products.sums_of_dots(ones, listed, ones, xp.zeros_like(ones))


def run(options: Namespace) -> None:
    """Fill the compile caches."""
    unknown = set(options.kernels) - FORMULAS.keys()
    if unknown:
        raise ValueError(f"{min(unknown)!r} is not one of the kernels {', '.join(FORMULAS)}.")
    if not DEVICE_PATTERN.fullmatch(options.device):
        raise ValueError(f"--device must be auto, cpu, cuda or cuda:N, not {options.device!r}.")
    # For no work and for endless work, `auto` gives the CPU and any GPU that is usable.
    chosen = (choose_backend(options.device, None, work) for work in (0, math.inf))
    backends = {backend.name: backend for backend in chosen}
    # Duplicates are found by their linear kernel.
    kinds = [FORMULAS[name] for name in dict.fromkeys(["linear", *(options.kernels or FORMULAS)])]
    for backend in backends.values():
        began = time.perf_counter()
        with backend.active(release=True):
            for kind in kinds:
                _compile_kernel(backend, kind)
            _compile_solver(backend, kinds[-1])
            _compile_linear(backend)
        print(f"{backend.name} is ready, after {time.perf_counter() - began:.0f} s.")
