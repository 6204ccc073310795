"""Whole kernel matrices, in pure array API. This is the oracle for the backends' tiles."""

from .._backends.types import Array, DType, Namespace
from .formulas import Decaying, Formula
from .layout import spans
from .reference import MOST_CANCELLATION


def dense_matrix(
    xp: Namespace, kernel: Formula, X: Array, Y: Array, dtype: DType, budget: int
) -> Array:
    """K(X, Y) as `dtype`, computed in float64 with temporaries of about `budget` bytes.

    Leading axes are a batch, and broadcast together.
    """
    right = xp.astype(Y, xp.float64, copy=False)
    centre = xp.mean(right, axis=-2, keepdims=True) if kernel.translation_invariant else 0.0
    right = xp.matrix_transpose(right - centre)
    right_norms = xp.sum(right * right, axis=-2, keepdims=True)

    cancels = kernel.sensitivity(float(xp.max(right_norms)), Y.shape[-1]) > MOST_CANCELLATION

    def values_of(rows: Array) -> Array:
        if isinstance(kernel, Decaying) and cancels:  # Go feature by feature, and uncentred.
            columns = (xp.astype(Y[..., None, :, k], xp.float64) for k in range(Y.shape[-1]))
            terms = (kernel.differences(xp, rows[..., k, None], z) for k, z in enumerate(columns))
            return xp.exp(-kernel.gamma * sum(terms))
        left = rows - centre
        left_norms = xp.sum(left * left, axis=-1, keepdims=True)
        return kernel.values(xp, kernel.totals(xp, left, right), left_norms, right_norms)

    batch = xp.broadcast_arrays(X[..., 0, 0], Y[..., 0, 0])[0]
    out = xp.empty((*batch.shape, X.shape[-2], Y.shape[-2]), dtype=dtype, device=X.device)
    for span in spans(X.shape[-2], 8 * batch.size * sum(Y.shape[-2:]), budget):
        values = values_of(xp.astype(X[..., span, :], xp.float64, copy=False))
        out[..., span, :] = xp.astype(values, dtype, copy=False)
    return out
