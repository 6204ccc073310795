"""What LIBSVM's `-b 1` means for each kind of model."""

import warnings

import numpy as np

from .._estimators.base import BaseSVM
from .._estimators.model import HostMatrix


def chances(model: BaseSVM, X: HostMatrix) -> np.ndarray:
    """A classifier's probabilities, even if it knows only one class."""
    return np.ones((X.shape[0], 1)) if len(model.classes_) == 1 else model.predict_proba(X)


def laplace_scale(residuals: np.ndarray) -> float:
    """The mean size of cross-validated errors, leaving out those beyond five deviations."""
    sizes = np.abs(residuals)
    return float(sizes[sizes <= 5 * np.sqrt(2) * sizes.mean()].mean())


def density_marks(decisions: np.ndarray) -> np.ndarray:
    """Ten decision values that cut the outliers into fifths, and the other rows likewise."""
    ordered, outliers = np.sort(decisions), int(np.sum(decisions < 0))
    if min(outliers, inliers := len(ordered) - outliers) < 5:
        warnings.warn("no probabilities: they need five inliers and five outliers", stacklevel=1)
        return np.empty(0)
    fifths = np.arange(5)
    below, above = fifths * outliers // 5, outliers - 1 + (fifths + 1) * inliers // 5
    cuts = np.concatenate([ordered[below], [0.0], ordered[above]])
    return np.asarray((cuts[:-1] + cuts[1:]) / 2)


def chance_of_normal(decisions: np.ndarray, marks: tuple[float, ...]) -> np.ndarray:
    """A tenth for each mark that a decision value has passed."""
    return np.asarray(np.clip(np.searchsorted(marks, decisions, side="right") / 10, 0.001, 0.999))
