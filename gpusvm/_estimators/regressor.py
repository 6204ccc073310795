"""What SVR and NuSVR share."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from .._solvers.tasks import Tasks, columns
from .arrays import to_host
from .base import BaseSVM


class BaseSVR(RegressorMixin, BaseSVM):
    """A support vector regressor. Several targets are one batch that shares kernel values."""

    def _tasks(self, y: Any, weights: np.ndarray) -> Tasks:
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y", estimator=self)
        check_consistent_length(weights, y)
        if y.ndim == 1 or y.shape[1] == 1:
            y = column_or_1d(y, warn=True)[:, None]
        return columns(y.T, weights)

    def predict(self, X: Any) -> Any:
        """(n_samples,) for one target, else (n_samples, n_targets)."""
        return self._decisions(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict`. Each argument may be on any device."""
        y, predicted, sample_weight = map(to_host, (y, self.predict(X), sample_weight))
        return float(r2_score(y, predicted, sample_weight=sample_weight))
