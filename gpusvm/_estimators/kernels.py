"""From an estimator's kernel parameters to the engine's view of the data."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .._backends import Backend
from .._backends.types import Array, Matrix, Namespace
from .._containers import FLOATS, Data, Input
from .._kernels.layout import is_sparse, variance
from .._kernels.training import OVERFLOW
from .input.validation import check_rows, plain_rows

KernelFunction: TypeAlias = Callable[[Data, Data], Data]
"""A caller's kernel: the matrix of values between two containers of rows."""


def resolve_gamma(gamma: str | float, xp: Namespace, matrix: Matrix, tile_bytes: int) -> float:
    """The number that `gamma` stands for on this data."""
    return gamma_for(gamma, matrix.shape[1], lambda: variance(xp, matrix, tile_bytes))


def gamma_for(gamma: str | float, width: int, measure: Callable[[], float]) -> float:
    """The same, for rows of this width whose variance a function can `measure`."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return float(1 / width)
    if not np.isfinite(spread := measure()):
        raise ValueError(OVERFLOW)
    return 1.0 / (width * spread) if spread else 1.0


def call_kernel(function: KernelFunction, left: Input, right: Input, backend: Backend) -> Array:
    """A caller's kernel between two containers, checked, as floats that the backend can take."""
    expected = (left.count, right.count)
    with left.at_home():
        values = function(left.data, right.data)
        is_plain = (
            type(values) is np.ndarray and values.shape == expected and values.dtype in FLOATS
        )
        if is_plain and plain_rows(values, None) is not None:
            return values
        result = Input.of(values).unwrapped()
        values = result.data.toarray() if is_sparse(result.data) else result.data
    if (shape := tuple(values.shape if hasattr(values, "shape") else np.shape(values))) != expected:
        raise ValueError(f"The kernel function returned shape {shape} instead of {expected}.")
    try:
        return check_rows(Input(values, result.gpu)).as_floats().for_backend(backend)
    except ValueError as error:
        raise ValueError(f"The kernel function returned unusable values. {error}") from error
