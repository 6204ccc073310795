"""A linear model as a kernel model whose support vectors are its weights."""

import numpy as np

from .._estimators.base import BaseSVM
from .._estimators.linear.base import BaseLinear
from .._estimators.model import FittedModel
from .._estimators.models import SVC, SVR
from .._kernels.formulas import Linear
from .._solvers.problem.tasks import class_pairs
from .estimators import imported


def as_kernel_model(estimator: BaseLinear) -> tuple[BaseSVM, np.ndarray]:
    """An SVC or SVR that predicts the same, and the label of each of its numbered classes.

    The classes are in falling order, because LIBSVM gives a tie to the second of a pair, and a
    linear model gives it to the lowest class.
    """
    labels = np.asarray(getattr(estimator, "classes_", ()))[::-1]
    weights = estimator.coef_.reshape(-1, estimator.n_features_in_)[::-1].astype(float)
    count = weights.shape[0]
    intercept = np.broadcast_to(estimator.intercept_, count)[::-1].astype(float)
    if not len(labels):
        dual_coef, n_support = np.ones((1, 1)), [1]
    elif len(labels) == 2:
        dual_coef, n_support, intercept = -np.ones((1, 1)), [1, 0], -intercept
    else:
        # A pair decides by the difference of its two scores, so the highest wins every vote.
        first, second = class_pairs(count).T
        dual_coef = np.where(np.arange(count - 1)[:, None] >= np.arange(count), 1.0, -1.0)
        n_support, intercept = [1] * count, intercept[first] - intercept[second]
    model = FittedModel(
        kernel=Linear(),
        classes=np.arange(len(labels)) if len(labels) else None,
        n_support=np.array(n_support, np.int32),
        support=np.arange(count, dtype=np.int32),
        support_vectors=weights,
        dual_coef=dual_coef,
        intercept=intercept,
        n_features_in=estimator.n_features_in_,
        shape_fit=weights.shape,
    )
    return imported((SVC if len(labels) else SVR)(kernel=Linear.name), model), labels
