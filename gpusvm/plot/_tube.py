"""The ε-tube of a regression on one feature."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes

from .._containers import Data
from .._estimators.base import BaseSVM
from .._estimators.input.dataset import read_whole
from .._estimators.models import SVR, NuSVR
from .._search.base import BaseSearch
from ._display import Display, draw_slacks, mark_support, span
from ._support import Support, training_rows


def implied_epsilon(support: Support, residuals: np.ndarray) -> float:
    """The half-width of a ν-SVR's tube, on whose edge the free support vectors lie.

    With none free, it is midway between the farthest row inside and the nearest outside.
    """
    rows = support.tasks.rows
    distances, free, bound = np.abs(residuals[rows]), support.free[rows], support.bound[rows]
    if free.any():
        return float(distances[free].mean())
    inside = distances[~bound].max(initial=0.0)
    return float((inside + distances[bound].min()) / 2 if bound.any() else inside)


@dataclass(kw_only=True, eq=False, repr=False)
class TubeDisplay(Display):
    """A regression curve in its tube, under its training rows. See `from_estimator`.

    Parameters
    ----------
    grid, curve : ndarray of shape (grid_resolution,)
        Values of the feature, and the predictions there.
    epsilon : float
        The tube's half-width.
    x, y, residuals : ndarray of shape (n_samples,)
        Each row's feature, target, and target minus prediction.
    free, bound : boolean ndarray of shape (n_samples,)
        The support vectors whose coefficients are inside their bounds, and at them.
    feature_name : str

    Attributes
    ----------
    ax_, figure_
        The matplotlib axes and figure.
    line_, tube_, scatter_, free_, bound_, slacks_
        matplotlib artists, or None if not drawn.
    """

    grid: np.ndarray
    curve: np.ndarray
    epsilon: float
    x: np.ndarray
    y: np.ndarray
    residuals: np.ndarray
    free: np.ndarray
    bound: np.ndarray
    feature_name: str = "$x$"

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseSVM | BaseSearch,
        X: Data,
        y: Data,
        *,
        sample_weight: Data = None,
        grid_resolution: int = 300,
        show_slacks: bool = False,
        legend: bool = True,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a fitted SVR, NuSVR or SVRCV of one target.

        X, y and sample_weight must be those of the fit, since they set each row's bound.
        The curve has `grid_resolution` points. The rest is as in `plot`.
        """
        X, y, sample_weight = read_whole(X, y, sample_weight)
        model, rows, names = training_rows(estimator, X, (SVR, NuSVR), 1)
        if (count := len(model.intercept_)) > 1:
            raise ValueError(f"This display draws one target, but the model has {count}.")
        support, targets = Support(model, y, sample_weight), np.ravel(y).astype(float)
        residuals, grid = targets - model.predict(rows), span(rows, 0.02, grid_resolution)
        fixed = isinstance(model, SVR)
        return cls(
            grid=grid,
            curve=model.predict(grid[:, None]),
            epsilon=model.epsilon if fixed else implied_epsilon(support, residuals),
            x=rows[:, 0],
            y=targets,
            residuals=residuals,
            free=support.free,
            bound=support.bound,
            feature_name=names[0],
        ).plot(ax, show_slacks=show_slacks, legend=legend)

    def plot(
        self, ax: Axes | None = None, *, show_slacks: bool = False, legend: bool = True
    ) -> Self:
        """Draw on `ax`, or on a new figure. `show_slacks` joins the bound rows to the tube."""
        ax, points = self._open(ax), np.column_stack([self.x, self.y])
        lower, upper = self.curve - self.epsilon, self.curve + self.epsilon
        self.tube_ = ax.fill_between(
            self.grid, lower, upper, color="tab:blue", alpha=0.2, label=f"ε = {self.epsilon:.3g}"
        )
        (self.line_,) = ax.plot(self.grid, self.curve, color="tab:blue", label="prediction")
        self.scatter_ = ax.scatter(self.x, self.y, s=14, color="tab:orange", zorder=2)
        self.free_, self.bound_ = mark_support(ax, points, self.free, self.bound)

        self.slacks_ = None
        if show_slacks:
            excess = self.residuals - np.clip(self.residuals, -self.epsilon, self.epsilon)
            edge = np.column_stack([self.x, self.y - excess])
            self.slacks_ = draw_slacks(ax, points[self.bound], edge[self.bound])
        ax.set(xlim=self.grid[[0, -1]], xlabel=self.feature_name, ylabel="$y$")
        if legend:
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
        return self
