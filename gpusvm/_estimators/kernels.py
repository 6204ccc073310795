"""From an estimator's kernel parameters to the engine's view of the data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._backends import Backend, gpu_of
from .._backends.types import Matrix
from .._kernels.layout import is_sparse, variance
from .._kernels.training import OVERFLOW
from .arrays import is_tensor, reachable, unwrap
from .validation import as_floats, check_rows, count_rows


def resolve_gamma(gamma: str | float, backend: Backend, matrix: Matrix) -> float:
    """The number that `gamma` stands for on this data."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1.0 / matrix.shape[1]
    spread = variance(backend, matrix)
    if not np.isfinite(spread):
        raise ValueError(OVERFLOW)
    return 1.0 / (matrix.shape[1] * spread) if spread else 1.0


def take_items(X: Any, rows: np.ndarray | None) -> Any:
    """Some rows of the caller's own container, or with None the container itself."""
    if rows is None:
        return X
    if is_tensor(X) or gpu_of(X) is not None:
        return X[rows.tolist()]
    return _safe_indexing(X.tocsr() if is_sparse(X) else X, rows)


def call_kernel(function: Callable[..., Any], left: Any, right: Any, backend: Backend) -> Any:
    """A user's kernel between two containers, checked, as floats that the backend can take."""
    values = unwrap(function(left, right))
    values = values.toarray() if is_sparse(values) else values
    expected = (count_rows(left), count_rows(right))
    if (shape := tuple(values.shape if hasattr(values, "shape") else np.shape(values))) != expected:
        raise ValueError(f"The kernel function returned shape {shape} instead of {expected}.")
    try:
        return reachable(backend, as_floats(check_rows(values)))
    except ValueError as error:
        raise ValueError(f"The kernel function returned unusable values. {error}") from error
