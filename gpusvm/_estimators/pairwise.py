"""`kernel_matrix`: the public face of the kernel engine."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_torch_array
from sklearn.utils._param_validation import validate_parameter_constraints

from .._backends import choose_backend
from .._backends.types import Array, Matrix, Namespace, Term
from .._containers import Data, Input
from .._distributed.lazy import computed
from .._kernels.formulas import Formula, kind_of
from .._kernels.gram import Gram
from .._kernels.layout import is_sparse, spans, take_rows, to_device
from .._kernels.matrix import dense_matrix
from .._kernels.reference import Textbook
from .._kernels.row_format import formatted
from .._solvers.checks.audit import BLAME, AuditError
from .base import BaseSVM
from .input.missing import unmasked
from .input.validation import check_domain, check_rows
from .kernels import KernelFunction, call_kernel, resolve_gamma

HOST_TILE_BYTES, DEVICE_TILE_BYTES = 4 << 20, 128 << 20

AUDITED, GROSS_ERROR = 8, 1e-4
"""The side of the corner that is audited, and an error that float64 cannot explain."""

FormulaOf: TypeAlias = Callable[[Namespace, Matrix], Formula]


def kernel_matrix(
    X: Data,
    Y: Data = None,
    *,
    kernel: str | KernelFunction = "rbf",
    gamma: str | float = "scale",
    degree: int = 3,
    coef0: float = 0.0,
) -> Data:
    """The kernel between each row of X and each row of Y, in X's library and on its device.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, n_features)
        Any array-API array works. Dense arrays may have leading batch axes.
    Y : array or sparse matrix of shape (m, n_features), optional
        By default X.
    kernel : str or callable, default="rbf"
        As in `SVC`. With "precomputed", X is returned.
    gamma : {"scale", "auto"} or float, default="scale"
        As in `SVC`. "scale" is taken from Y, so that `kernel_matrix(X_test, X_train)` matches
        `kernel_matrix(X_train)`.
    degree : int, default=3
        As in `SVC`.
    coef0 : float, default=0.0
        As in `SVC`.

    Returns
    -------
    A dense array of shape (n, m): float32 if X and Y both are, and otherwise float64.
    """
    parameters = {"kernel": kernel, "gamma": gamma, "degree": degree, "coef0": coef0}
    validate_parameter_constraints(BaseSVM._parameter_constraints, parameters, "kernel_matrix")
    X, Y = computed(X, Y)
    given, other = Input.of(X), Input.of(X if Y is None else Y)
    if callable(kernel):
        return given.answer(call_kernel(kernel, given, other, given.home))

    with given.at_home():
        kind = kind_of(kernel)
        left, right = (check_domain(_checked(rows), kind) for rows in (given, other))
        if not issubclass(kind, Formula):
            return unmasked(given.data, "X") if is_array_api_obj(given.data) else left.data
        if (width := left.data.shape[-1]) != right.data.shape[-1]:
            raise ValueError(f"X has {width} features, but Y has {right.data.shape[-1]}.")
        budget = HOST_TILE_BYTES if given.gpu is None else DEVICE_TILE_BYTES

        def formula(xp: Namespace, matrix: Matrix) -> Formula:
            return kind(resolve_gamma(gamma, xp, matrix, budget), int(degree), float(coef0))

        native = all(
            rows.data.ndim == 2 and (rows.gpu or not rows.is_tensor) for rows in (left, right)
        )
        distance = native and kind.term is not Term.PRODUCT
        if distance or is_sparse(left.data) or is_sparse(right.data):
            return given.answer(_by_tiles(left, right, formula, budget))
        xp, Z = array_namespace(left.data), right.data
        if left.gpu or right.gpu:
            Z = left.home.asarray(right.for_backend(left.home))
        dtype = xp.float32 if left.data.dtype == Z.dtype == xp.float32 else xp.float64
        out = dense_matrix(xp, formula(xp, xp.reshape(Z, (-1, width))), left.data, Z, dtype, budget)
        return given.answer(out) if is_torch_array(X) else out


def _checked(given: Input) -> Input:
    """Checked rows. An array that is neither NumPy's nor on a GPU stays in its own library."""
    given = given.unwrapped() if is_torch_array(given.data) else given
    X = unmasked(given.data, "X")
    given = Input(X, given.gpu)
    if not is_array_api_obj(X) or (X.ndim <= 2 and (given.gpu or not given.is_tensor)):
        return check_rows(given)
    xp = array_namespace(X)
    if X.ndim < 2 or 0 in X.shape:
        raise ValueError(f"Expected rows of features, but got an array of shape {X.shape}.")
    if not xp.all(xp.isfinite(X)):
        raise ValueError("Input contains NaN or infinity.")
    return given


def _by_tiles(left: Input, right: Input, formula: FormulaOf, budget: int) -> Array:
    """The array API has no sparse arrays and no fused distances, so those use the backend."""
    backend = choose_backend("auto", left.gpu_index, 0)
    height, count = left.count, right.count
    xp, single = backend.xp, left.data.dtype == right.data.dtype == np.float32
    matrix = to_device(backend, right.as_floats().for_backend(backend))
    kernel = formula(xp, matrix)
    form, _, columns, _ = formatted(backend, kernel, matrix, xp.float64)
    out = xp.empty((height, count), dtype=xp.float32 if single else xp.float64)
    for span in spans(height, 8 * (count + form.width * form.densifies), budget):
        tile = to_device(backend, left.take(span).as_floats().for_backend(backend))
        rows, _ = form.prepare(tile, xp.float64)
        lists = (xp.arange(size, dtype=xp.int64) for size in (count, span.stop - span.start))
        values = Gram(backend, form.source(columns, rows)).matrix(*lists)
        if span.start == 0:
            _audit(Textbook(backend, kernel, matrix), tile, values)
        out[span, :] = values
    return out


def _audit(textbook: Textbook, tile: Matrix, values: Array) -> None:
    """Compare a corner of a tile's values with the textbook's, as a fit does with its scores."""
    backend = textbook.backend
    height, count = (min(size, AUDITED) for size in values.shape)
    corner = take_rows(backend, tile, np.arange(height))
    with np.errstate(all="ignore"):
        expected = textbook.against(corner)(np.arange(count))
        found, expected = backend.download(values[:height, :count], expected.T)
        wrong = np.abs(found - expected) > GROSS_ERROR * max(np.abs(expected).max(), 1)
    if wrong.any():
        raise AuditError(f"Kernel values on {backend.name} failed their audit. {BLAME}")
