"""What SVR and NuSVR share."""

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from .._containers import Data
from .._solvers.problem.tasks import columns
from .base import BaseSVM
from .fitting.fit import Targets
from .input import limits
from .input.dataset import read_predictions
from .input.validation import is_plainly_targets


class BaseSVR(RegressorMixin, BaseSVM):
    """A support vector regressor. Several targets are one batch that shares kernel values."""

    def _targets(self, y: Data, weights: np.ndarray) -> Targets:
        if is_plainly_targets(y, len(weights)):
            return Targets(columns(y[None].astype(float), weights))
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y", estimator=self)
        check_consistent_length(weights, y)
        if y.ndim == 1 or y.shape[1] == 1:
            y = column_or_1d(y, warn=True)[:, None]
        limits.check_columns(y.shape[1], len(y), "targets")
        return Targets(columns(y.T, weights))

    def predict(self, X: Data) -> Data:
        """(n_samples,) for one target, else (n_samples, n_targets)."""
        return self._decisions(X)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The R² of `predict`. Each argument may be on any device."""
        predicted, y, sample_weight = read_predictions(self.predict, X, y, sample_weight)
        return float(r2_score(y, predicted, sample_weight=sample_weight))
