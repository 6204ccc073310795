"""The course of a fit."""

from dataclasses import dataclass
from time import perf_counter
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import clone

from .._containers import Data
from .._estimators.base import BaseSVM
from .._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from .._solvers.progress import Snapshot
from ._display import Display
from ._support import require


@dataclass(kw_only=True, eq=False, repr=False)
class ConvergenceDisplay(Display):
    """The KKT violation and the rows in play, against time. See `from_estimator`.

    Parameters
    ----------
    seconds, violation, active : ndarray of shape (n_steps,)
        After each outer step: the time since the fit began, the largest violation on the rows
        in play, and the number of those rows, summed over the problems.
    total_seconds, final_violation : float
        When the fit ended, and its largest violation on all rows.
    tol : float

    Attributes
    ----------
    ax_, active_ax_, figure_
        The axes of the violation, their twin for the rows, and the figure.
    violation_line_, active_line_, final_marker_, tol_line_
        matplotlib artists.
    """

    seconds: np.ndarray
    violation: np.ndarray
    active: np.ndarray
    total_seconds: float
    final_violation: float
    tol: float

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseSVM,
        X: Data,
        y: Data = None,
        *,
        sample_weight: Data = None,
        ax: Axes | None = None,
    ) -> Self:
        """Fit a clone of an estimator, and draw how it went. The estimator is left as it is.

        The first fit in a process also loads or compiles code, and that time shows. With
        `probability=True` the calibration folds follow as a second descent.
        """
        require(estimator, (SVC, NuSVC, SVR, NuSVR, OneClassSVM))
        model, steps, start = clone(estimator), [], perf_counter()

        def observe(now: Snapshot) -> None:
            steps.append((perf_counter() - start, now.violation, now.active))

        model._fit(X, y, sample_weight, observe)
        seconds, violation, active = np.reshape(steps, (-1, 3)).T
        return cls(
            seconds=seconds,
            violation=violation,
            active=active.astype(np.int64),
            total_seconds=perf_counter() - start,
            final_violation=float(model.kkt_violation_.max()),
            tol=model.tol,
        ).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._open(ax)
        (self.violation_line_,) = ax.plot(
            self.seconds, self.violation, ".-", color="tab:blue", label="violation"
        )
        (self.final_marker_,) = ax.plot(
            self.total_seconds, self.final_violation, "k*", markersize=9, label="final"
        )
        self.tol_line_ = ax.axhline(self.tol, color="0.4", linestyle=":", label="tol")
        # Logarithmic down to a tenth of tol and then linear, so that an exact zero has a place.
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(self.tol) - 1), linscale=0.3)
        ax.set(xlim=(0, 1.04 * self.total_seconds), xlabel="seconds", ylabel="KKT violation")
        ax.set_ylim(0, 2 * self.violation.max(initial=max(self.tol, self.final_violation)))
        self.final_marker_.set_clip_on(False)

        self.active_ax_ = twin = ax.twinx()
        (self.active_line_,) = twin.plot(
            self.seconds, self.active, drawstyle="steps-pre", c="tab:orange", label="active rows"
        )
        twin.set(ylim=(0, 1.05 * self.active.max(initial=1)), ylabel="active rows")
        lines = [self.violation_line_, self.final_marker_, self.tol_line_, self.active_line_]
        twin.legend(handles=lines, loc="lower left", fontsize="small")
        return self
