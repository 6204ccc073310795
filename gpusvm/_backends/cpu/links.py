"""Each `Link`, on a pack of arguments, built from the operations of simd.py."""

import numpy as np

from ..types import Link
from .jit import inlined
from .simd import Pack, exp2, full, maximum, where

POWER, EXP2, TANH = int(Link.POWER), int(Link.EXP2), int(Link.TANH)
LOG2_E = float(np.log2(np.e))


@inlined
def tanh(x: Pack) -> Pack:
    """The hyperbolic tangent of a vector."""
    decay = exp2(maximum(x, 0 - x) * (-2 * LOG2_E))
    size = (1 - decay) / (1 + decay)
    return where(x < 0, 0 - size, size)


@inlined
def power(base: Pack, exponent: int) -> Pack:
    """A vector to a whole power, by squaring."""
    result = full(base, 1)
    while exponent:
        result = result * base if exponent & 1 else result
        base, exponent = base * base, exponent >> 1
    return result


@inlined
def apply_link(x: Pack, link: int, degree: int) -> Pack:
    """The kernel values of these arguments."""
    if link == EXP2:
        x = exp2(x)
    elif link == TANH:
        x = tanh(x)
    elif link == POWER:
        x = power(x, degree)
    return x
