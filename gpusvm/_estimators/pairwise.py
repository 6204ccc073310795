"""`kernel_matrix`: the public face of the kernel engine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_torch_array
from sklearn.utils._param_validation import validate_parameter_constraints

from .._backends import choose_backend, gpu_of
from .._kernels.formulas import Kernel
from .._kernels.gram import Gram
from .._kernels.layout import is_sparse, spans, to_device
from .._kernels.matrix import dense_matrix
from .._kernels.space import Space
from .arrays import at_home, home_of, is_tensor, like, reachable, unwrap, view_buffer
from .base import BaseSVM
from .kernels import call_kernel, resolve_gamma
from .validation import as_floats, check_rows

HOST_TILE_BYTES, DEVICE_TILE_BYTES = 4 << 20, 128 << 20


def kernel_matrix(
    X: Any,
    Y: Any = None,
    *,
    kernel: str | Callable[..., Any] = "rbf",
    gamma: str | float = "scale",
    degree: int = 3,
    coef0: float = 0.0,
) -> Any:
    """The kernel between each row of X and each row of Y, in X's library and on its device.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, n_features)
        Any array-API array works. Dense arrays may have leading batch axes.
    Y : array or sparse matrix of shape (m, n_features), optional
        By default X.
    kernel, gamma, degree, coef0
        As in `SVC`. gamma="scale" is taken from Y, so that `kernel_matrix(X_test, X_train)`
        matches `kernel_matrix(X_train)`. With kernel="precomputed", X is returned.

    Returns
    -------
    A dense array of shape (n, m): float32 if X and Y both are, and otherwise float64.
    """
    parameters = {"kernel": kernel, "gamma": gamma, "degree": degree, "coef0": coef0}
    validate_parameter_constraints(BaseSVM._parameter_constraints, parameters, "kernel_matrix")
    X = view_buffer(X)
    Y = X if Y is None else view_buffer(Y)
    if callable(kernel):
        return like(X, call_kernel(kernel, X, Y, home_of(X)))

    on_gpu = gpu_of(X) is not None
    with at_home(X):
        left, right = _checked(X), _checked(Y)
        if kernel == "precomputed":
            return X if is_array_api_obj(X) else left
        if left.shape[-1] != right.shape[-1]:
            raise ValueError(f"X has {left.shape[-1]} features, but Y has {right.shape[-1]}.")
        budget = DEVICE_TILE_BYTES if on_gpu else HOST_TILE_BYTES
        if is_sparse(left) or is_sparse(right):
            return like(X, _sparse_matrix(left, right, kernel, gamma, degree, coef0, budget))

        xp = array_namespace(left)
        if on_gpu or gpu_of(right) is not None:
            right = home_of(X).asarray(reachable(home_of(X), right))
        dtype = xp.float32 if left.dtype == right.dtype == xp.float32 else xp.float64
        number = resolve_gamma(gamma, xp, xp.reshape(right, (-1, right.shape[-1])), budget)
        out = dense_matrix(
            xp, Kernel(kernel, number, int(degree), coef0), left, right, dtype, budget
        )
        return like(X, out) if is_torch_array(X) else out


def _checked(X: Any) -> Any:
    """Checked rows. An array that is neither NumPy's nor on a GPU stays in its own library."""
    X = unwrap(X) if is_torch_array(X) else X
    if not is_array_api_obj(X) or (X.ndim <= 2 and (not is_tensor(X) or gpu_of(X) is not None)):
        return check_rows(X)
    xp = array_namespace(X)
    if X.ndim < 2 or 0 in X.shape:
        raise ValueError(f"Expected rows of features, but got an array of shape {X.shape}.")
    if not xp.all(xp.isfinite(X)):
        raise ValueError("Input contains NaN or infinity.")
    return X


def _sparse_matrix(
    X: Any, Y: Any, name: str, gamma: str | float, degree: int, coef0: float, budget: int
) -> Any:
    """The array API has no sparse arrays, so these go through the backend's tiles."""
    backend = choose_backend("auto", X, 0)
    X, xp, single = reachable(backend, X), backend.xp, X.dtype == Y.dtype == np.float32
    matrix = to_device(backend, as_floats(reachable(backend, Y)))
    kernel = Kernel(name, resolve_gamma(gamma, xp, matrix, budget), int(degree), float(coef0))
    space = Space(backend, kernel, matrix)
    columns, _ = space.embed(matrix, xp.float64)
    out = xp.empty((X.shape[0], Y.shape[0]), dtype=xp.float32 if single else xp.float64)
    for span in spans(X.shape[0], 8 * (Y.shape[0] + X.shape[1] * (not space.sparse)), budget):
        rows, _ = space.embed(to_device(backend, as_floats(X[span])), xp.float64)
        lists = (xp.arange(size, dtype=xp.int64) for size in (Y.shape[0], span.stop - span.start))
        out[span, :] = Gram(backend, space.source(columns, rows)).matrix(*lists)
    return out
