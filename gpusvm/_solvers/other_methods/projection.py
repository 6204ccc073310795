"""The exact Euclidean projection onto a box with a fixed sum, for a batch, in the array API."""

from ..._backends.types import Array, Namespace

ROUNDING = 1e-13


def project(
    xp: Namespace, point: Array, inside: Array, lower: Array, upper: Array, total: Array
) -> Array:
    """The nearest b to `point` with lower ≤ b ≤ upper and Σb = total, along the last axis.

    It is clip(point - λ) for one λ. The sum is piecewise linear in λ, with a kink wherever a
    variable leaves or reaches a bound, so sorting the kinks finds λ with no iteration.
    `inside` is any feasible point: it brackets λ, which keeps infinite bounds out of the sums.
    """

    def clip(values: Array, low: Array, high: Array) -> Array:
        return xp.minimum(xp.maximum(values, low), high)

    offset = point - inside
    least, most = xp.min(offset, axis=-1, keepdims=True), xp.max(offset, axis=-1, keepdims=True)
    kinks = clip(xp.concat([point - upper, point - lower], axis=-1), least, most)
    order = xp.argsort(kinks, axis=-1)
    kinks = xp.take_along_axis(kinks, order, axis=-1)
    free = xp.cumulative_sum(2 * xp.astype(order < point.shape[-1], point.dtype) - 1, axis=-1)

    first, lengths, free = kinks[..., :1], kinks[..., 1:] - kinks[..., :-1], free[..., :-1]
    excess = xp.sum(clip(point - first, lower, upper), axis=-1, keepdims=True) - total
    left = excess - xp.cumulative_sum(free * lengths, axis=-1, include_initial=True)[..., :-1]
    crossed = xp.where(free > 0, xp.minimum(left / xp.where(free > 0, free, 1.0), lengths), lengths)
    b = point - (first + xp.sum(xp.where(left > 0, crossed, 0.0), axis=-1, keepdims=True))

    # A variable that rounding leaves a hair inside its bound would count as free.
    hair = ROUNDING * (most - least + xp.max(xp.abs(inside), axis=-1, keepdims=True))
    return xp.where(b <= lower + hair, lower, xp.where(b >= upper - hair, upper, b))
