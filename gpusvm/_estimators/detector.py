"""What a novelty detector adds to the other models."""

from time import perf_counter

from sklearn.base import OutlierMixin

from .._containers import Data
from .base import BaseSVM
from .input.dataset import read


class BaseDetector(OutlierMixin, BaseSVM):
    """A model of the rows alone."""

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None) -> Data:
        """`predict` of the very rows that `fit` reads. `y` is ignored."""
        began = perf_counter()
        with read(self, X, None, {"sample_weight": sample_weight}, reread=True) as data:
            return self._fit_to(data, began).predict(data.X)
