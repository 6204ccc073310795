"""Checking rows and weights before any work, on the host or a device."""

from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._backends import gpu_of
from .._kernels.layout import is_sparse
from .arrays import at_home, home_of, to_host, unwrap, view_buffer


def _check_on_device(X: Any, estimator: Any) -> Any:
    """Let scikit-learn judge a tiny host array with X's faults, so that its errors are raised."""
    xp, values = home_of(X).xp, X.data if is_sparse(X) else X
    likeness = np.zeros([min(size, 2) for size in X.shape], values.dtype)
    if values.dtype.kind == "f" and values.size:
        likeness.flat[0] = max(abs(float(xp.max(values))), abs(float(xp.min(values))))
    check_array(likeness, estimator=estimator, input_name="X")
    return X


def _is_plainly_valid(X: Any, estimator: Any) -> bool:
    """A short cut for small arrays, on which scikit-learn's checks cost as much as the work."""
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype.kind != "f" or not 0 < X.size < 1 << 17:
        return False
    fits = getattr(estimator, "n_features_in_", X.shape[1]) == X.shape[1]
    return fits and not hasattr(estimator, "feature_names_in_") and bool(np.isfinite(X).all())


def check_rows(X: Any, estimator: Any = None, *, reset: bool = False) -> Any:
    """Finite numeric rows, dense or canonical CSR, where they were. The input is not altered."""
    if estimator is not None and _is_plainly_valid(X, estimator):
        estimator.__dict__.setdefault("n_features_in_", X.shape[1])
        return X
    rows = unwrap(X)
    if gpu_of(rows) is not None:
        with at_home(rows):
            rows = _check_on_device(
                _canonical(rows.tocsr()) if is_sparse(rows) else rows, estimator
            )
        if estimator is not None:
            validate_data(estimator, rows, reset=reset, skip_check_array=True)
        return rows

    # Numeric arrays keep their type, so that a huge one can be converted tile by tile.
    numeric = isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"
    dtype = None if numeric else [np.float64, np.float32]
    if estimator is None:
        rows = check_array(rows, accept_sparse="csr", dtype=dtype, input_name="X")
    else:
        rows = validate_data(estimator, rows, reset=reset, accept_sparse="csr", dtype=dtype)
    return _canonical(rows) if is_sparse(rows) else rows


def _canonical(X: Any) -> Any:
    if X.shape[1] > np.iinfo(np.int32).max:
        raise ValueError(f"X has {X.shape[1]} features, but at most 2**31 - 1 are supported.")
    if X.nnz and not 0 <= int(X.indices.min()) <= int(X.indices.max()) < X.shape[1]:
        raise ValueError(
            f"X is a malformed sparse matrix: a column index is not below {X.shape[1]}."
        )
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def as_floats(X: Any) -> Any:
    """Checked rows as native float32 or float64."""
    if X.dtype in (np.float32, np.float64):
        return X
    with at_home(X):
        return X.astype(np.float64)


def check_weights(sample_weight: Any, count: int) -> np.ndarray:
    """A weight for each row, on the host. Negative weights become zero."""
    if sample_weight is None:
        return np.ones(count)
    weights = np.asarray(to_host(sample_weight))
    weights = np.full(count, weights) if weights.ndim == 0 else weights
    weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (count,):
        raise ValueError(
            f"sample_weight and X have incompatible shapes: {weights.shape} against {count} rows."
        )
    if not (weights > 0).any():
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. "
            "At least one sample weight must be above zero."
        )
    return np.asarray(np.maximum(weights, 0.0))


def count_rows(X: Any) -> int:
    """The length of any container."""
    X = view_buffer(X)
    return int(X.shape[0] if hasattr(X, "shape") else len(X))
