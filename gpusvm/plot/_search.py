"""The scores of a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from .._search.base import BaseSearch
from .._search.models import SVCCV, SVRCV
from .._search.results import metric_of
from ._display import Display
from ._support import require


@dataclass(kw_only=True, eq=False, repr=False)
class SearchDisplay(Display):
    """A heat map of mean test scores, with a star on the best cell. See `from_estimator`.

    Parameters
    ----------
    scores : ndarray of shape (n_rows, n_Cs)
    Cs : sequence of float
        The value of each column.
    row_name : str or None
        The parameter that differs between rows, if there is one.
    row_values : sequence of float
        Its value in each row.
    best : (row, column)
    metric, title : str
        What the colour bar and the axes are headed.

    Attributes
    ----------
    ax_, figure_
        The matplotlib axes and figure.
    image_, colorbar_, best_marker_
        matplotlib artists.
    """

    scores: np.ndarray
    Cs: Sequence[float]
    row_name: str | None
    row_values: Sequence[float]
    best: tuple[int, int]
    metric: str = "score"
    title: str = ""

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseSearch,
        *,
        metric: str | None = None,
        epsilon: float | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a fitted SVCCV or SVRCV over C and gamma.

        A kernel without gamma gets a row for each epsilon, or else a single row.

        Parameters
        ----------
        metric : str, optional
            Which of several scorers to show. The default is the one that `refit` names.
        epsilon : float, optional
            Which of an SVRCV's epsilons to show. The default is the best candidate's.
        ax : matplotlib axes, optional
        """
        require(estimator, (SVCCV, SVRCV))
        check_is_fitted(estimator, "cv_results_")
        results = estimator.cv_results_
        metrics = [key.removeprefix("mean_test_") for key in results if "mean_test_" in key]
        deciding = metrics[0] if len(metrics) == 1 else metric_of(results, estimator.refit)
        metric = deciding if metric is None else metric
        if metric not in metrics:
            raise ValueError(f"metric must name one of this search's scorers: {metrics}.")
        ranks = results[f"rank_test_{metric}"].copy()
        if hasattr(estimator, "best_index_") and (metric == deciding or callable(estimator.refit)):
            ranks[estimator.best_index_] = 0  # A callable `refit` need not pick the top score.

        params = {name: np.asarray(results[f"param_{name}"]) for name in results["params"][0]}
        if epsilon is None and {"gamma", "epsilon"} <= params.keys():
            epsilon = params["epsilon"][ranks.argmin()]
        shown = np.arange(len(ranks)) if epsilon is None else _with_epsilon(params, epsilon)

        row_name = next((name for name in ("gamma", "epsilon") if name in params), None)
        heights = params[row_name][shown] if row_name else np.zeros(len(shown))
        row_values, rows = np.unique(heights, return_inverse=True)
        Cs, columns = np.unique(params["C"][shown], return_inverse=True)
        scores = np.full((len(row_values), len(Cs)), np.nan)
        scores[rows, columns] = results[f"mean_test_{metric}"][shown]
        best = ranks[shown].argmin()
        return cls(
            scores=scores,
            Cs=Cs.tolist(),
            row_name=row_name,
            row_values=row_values.tolist(),
            best=(int(rows[best]), int(columns[best])),
            metric=metric,
            title="" if epsilon is None else f"epsilon = {epsilon:.3g}",
        ).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure. The worst quarter of the cells share one colour."""
        ax = self._open(ax)
        # A few hopeless candidates would leave all the good ones one colour.
        floor = np.nanquantile(self.scores, 0.25, method="lower")
        clipped = np.nanmin(self.scores) < floor < np.nanmax(self.scores)
        self.image_ = ax.imshow(
            self.scores, vmin=floor if clipped else None, origin="lower", aspect="auto"
        )
        label, extend = f"mean test {self.metric}", "min" if clipped else "neither"
        self.colorbar_ = ax.figure.colorbar(self.image_, ax=ax, label=label, extend=extend)
        (self.best_marker_,) = ax.plot(*self.best[::-1], "*", markersize=15, mfc="white", mec="k")
        Cs = [f"{C:.4g}" for C in self.Cs]
        ax.set_xticks(range(len(Cs)), Cs, rotation=45, ha="right", rotation_mode="anchor")
        values = self.row_values if self.row_name else []
        ax.set_yticks(range(len(values)), [f"{value:.3g}" for value in values])
        ax.set(xlabel="C", ylabel=self.row_name, title=self.title)
        return self


def _with_epsilon(params: dict[str, np.ndarray], epsilon: float) -> np.ndarray:
    """The candidates at the searched epsilon that this one gives to three digits."""
    tried = params.get("epsilon", np.empty(0))
    if not np.isclose(tried, epsilon, rtol=5e-3, atol=0).any():
        listed = ", ".join(f"{value:.3g}" for value in np.unique(tried)) or "none"
        raise ValueError(f"epsilon={epsilon:g} is not among those that the search tried: {listed}.")
    return np.flatnonzero(tried == tried[np.abs(tried - epsilon).argmin()])
