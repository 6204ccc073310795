"""Checking rows and weights before any work, on the host or a device."""

import math
import sys
from contextlib import suppress

import numpy as np
from array_api_compat import array_namespace
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from ..._backends.types import Array, Namespace
from ..._containers import Data, Input, to_host
from ..._kernels.formulas import Function, Kernel, Precomputed
from ..._kernels.layout import is_sparse
from .missing import refuse_missing, unmasked

HEAVIEST = 1e100
"""The solver squares sums of weights."""

FEW_ITEMS = 64
"""The most rows of a list or frame that are converted on trial, and again if that fails."""


def _check_on_device(xp: Namespace, X: Array, estimator: BaseEstimator | None) -> None:
    """Let scikit-learn judge a tiny host array with X's faults, so that its errors are raised."""
    values = X.data if is_sparse(X) else X
    likeness = np.zeros([min(size, 2) for size in X.shape], values.dtype)
    if values.dtype.kind == "f" and values.size:
        likeness.flat[0] = max(abs(float(xp.max(values))), abs(float(xp.min(values))))
    check_array(likeness, estimator=estimator, input_name="X")


def is_large_array(X: Data) -> bool:
    """Whether X is a dense array of floats on the host, with a million or more."""
    return isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.size >= 1 << 20


def _plain_values(X: Data) -> np.ndarray | None:
    """The values of a table that needs no conversion: NumPy's numbers, or SciPy's CSR of floats."""
    if type(X) is np.ndarray and X.dtype.kind in "biuf":
        return X
    is_csr = type(X) in (sparse.csr_matrix, sparse.csr_array)
    return X.data if is_csr and X.dtype in (np.float32, np.float64) else None


def _is_plain_table(X: Data, estimator: BaseEstimator | None) -> bool:
    """Whether X is small, needs no conversion, is finite and has the estimator's width."""
    values = _plain_values(X)
    if values is None or X.ndim != 2 or 0 in X.shape or values.size >= 1 << 17:
        return False
    fits = getattr(estimator, "n_features_in_", X.shape[1]) == X.shape[1]
    return bool(fits and np.count_nonzero(np.isfinite(values)) == values.size)


def plain_rows(X: Data, estimator: BaseEstimator | None, most: float = math.inf) -> Data:
    """`check_rows` of at most so many host rows that are plainly valid, and otherwise None.

    It is a short cut: on small input, scikit-learn's checks cost more than the work.
    """
    names = getattr(estimator, "feature_names_in_", None)
    if names is not None:
        is_frame = type(X) is getattr(sys.modules.get("pandas"), "DataFrame", None)
        if not is_frame or len(X) > min(most, FEW_ITEMS) or X.columns.tolist() != list(names):
            return None
        X = X.to_numpy()
    elif type(X) is list and len(X) <= min(most, FEW_ITEMS) and set(map(type, X)) == {list}:
        with suppress(ValueError, TypeError):
            X = np.array(X)
    if not _is_plain_table(X, estimator) or X.shape[0] > most:
        return None
    return X if type(X) is np.ndarray else _canonical(X)


def check_rows(X: Input, estimator: BaseEstimator | None = None, *, reset: bool = False) -> Input:
    """Finite numeric rows, dense or canonical CSR, where they were. The input is not altered."""
    if (plain := plain_rows(X.data, estimator)) is not None:
        if estimator is not None:
            estimator.__dict__.setdefault("n_features_in_", plain.shape[1])
        return Input(plain, None)
    rows = unmasked(X.unwrapped().data, "X")
    if X.gpu is not None:
        with X.at_home():
            rows = _canonical(rows.tocsr()) if is_sparse(rows) else rows
            _check_on_device(X.gpu.xp, rows, estimator)
        if estimator is not None:
            validate_data(estimator, rows, reset=reset, skip_check_array=True)
        return Input(rows, X.gpu)

    # Numeric arrays keep their type, so that a huge one can be converted tile by tile.
    numeric = isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"
    dtype = None if numeric else [np.float64, np.float32]
    try:
        if estimator is None:
            rows = check_array(rows, accept_sparse="csr", dtype=dtype, input_name="X")
        else:
            rows = validate_data(estimator, rows, reset=reset, accept_sparse="csr", dtype=dtype)
    except TypeError:  # pandas's NA cannot even become NaN.
        if not is_sparse(rows):
            refuse_missing(rows, "X")
        raise
    return Input(_canonical(rows) if is_sparse(rows) else rows, None)


def _canonical(X: Array) -> Array:
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]} features, but at most 2**31 - 1 are supported.")
    if X.nnz and not 0 <= int(X.indices.min()) <= int(X.indices.max()) < X.shape[1]:
        raise ValueError(f"X is a malformed sparse matrix: a column is not below {X.shape[1]}.")
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def check_domain(X: Input, kind: type[Kernel]) -> Input:
    """Checked rows, unless this kernel is not defined on them."""
    if kind.nonnegative:
        with X.at_home():
            values = X.data.data if is_sparse(X.data) else X.data
            xp = array_namespace(values) if X.gpu is None else X.gpu.xp
            least = float(xp.min(values)) if values.size else 0.0
        if least < 0:
            raise ValueError(
                f"Negative values in data passed to kernel={kind.name!r}: the least is {least:g}. "
                "It takes counts or histograms. Scale with MinMaxScaler, and clip new rows."
            )
    return X


def check_input(X: Input, kind: type[Kernel], owner: BaseEstimator, reset: bool = False) -> Input:
    """`check_rows`, except for a kernel function's containers, which need only have rows."""
    if kind is Precomputed and is_sparse(X.data):
        raise TypeError("Sparse precomputed kernels are not supported.")
    if kind is not Function:
        return check_domain(check_rows(X, owner, reset=reset), kind)
    if X.count == 0:
        raise ValueError("Found array with 0 sample(s) while a minimum of 1 is required.")
    return Input(unmasked(X.data, "X"), X.gpu)


def check_column(values: Data, name: str) -> Data:
    """y, weights or groups as a NumPy or SciPy array, with nothing missing. None stays None."""
    if values is None or is_sparse(values := to_host(values)):
        return values
    refuse_missing(values, name)
    if hasattr(values, "iloc"):  # NumPy would take some of pandas's types as objects.
        return check_array(values, dtype=None, ensure_2d=False, input_name=name)
    return np.asarray(values)


def is_plainly_targets(y: Data, count: int) -> bool:
    """A short cut for a vector of finite numbers, which scikit-learn takes long to check."""
    is_vector = type(y) is np.ndarray and y.shape == (count,) and np.can_cast(y.dtype, float)
    return bool(is_vector and np.count_nonzero(np.isfinite(y)) == count)


def check_weights(sample_weight: Data, count: int) -> np.ndarray:
    """From a checked column, a weight for each row. Negative weights become zero."""
    if sample_weight is None:
        return np.ones(count)
    weights = np.asarray(sample_weight)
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
    if (largest := weights.max()) > HEAVIEST:
        raise ValueError(
            f"sample_weight is as large as {largest:g}, but the limit is {HEAVIEST:g}."
        )
    return np.asarray(np.maximum(weights, 0.0))
