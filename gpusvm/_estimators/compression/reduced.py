"""Models that stand for another with fewer vectors, in the same layout."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._containers import Input
from ..._kernels.layout import is_sparse
from ..._solvers.problem.tasks import class_pairs
from ..model import FittedModel, HostMatrix, as_csr, dense

UNKNOWN = ("objective", "kkt_violation", "dual_gap", "margin")
"""Figures of the fit, which do not hold for other coefficients."""


def _with_table(model: FittedModel, table: HostMatrix, owners: np.ndarray) -> FittedModel:
    """With new coefficients, for vectors of these classes."""
    known = (name for name in UNKNOWN if getattr(model, name) is not None)
    blanks: dict[str, Any] = {name: np.full(len(model.intercept), np.nan) for name in known}
    return replace(
        model,
        dual_coef=as_csr(table) if is_sparse(model.dual_coef) else dense(table),
        n_support=np.bincount(owners, minlength=len(model.n_support)).astype(np.int32),
        checkpoint=None,
        **blanks,
    )


def keeping(
    model: FittedModel, kept: np.ndarray, vectors: HostMatrix, table: HostMatrix
) -> FittedModel:
    """With new vectors and coefficients, in place of some support vectors, which are in order."""
    owners = np.arange(len(model.n_support)).repeat(model.n_support)
    small = _with_table(model, table, owners[kept])
    small = replace(small, support=model.support[kept], support_vectors=vectors)
    if model.training_items is None:
        return small
    if (items := Input.of(model.training_items)).count == model.shape_fit[0]:
        return small  # The function may need them all.
    columns, _ = model.given_columns()
    return replace(small, training_items=items.take(np.sort(columns[kept])).data)


def by_weights(model: FittedModel) -> FittedModel:
    """A linear model, exactly, with each problem's weights as its one vector."""
    problems = np.arange(len(model.intercept))
    lines, owners = problems, problems * (model.n_classes > 2)
    if model.pairs:
        owners, rivals = class_pairs(model.n_classes).T
        lines = rivals - 1
    table = np.zeros((model.dual_coef.shape[0], len(problems)))
    table[lines, problems] = 1
    vectors = model.linear_weights()
    if not isinstance(vectors, np.ndarray):
        vectors.sum_duplicates()
    small = _with_table(model, table, owners)
    return replace(small, support=problems.astype(np.int32), support_vectors=vectors)
