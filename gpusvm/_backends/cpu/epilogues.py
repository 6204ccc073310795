"""Each `Term` and `Epilogue`, on vectors, built from the operations of simd.py."""

import numpy as np

from ..types import Epilogue, Term
from .jit import inlined
from .simd import Vector, absolute, add_pair_products, exp2, fma, full, where

LOG2_E = float(np.log2(np.e))


@inlined
def product(total: Vector, x: Vector, z: Vector | float) -> Vector:
    return fma(x, z, total)


@inlined
def pair_products(total: Vector, x: Vector, z: int) -> Vector:
    """A loop that closed over the intrinsic itself would miss Numba's cache in every process."""
    return add_pair_products(total, x, z)


@inlined
def manhattan(total: Vector, x: Vector, z: Vector | float) -> Vector:
    return total + absolute(x - z)


@inlined
def chi_squared(total: Vector, x: Vector, z: Vector | float) -> Vector:
    return fma(x - z, where(x + z > 0, (x - z) / (x + z), 0), total)


TERMS = {Term.PRODUCT: product, Term.MANHATTAN: manhattan, Term.CHI2: chi_squared}
"""Each adds one feature's term, for a vector of targets against one source."""


@inlined
def identity(x: Vector, total: Vector, degree: int) -> Vector:
    return x


@inlined
def power(x: Vector, total: Vector, degree: int) -> Vector:
    result = full(x, 1)
    while degree:
        if degree & 1:
            result = result * x
        x = x * x
        degree >>= 1
    return result


@inlined
def exponential(x: Vector, total: Vector, degree: int) -> Vector:
    return exp2(x)


@inlined
def tanh(x: Vector, total: Vector, degree: int) -> Vector:
    decay = exp2(absolute(x) * (-2 * LOG2_E))
    size = (1 - decay) / (1 + decay)
    return where(x < 0, 0 - size, size)


@inlined
def ratio(x: Vector, total: Vector, degree: int) -> Vector:
    return where(x == 0, 1, total / x)


EPILOGUES = {
    Epilogue.IDENTITY: identity,
    Epilogue.POWER: power,
    Epilogue.EXP2: exponential,
    Epilogue.TANH: tanh,
    Epilogue.RATIO: ratio,
}
"""Each gives the kernel values of the arguments x."""


@inlined
def any_term(term: int, total: Vector, x: Vector, z: Vector) -> Vector:
    """One of `TERMS`, for a loop that is too slow to compile for each."""
    if term == Term.PRODUCT:
        return product(total, x, z)
    if term == Term.MANHATTAN:
        return manhattan(total, x, z)
    return chi_squared(total, x, z)


@inlined
def any_epilogue(epilogue: int, x: Vector, total: Vector, degree: int) -> Vector:
    """One of `EPILOGUES`, likewise."""
    if epilogue == Epilogue.EXP2:
        return exponential(x, total, degree)
    if epilogue == Epilogue.POWER:
        return power(x, total, degree)
    if epilogue == Epilogue.TANH:
        return tanh(x, total, degree)
    if epilogue == Epilogue.RATIO:
        return ratio(x, total, degree)
    return identity(x, total, degree)
