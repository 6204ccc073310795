"""How widely columns spread: evening that out under `--scale`, and noticing when it is needed."""

from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import StandardScaler

from .._io.columns import extremes
from .._io.scaling import Scaling
from .._kernels.formulas import Kernel, Linear

UNEQUAL = 100
"""The ratio of two columns' spreads at which a distance no longer sees the narrower."""


def _moments(X: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation. That of a constant column is 1."""
    with np.errstate(all="ignore"):
        scaler = StandardScaler(with_mean=False).fit(X)
    return scaler.mean_, np.where(np.isfinite(scaler.var_), scaler.scale_, np.inf)


class Standardiser(TransformerMixin, BaseEstimator):
    """Unit variance, and a mean of zero unless the kernel forbids it or it would only fill X.

    It changes only the first `measured` columns. A rare category would otherwise become huge.
    """

    def __init__(self, kernel: type[Kernel], one_class: bool, measured: int) -> None:
        self.kernel = kernel
        self.one_class = one_class
        self.measured = measured

    def fit(self, X: sparse.csr_matrix, y: object = None) -> Self:
        """Find each column's mean and scale."""
        X = sparse.csr_matrix(X)[:, : self.measured]
        mean, scale = _moments(X)
        if not np.isfinite(scale).all():
            raise ValueError("a column's values are too large to find their variance")
        # A linear model's intercept takes up a shift, but a one-class model is held off the origin.
        has_intercept = self.kernel is Linear and not self.one_class
        indifferent = self.kernel.translation_invariant or has_intercept
        if self.kernel.needs_origin:
            mean[:] = 0
        elif indifferent and X.nnz < X.shape[0] * (X.shape[1] - 1) / 2:
            # A column further out is nearly full already, and would cost the solver digits.
            mean[np.abs(mean) < 3 * scale] = 0
        self.scaling_ = Scaling(np.arange(self.measured), mean, scale)
        return self

    def transform(self, X: sparse.csr_matrix) -> sparse.csr_matrix:
        """The scaled rows."""
        return self.scaling_.over(np.arange(X.shape[1])).apply(sparse.csr_matrix(X))


def unequal_columns(X: sparse.csr_matrix) -> tuple[int, int, float] | None:
    """The widest column, one that it drowns, and the ratio of their ranges.

    Rare features are passed over, and so is data that has little else, such as text. Both range
    and deviation must differ, since a scaler evens out only one of them.
    """
    low, high = extremes(X)
    varied = low < high
    common = np.flatnonzero(varied & (10 * X.getnnz(axis=0) >= X.shape[0]))
    if not len(common) or 10 * len(common) < varied.sum():
        return None
    with np.errstate(all="ignore"):
        ranges, deviations = (high - low)[common], _moments(X)[1][common]
        wide = ranges.argmax()
        ratios = np.minimum(ranges[wide] / ranges, deviations[wide] / deviations)
        if ratios[drowned := ratios.argmax()] >= UNEQUAL:
            return common[wide], common[drowned], ranges[wide] / ranges[drowned]
    return None
