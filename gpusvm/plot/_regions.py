"""Decision regions over two features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import Collection

from .._containers import Data
from .._estimators.base import BaseSVM
from .._estimators.input.dataset import read_whole
from .._estimators.models import SVC, NuSVC, OneClassSVM
from .._search.base import BaseSearch
from ._display import Display, draw_slacks, mark_support, span
from ._support import Support, training_rows


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionRegionDisplay(Display):
    """A model's regions and margins, under its training rows. See `from_estimator`.

    Parameters
    ----------
    xx0, xx1 : ndarray of shape (height, width)
        The grid, as from `numpy.meshgrid`.
    regions : ndarray of shape (height, width)
        The index in `classes` of the prediction at each grid point.
    decision : ndarray of shape (height, width), or None
        The decision values, if there is only one problem.
    levels : sequence of float
        The decision values to trace, rising: the boundary at 0, and any margins.
    X : ndarray of shape (n_samples, 2)
    labels : ndarray of shape (n_samples,)
        The index in `classes` of each row.
    classes, feature_names : sequence
        What the legend and the axes say.
    free, bound : boolean ndarray of shape (n_samples,)
        The support vectors whose coefficients are inside their bounds, and at them.
    slacks : ndarray of shape (n_samples,)
        How far each bound row's decision value falls short; the most, among several problems.
    normal : ndarray of shape (2,), optional
        The w of a model that is one straight line.

    Attributes
    ----------
    ax_, figure_
        The matplotlib axes and figure.
    surface_, contours_, free_, bound_, slacks_
        matplotlib artists, or None if not drawn.
    scatters_
        List of artists, one for each class's rows.
    """

    xx0: np.ndarray
    xx1: np.ndarray
    regions: np.ndarray
    decision: np.ndarray | None
    levels: Sequence[float]
    X: np.ndarray
    labels: np.ndarray
    classes: Sequence[Any]
    feature_names: Sequence[str]
    free: np.ndarray
    bound: np.ndarray
    slacks: np.ndarray
    normal: np.ndarray | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseSVM | BaseSearch,
        X: Data,
        y: Data = None,
        *,
        sample_weight: Data = None,
        grid_resolution: int = 300,
        show_slacks: bool = False,
        legend: bool = True,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a fitted SVC, NuSVC, OneClassSVM or SVCCV.

        X, y and sample_weight must be those of the fit, since they set each row's bound.
        The grid has `grid_resolution` points a side. The rest is as in `plot`.
        """
        X, y, sample_weight = read_whole(X, y, sample_weight)
        model, rows, names = training_rows(estimator, X, (SVC, NuSVC, OneClassSVM), 2)
        support = Support(model, y, sample_weight)
        tasks, one_class = support.tasks, isinstance(model, OneClassSVM)
        classes = np.array([-1, 1]) if one_class else model.classes_
        truth = model.predict(rows) if one_class else np.ravel(y)
        if not np.isin(truth, classes).all() or (support.coefficients * tasks.targets < 0).any():
            raise ValueError("y must be the labels that the model was fitted on.")

        decisions = model._decisions(rows).reshape(len(rows), -1)
        reached = tasks.targets * decisions[tasks.rows, tasks.per_position(np.arange(len(tasks)))]
        slacks = np.zeros(len(rows))
        np.maximum.at(slacks, tasks.rows, (0 if one_class else 1) - reached)

        xx0, xx1 = np.meshgrid(*(span(column, 0.1, grid_resolution) for column in rows.T))
        grid, lone = np.column_stack([xx0.ravel(), xx1.ravel()]), len(tasks) == 1
        straight = lone and model.kernel == "linear"
        return cls(
            xx0=xx0,
            xx1=xx1,
            regions=np.searchsorted(classes, model.predict(grid)).reshape(xx0.shape),
            decision=model.decision_function(grid).reshape(xx0.shape) if lone else None,
            levels=[0] if one_class else [-1, 0, 1],
            X=rows,
            labels=np.searchsorted(classes, truth),
            classes=["outlier", "inlier"] if one_class else classes.tolist(),
            feature_names=names,
            free=support.free,
            bound=support.bound,
            slacks=slacks * support.bound,
            normal=support.coefficients @ rows[tasks.rows] if straight else None,
        ).plot(ax, show_slacks=show_slacks, legend=legend)

    def plot(
        self, ax: Axes | None = None, *, show_slacks: bool = False, legend: bool = True
    ) -> Self:
        """Draw on `ax`, or on a new figure.

        With `show_slacks`, a straight model joins each row that falls short to its margin.
        Any other gives that row a halo whose area is proportional to the slack.
        """
        ax, count = self._open(ax), len(self.classes)
        colors = colormaps["tab10"](np.arange(count))
        if count > 10:
            colors = colormaps["turbo"](np.linspace(0, 1, count))
        # Not filled contours, which would put class 1 along every border of classes 0 and 2.
        tints = 1 - 0.18 * (1 - colors[self.regions])
        self.surface_ = ax.pcolormesh(self.xx0, self.xx1, tints, rasterized=True, zorder=0)

        self.contours_ = None
        if self.decision is not None:
            styles = ["dashed" if level else "solid" for level in self.levels]
            widths = [0.8 if level else 1.4 for level in self.levels]
            grid = self.xx0, self.xx1, self.decision, self.levels
            self.contours_ = ax.contour(*grid, colors="black", linestyles=styles, linewidths=widths)
        self.slacks_ = self._draw_slacks(ax) if show_slacks else None
        self.scatters_ = []
        for k, name in enumerate(self.classes):
            x, y = self.X[self.labels == k].T
            self.scatters_.append(ax.scatter(x, y, s=14, color=colors[k], label=str(name)))
        self.free_, self.bound_ = mark_support(ax, self.X, self.free, self.bound)
        ax.set(xlim=self.xx0[0, [0, -1]], xlabel=self.feature_names[0])
        ax.set(ylim=self.xx1[[0, -1], 0], ylabel=self.feature_names[1])
        if legend:
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
        return self

    def _draw_slacks(self, ax: Axes) -> Collection:
        short = self.slacks > 0
        points, slacks = self.X[short], self.slacks[short]
        if self.normal is None or not self.normal.any():
            x, y = points.T
            return ax.scatter(x, y, s=250 * slacks, c="tab:red", alpha=0.25, label="slack")
        # A one-class model, which has no margins, wants every row on its positive side.
        sides = 2 * self.labels[short] - 1 if len(self.levels) > 1 else 1
        steps = np.outer(sides * slacks, self.normal / (self.normal @ self.normal))
        return draw_slacks(ax, points, points + steps)
