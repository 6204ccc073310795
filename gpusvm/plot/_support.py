"""Reading from a fitted model the part that each training row plays in it."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._estimators.arrays import to_host
from .._estimators.base import BaseSVM
from .._estimators.fitted import dense
from .._estimators.validation import check_rows, check_weights
from .._search.base import BaseSearch

ROUNDING = 1e-9
"""The relative distance within which a coefficient counts as at its bound."""


def require(estimator: Any, kinds: tuple[type, ...]) -> None:
    """Refuse an estimator that is of none of these classes."""
    if not isinstance(estimator, kinds):
        names, given = " or ".join(kind.__name__ for kind in kinds), type(estimator)
        raise TypeError(
            f"This display takes gpusvm's {names}, not {given.__module__}.{given.__name__}."
        )


def training_rows(
    estimator: Any, X: Any, kinds: tuple[type, ...], features: int
) -> tuple[Any, np.ndarray, list[str]]:
    """A copy of the model that takes plain arrays, X as such an array, and its features' names."""
    model: Any = estimator._best() if isinstance(estimator, BaseSearch) else estimator
    require(model, kinds)
    check_is_fitted(model)
    if model.kernel == "precomputed":
        raise ValueError("A model with kernel='precomputed' has no features to draw over.")
    rows = dense(to_host(check_rows(X, model))).astype(float)
    if rows.shape[1] != features:
        raise ValueError(f"This display draws {features} feature(s), but X has {rows.shape[1]}.")
    if len(rows) != model.shape_fit_[0] or not (
        callable(model.kernel) or np.allclose(rows[model.support_], dense(model.support_vectors_))
    ):
        raise ValueError("X must be the rows that the model was fitted on, in the same order.")
    model = copy(model)
    names = vars(model).pop("feature_names_in_", ["$x$"] if features == 1 else ["$x_1$", "$x_2$"])
    return model, rows, list(names)


class Support:
    """A model's coefficients beside their bounds, at each position of its tasks.

    The masks `free` and `bound` are over data rows. A row that is in several problems is bound
    if it is at its bound in any of them.
    """

    def __init__(self, model: BaseSVM, y: Any, sample_weight: Any) -> None:
        count = model.shape_fit_[0]
        if y is None and model.__sklearn_tags__().target_tags.required:
            raise ValueError(f"y is needed to draw a {type(model).__name__}.")
        self.tasks = tasks = model._blank()._tasks(to_host(y), check_weights(sample_weight, count))
        lines, height = tasks.layout()
        if height != model.dual_coef_.shape[0]:
            raise ValueError("y does not have the classes or targets that the model was fitted on.")
        table = np.zeros((height, count))
        table[:, model.support_] = dense(model.dual_coef_)
        self.coefficients = table[lines, tasks.rows]

        sizes, params = np.abs(self.coefficients), model.get_params()
        if "C" in params:
            caps = np.where(tasks.weights > 0, params["C"], 0.0) * tasks.weights
        else:  # The ν forms fix Σ|b| at ν times the sum of the bounds, whatever their scale.
            unit = tasks.total(sizes) / (params["nu"] * tasks.total(tasks.weights))
            caps = tasks.spread(unit) * tasks.weights
        if (sizes > caps * (1 + ROUNDING)).any() or (sizes > 0).sum() != (table != 0).sum():
            raise ValueError(
                "The model's coefficients do not fit their bounds. Pass the y and sample_weight "
                "that it was fitted with, and refit it if its parameters have changed."
            )
        at_bound = (sizes > 0) & (sizes >= caps * (1 - ROUNDING))
        self.bound = np.bincount(tasks.rows, at_bound, count) > 0
        self.free = table.any(axis=0) & ~self.bound
