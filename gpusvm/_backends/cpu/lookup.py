"""The RBF kernel of binary rows, from tables in place of an exponential.

Rows of m and n ones that share c have the value r ** (2c - m) * r ** -n. The second factor belongs
to the target. The first is looked up by the hexadecimal digits of c, with AVX2's `pshufb`, which
picks 32 bytes at a time from a table of 16. So a table of 16 floats is stored as *planes*: all
their first bytes, then all their second bytes, and so on.
"""

from functools import lru_cache

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core import types
from numba.core.base import BaseContext
from numba.core.types.containers import Tuple
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from ..types import MOST_ONES, Computed, Epilogue
from .jit import inlined
from .panels import Rows
from .simd import (
    CPU_FEATURES,
    INT32,
    Definition,
    Values,
    Vector,
    address_of,
    call,
    get,
    shuffle,
    zipped,
)

LOWEST_SHIFT = -40
"""Down to this shift, no factor overflows and no value comes near the subnormal numbers."""

HIGH_DIGIT = 16 * (MOST_ONES + 1)
"""Where the table of the high digit starts, after one of the low digit for each m."""

FACTORS = HIGH_DIGIT + 16
"""Where r ** -n starts, as plain floats."""


def applies(source: Computed) -> bool:
    """Whether the values of these binary rows can be looked up."""
    left, right = source.left, source.right
    if "+avx2" not in CPU_FEATURES:
        return False
    if source.epilogue is not Epilogue.EXP2 or left.unit != right.unit:
        return False
    return bool(min(left.shift.min(), right.shift.min()) > LOWEST_SHIFT)


@lru_cache(8)
def tables(scale: float, dtype: np.dtype) -> np.ndarray:
    """All tables, end to end, for r² = 2 ** scale. Entries that no rows can need are clipped."""
    halves = np.arange(MOST_ONES + 1)[:, None] / 2
    digits = np.arange(16)
    exponents = scale * np.vstack([digits - halves, 16 * digits, -halves.reshape(-1, 16)])
    floats = np.exp2(exponents.clip(2 * LOWEST_SHIFT, -2 * LOWEST_SHIFT)).astype(dtype).ravel()
    planes = floats[:FACTORS].view(np.uint8).reshape(-1, 16, dtype.itemsize).transpose(0, 2, 1)
    return np.concatenate([planes.ravel().view(dtype), floats[FACTORS:]])


def _interleaved(builder: IRBuilder, planes: Values) -> list[Value]:
    """Whole floats from planes of 32 bytes. Each half of a register is zipped on its own."""
    if len(planes) == 1:
        return list(planes)
    half = len(planes) // 2
    low, high = _interleaved(builder, planes[:half]), _interleaved(builder, planes[half:])
    pairs = zip(low, high, strict=True)
    return [floats for pair in pairs for floats in zipped(builder, *pair, 2, half)]


@intrinsic
def look_up(_: Context, table: types.Array, index: types.Integer, digits: Vector) -> Definition:
    """For each byte under 16, that one of the floats whose planes start at a flat index."""
    result = Vector(table.dtype, digits.lanes)
    size = result.dtype.bitwidth // 8
    dealt = np.arange(32).reshape(size, 2, -1).transpose(1, 0, 2).ravel()  # to a register's halves

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        first = address_of(context, builder, table, Vector(types.uint8, 16), values)
        planes = [builder.load(builder.gep(first, [INT32(k)]), align=1) for k in range(size)]
        planes = [shuffle(builder, [*range(16)] * 2, plane) for plane in planes]
        pieces = []
        for start in range(0, digits.lanes, 32):
            keys = shuffle(builder, start + dealt, values[2])
            found = [call(builder, "llvm.x86.avx2.pshuf.b", keys.type, [p, keys]) for p in planes]
            pieces += _interleaved(builder, found)
        while len(pieces) > 1:
            both = range(2 * pieces[0].type.count)
            pieces = [shuffle(builder, both, *pieces[k : k + 2]) for k in range(0, len(pieces), 2)]
        return builder.bitcast(pieces[0], context.get_value_type(result))

    return result(table, types.intp, digits), generate


@intrinsic
def digits_of(_: Context, vector: Vector) -> Definition:
    """The high and the low hexadecimal digit of each byte, and whether any has two."""
    result = Tuple((vector, vector, types.boolean))

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        (both,) = values
        whole = ir.IntType(8 * vector.lanes)
        high, low = (builder.and_(both, both.type(mask)) for mask in (0xF0, 0x0F))
        two_digits = builder.icmp_unsigned("!=", builder.bitcast(high, whole), whole(0))
        return context.make_tuple(
            builder, result, (builder.lshr(high, both.type(4)), low, two_digits)
        )

    return result(vector), generate


@inlined
def ones_in(rows: Rows, row: int) -> int:
    return int(get(rows.indptr, row + 1) - get(rows.indptr, row))


@inlined
def fill_factors(
    table: np.ndarray, rows: Rows, targets: np.ndarray, first: int, count: int, factors: np.ndarray
) -> None:
    """Each target's own factor."""
    for t in range(count):
        factors[t] = get(table, FACTORS + ones_in(rows, get(targets, first + t)))


@inlined
def looked_up(table: np.ndarray, ones: int, counts: Vector, factors: Vector) -> Vector:
    """The values of a source with so many `ones`, given its `counts` with some targets."""
    high, low, two_digits = digits_of(counts)
    value = look_up(table, 16 * ones, low)
    if two_digits:
        value = value * look_up(table, HIGH_DIGIT, high)
    return value * factors
