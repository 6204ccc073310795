"""From an estimator's kernel parameters to the engine's view of the data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._backends import Backend, gpu_of
from .._backends.types import Matrix
from .._kernels.layout import is_sparse, variance
from .._kernels.training import OVERFLOW
from .arrays import at_home, is_tensor, like, reachable, unwrap, view_buffer
from .validation import as_floats, check_rows, count_rows


def resolve_gamma(gamma: str | float, xp: Any, matrix: Matrix, tile_bytes: int) -> float:
    """The number that `gamma` stands for on this data."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return float(1 / matrix.shape[1])
    spread = variance(xp, matrix, tile_bytes)
    if not np.isfinite(spread):
        raise ValueError(OVERFLOW)
    return 1.0 / (matrix.shape[1] * spread) if spread else 1.0


def take_items(X: Any, rows: np.ndarray | slice | None) -> Any:
    """Some rows of the caller's own container, or with None the container itself."""
    X = view_buffer(X)
    if rows is None:
        return X
    if isinstance(X, np.ndarray):
        return X[rows]
    if not is_tensor(X) and gpu_of(X) is None:
        return _safe_indexing(X.tocsr() if is_sparse(X) else X, rows)
    with at_home(X):
        return X[rows if isinstance(rows, slice) else like(X, rows)]


def call_kernel(function: Callable[..., Any], left: Any, right: Any, backend: Backend) -> Any:
    """A user's kernel between two containers, checked, as floats that the backend can take."""
    with at_home(left):
        values = unwrap(function(view_buffer(left), view_buffer(right)))
        values = values.toarray() if is_sparse(values) else values
    expected = (count_rows(left), count_rows(right))
    if (shape := tuple(values.shape if hasattr(values, "shape") else np.shape(values))) != expected:
        raise ValueError(f"The kernel function returned shape {shape} instead of {expected}.")
    try:
        return reachable(backend, as_floats(check_rows(values)))
    except ValueError as error:
        raise ValueError(f"The kernel function returned unusable values. {error}") from error
