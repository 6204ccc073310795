"""The standardisation of columns that a model file may hold."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import check_array

from .columns import narrow, used_columns, widen

MOST_UNUSED = 2**22
"""Columns without a scaling that a StandardScaler is filled out with, at 32 bytes each."""


class Scaling(NamedTuple):
    """(x - mean) / scale for some columns. Others, of which there may be billions, stay as is."""

    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def check(self, width: int) -> None:
        """Raise a ValueError unless this suits a model of so many features."""
        columns, mean, scale = self
        if not (
            columns.shape == mean.shape == scale.shape == (len(columns),)
            and columns.dtype.kind == "i"
            and np.all(np.diff(columns, prepend=-1, append=width) > 0)
            and np.all(np.isfinite(mean) & np.isfinite(scale) & (scale > 0))
        ):
            raise ValueError("the scaling is not finite, or not that of the model's columns")

    def over(self, columns: np.ndarray) -> "Scaling":
        """The same scaling, spelled out for more columns."""
        mean, scale = np.zeros(len(columns)), np.ones(len(columns))
        places = np.searchsorted(columns, self.columns)
        mean[places], scale[places] = self.mean, self.scale
        return Scaling(columns, mean, scale)

    def apply(self, X: sparse.csr_matrix) -> sparse.csr_matrix:
        """Scale rows that have just these columns. Only those with a mean lose their zeros."""
        X = X - sparse.csr_matrix(np.ones((X.shape[0], 1))) @ sparse.csr_matrix(self.mean)
        X.data /= self.scale[X.indices]
        X.sort_indices()
        return X

    def as_transformer(self, width: int) -> StandardScaler | FunctionTransformer:
        """A fitted scaler. A StandardScaler takes sparse rows unless it centres."""
        if width - len(self.columns) > MOST_UNUSED:
            return FunctionTransformer(scale_wide_rows, kw_args=self._asdict())
        _, mean, scale = self.over(np.arange(width))
        scaler = StandardScaler(with_mean=bool(mean.any()))
        vars(scaler).update(mean_=mean, scale_=scale, var_=scale**2, n_features_in_=width)
        return scaler

    @classmethod
    def from_transformer(cls, transformer: object) -> Self | None:
        """The scaling that `as_transformer` made a FunctionTransformer of, if this is one."""
        if isinstance(transformer, FunctionTransformer) and transformer.func is scale_wide_rows:
            return cls(**transformer.kw_args)
        return None


def scale_wide_rows(
    X: object, columns: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> sparse.csr_matrix:
    """Apply a scaling at a cost that follows the entries. Pickles name this function."""
    rows = sparse.csr_matrix(check_array(X, accept_sparse="csr", dtype=float))
    known = np.union1d(used_columns(rows), columns)
    scaled = widen(Scaling(columns, mean, scale).over(known).apply(narrow(rows, known)), known)
    scaled.resize(rows.shape)
    return scaled
