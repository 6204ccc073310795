"""Reading from a fitted model the part that each training row plays in it."""

from dataclasses import replace

import numpy as np

from .._containers import Data, Input
from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.fitting.assembly import coefficients_at
from .._estimators.input.validation import check_rows, check_weights
from .._estimators.model import dense
from .._kernels.formulas import Formula, Precomputed
from .._search.base import BaseSearch

ROUNDING = 1e-9
"""The relative distance within which a coefficient counts as at its bound."""


def require(estimator: object, kinds: tuple[type, ...]) -> None:
    """Refuse an estimator that is of none of these classes."""
    if not isinstance(estimator, kinds):
        names, given = " or ".join(kind.__name__ for kind in kinds), type(estimator)
        raise TypeError(
            f"This display takes gpusvm's {names}, not {given.__module__}.{given.__name__}."
        )


def training_rows(
    estimator: BaseSVM | BaseSearch, X: Data, kinds: tuple[type, ...], features: int
) -> tuple[BaseSVM, np.ndarray, list[str]]:
    """A copy of the model that takes plain arrays, X as such an array, and its features' names."""
    plain = estimator._best() if isinstance(estimator, BaseSearch) else estimator
    require(plain, kinds)
    model = model_of(plain)
    if isinstance(model.kernel, Precomputed):
        raise ValueError("A model with kernel='precomputed' has no features to draw over.")
    if model.multilabel:
        raise ValueError("A multilabel model has no regions. Fit and draw one label at a time.")
    rows = dense(check_rows(Input.of(X), plain).on_host()).astype(float)
    if rows.shape[1] != features:
        raise ValueError(f"This display draws {features} feature(s), but X has {rows.shape[1]}.")
    if len(rows) != model.shape_fit[0] or (
        isinstance(model.kernel, Formula)
        and not np.allclose(rows[model.support], dense(model.support_vectors))
    ):
        raise ValueError("X must be the rows that the model was fitted on, in the same order.")
    default, names = ["$x$"] if features == 1 else ["$x_1$", "$x_2$"], model.feature_names_in
    nameless = with_model(plain, replace(model, feature_names_in=None))
    return nameless, rows, default if names is None else list(names)


class Support:
    """A model's coefficients beside their bounds, at each position of its tasks.

    The masks `free` and `bound` are over data rows. A row that is in several problems is bound
    if it is at its bound in any of them. y and the weights are those of `read_whole`.
    """

    def __init__(self, estimator: BaseSVM, y: Data, sample_weight: Data) -> None:
        model, count = model_of(estimator), estimator.shape_fit_[0]
        if y is None and estimator.__sklearn_tags__().target_tags.required:
            raise ValueError(f"y is needed to draw a {type(estimator).__name__}.")
        tasks = estimator._targets(y, check_weights(sample_weight, count)).tasks
        if (coefficients := coefficients_at(model, tasks)) is None:
            raise ValueError("y does not have the classes or targets that the model was fitted on.")
        self.tasks, self.coefficients, table = tasks, coefficients, dense(model.dual_coef)

        sizes, params = np.abs(coefficients), estimator.get_params()
        if "C" in params:
            caps = np.where(tasks.weights > 0, params["C"], 0.0) * tasks.weights
        else:  # The ν forms fix Σ|b| at ν times the sum of the bounds, whatever their scale.
            unit = tasks.total(sizes) / (params["nu"] * tasks.total(tasks.weights))
            caps = tasks.per_position(unit) * tasks.weights
        if (sizes > caps * (1 + ROUNDING)).any() or (sizes > 0).sum() != (table != 0).sum():
            raise ValueError(
                "The model's coefficients do not fit their bounds. Pass the y and sample_weight "
                "that it was fitted with, and refit it if its parameters have changed."
            )
        at_bound = (sizes > 0) & (sizes >= caps * (1 - ROUNDING))
        self.bound = np.bincount(tasks.rows, at_bound, count) > 0
        self.free = (np.bincount(tasks.rows, sizes, count) > 0) & ~self.bound
