"""Between the solver's positions and a model's table of coefficients."""

from typing import Any

import numpy as np

from ..._containers import Input
from ..._kernels.formulas import Function
from ..._kernels.jobs import grouped
from ..._kernels.layout import is_sparse
from ..._kernels.training import OVERFLOW
from ..._solvers.engine import Engine
from ..._solvers.problem.solution import Solution
from ..._solvers.problem.tasks import Tasks
from ..model import FittedModel, HostMatrix, as_csr, dense


def assemble(
    rows: Input, engine: Engine, tasks: Tasks, solution: Solution, **known: Any
) -> FittedModel:
    """The model that a solution describes, in LIBSVM's layout, with these `known` fields too."""
    point, kernel = solution.point, engine.data.kernel
    if point.problems.rescaled and not point.scale.all():
        raise ValueError(
            "The dual coefficients or intercepts are not finite, because the classes overlap so "
            "much that this nu leaves no margin. Raise nu or change the kernel."
        )
    used = point.support
    b, used_rows = point.dual_coef[used] / point.scale[tasks.owners(used)], tasks.rows[used]
    intercept = point.intercept / point.scale
    if not np.isfinite(np.concatenate([b, intercept])).all():
        raise ValueError(OVERFLOW)

    labels, (lines, height) = tasks.labels, tasks.layout(used)
    is_support = np.zeros(len(labels), bool)
    is_support[used_rows] = True
    support = is_support.nonzero()[0][grouped(labels[is_support])]
    column = np.empty(len(labels), np.int64)
    column[support] = np.arange(len(support))
    dual_coef: HostMatrix = np.zeros((height, len(support)))
    dual_coef.ravel()[lines * len(support) + column[used_rows]] = b

    vectors = engine.data.fetch(support)
    if is_sparse(vectors):
        vectors, dual_coef = as_csr(vectors), as_csr(dual_coef)
    # Under other kernels, a row that is far from all training rows could round far worse.
    may_round = kernel.decays or engine.settings.precision == "float32"
    return FittedModel(
        kernel=kernel,
        support=support.astype(np.int32),
        support_vectors=vectors if is_sparse(vectors) else np.asarray(vectors, float, order="C"),
        n_support=np.bincount(labels, is_support).astype(np.int32),
        dual_coef=dual_coef,
        intercept=intercept,
        shape_fit=tuple(map(int, getattr(rows.data, "shape", (rows.count,)))),
        dtype="float32" if may_round and point.rounded.any() else "float64",
        pairs=tasks.are_pairs,
        training_items=rows.data if isinstance(kernel, Function) else None,
        fit_status=int(np.count_nonzero(solution.status) > 0),
        n_iter=solution.steps if len(tasks) > 1 else int(solution.steps[0]),
        objective=solution.objective,
        kkt_violation=solution.violation,
        dual_gap=point.dual_gap,
        **known,
    )


def coefficients_at(model: FittedModel, tasks: Tasks) -> np.ndarray | None:
    """A model's coefficient at each position of some tasks, if they have its layout."""
    lines, height = tasks.layout(np.arange(len(tasks.rows)))
    if model.dual_coef.shape[0] != height:
        return None
    column = np.full(max(model.shape_fit[0], len(tasks.labels)), -1)
    column[model.support] = np.arange(len(model.support))
    padded = np.column_stack([dense(model.dual_coef), np.zeros(height)])
    return np.asarray(padded[lines, column[tasks.rows]])
