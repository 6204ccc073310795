"""Each `Term` and `Link`, on packs, built from the operations of simd.py."""

import numpy as np

from ..types import Link, Term
from .jit import inlined
from .simd import Pack, absolute, exp2, fma, full, where

PRODUCT, MANHATTAN = int(Term.PRODUCT), int(Term.MANHATTAN)
POWER, EXP2, TANH, RATIO = map(int, (Link.POWER, Link.EXP2, Link.TANH, Link.RATIO))
LOG2_E = float(np.log2(np.e))


@inlined
def add_term(total: Pack, x: Pack, z: float, term: int) -> Pack:
    """Add one feature's term, for a pack of targets against one source."""
    if term == PRODUCT:
        return fma(x, z, total)
    if term == MANHATTAN:
        return total + absolute(x - z)
    return fma(x - z, where(x + z > 0, (x - z) / (x + z), 0), total)


@inlined
def tanh(x: Pack) -> Pack:
    """The hyperbolic tangent of a vector."""
    decay = exp2(absolute(x) * (-2 * LOG2_E))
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
def apply_link(x: Pack, total: Pack, link: int, degree: int) -> Pack:
    """The kernel values of these arguments."""
    if link == EXP2:
        x = exp2(x)
    elif link == TANH:
        x = tanh(x)
    elif link == POWER:
        x = power(x, degree)
    elif link == RATIO:
        x = where(x == 0, 1, total / x)
    return x
